//! The TLS settings of a connection.

use std::sync::Arc;

use faucet_core::Result;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use sha2::{Digest, Sha256, Sha384, Sha512};
use tokio_postgres::config::ChannelBinding;
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc5912 as signed;

use crate::url::Address;

pub fn config(address: &Address) -> Result<ClientConfig> {
    let mut config = address.tls.client_config()?;
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    config.enable_sni = address.sends_host_name;
    if !address.tls.enabled {
        let anyone = Anyone {
            algorithms: config.crypto_provider().signature_verification_algorithms,
            needs_proof: address.config.get_channel_binding() == ChannelBinding::Require,
        };
        config.dangerous().set_certificate_verifier(Arc::new(anyone));
    }
    Ok(config)
}

/// What SCRAM binds a login to: the certificate's hash, by its own signature's function (RFC 5929).
pub fn end_point(certificate: &[u8]) -> Option<Vec<u8>> {
    Some(match Certificate::from_der(certificate).ok()?.signature_algorithm.oid {
        signed::SHA_1_WITH_RSA_ENCRYPTION
        | signed::SHA_256_WITH_RSA_ENCRYPTION
        | signed::ECDSA_WITH_SHA_256 => Sha256::digest(certificate).to_vec(),
        signed::SHA_384_WITH_RSA_ENCRYPTION | signed::ECDSA_WITH_SHA_384 => {
            Sha384::digest(certificate).to_vec()
        }
        signed::SHA_512_WITH_RSA_ENCRYPTION => Sha512::digest(certificate).to_vec(),
        _ => return None,
    })
}

/// For `sslmode=prefer`, which would as soon use no TLS at all: it only keeps out eavesdroppers.
#[derive(Debug)]
struct Anyone {
    algorithms: WebPkiSupportedAlgorithms,
    /// Channel binding vouches for the certificate, which is of use only if the server shows that
    /// it has the key. Otherwise that is not asked, since rustls cannot read old certificates.
    needs_proof: bool,
}

impl ServerCertVerifier for Anyone {
    fn verify_server_cert(
        &self,
        _certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.needs_proof {
            true => verify_tls12_signature(message, certificate, signature, &self.algorithms),
            false => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.needs_proof {
            true => verify_tls13_signature(message, certificate, signature, &self.algorithms),
            false => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
