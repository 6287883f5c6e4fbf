//! The TLS settings of a connection.

use std::sync::Arc;

use faucet_core::Result;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, SignatureScheme};
use tokio_postgres::config::ChannelBinding;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::url::Address;

pub fn connector(address: &Address) -> Result<MakeRustlsConnect> {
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
    Ok(MakeRustlsConnect::new(config))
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
