//! TLS settings. The server's certificate is always verified.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use faucet_core::{Check, Error, Result};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Tls {
    /// Use TLS. A URL with a TLS scheme turns it on too.
    pub enabled: bool,
    /// PEM file of the authorities to trust, in place of the system's.
    pub ca_cert_path: Option<PathBuf>,
    /// PEM file of the client's certificate chain, for mutual TLS.
    pub client_cert_path: Option<PathBuf>,
    /// PEM file of the client's private key.
    pub client_key_path: Option<PathBuf>,
    #[serde(skip)]
    pub server_name: ServerName,
}

/// The name that the client asks for, and that the server's certificate must have.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum ServerName {
    #[default]
    Host,
    Other(String),
    /// The certificate must have the host's name, but the client asks for none.
    Unsent,
}

impl Tls {
    /// `in_use` says whether every connection will use TLS.
    pub fn check(&self, in_use: bool, check: &mut Check) {
        if self.client_cert_path.is_some() != self.client_key_path.is_some() {
            check.error("tls", "client_cert_path and client_key_path need each other");
        }
        if !in_use && (self.ca_cert_path.is_some() || self.client_cert_path.is_some()) {
            check.error("tls", "certificates are set but TLS is off; set tls.enabled, or use a URL with a TLS scheme");
        }
    }

    /// Reads the files anew, so that a reconnect picks up a renewed certificate.
    pub fn client_config(&self) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca_cert_path {
            Some(path) => certificates("ca_cert_path", path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions")
            .with_root_certificates(roots);
        let (Some(chain), Some(key)) = (&self.client_cert_path, &self.client_key_path) else {
            return Ok(builder.with_no_client_auth());
        };
        let private = PrivateKeyDer::from_pem_file(key).map_err(|error| {
            unreadable("client_key_path", key, "unencrypted private key", error)
        })?;
        builder.with_client_auth_cert(certificates("client_cert_path", chain)?, private).map_err(
            |_| {
                Error::fatal(format!(
                    "tls.client_key_path: {} is not a usable key for the certificate {}",
                    key.display(),
                    chain.display()
                ))
            },
        )
    }
}

/// The certificate that a listener shows.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct ServerTls {
    /// PEM file of the certificate chain.
    pub cert_path: PathBuf,
    /// PEM file of its private key.
    pub key_path: PathBuf,
}

impl ServerTls {
    pub fn server_config(&self) -> Result<ServerConfig> {
        let Self { cert_path, key_path } = self;
        let private = PrivateKeyDer::from_pem_file(key_path)
            .map_err(|error| unreadable("key_path", key_path, "unencrypted private key", error))?;
        ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions")
            .with_no_client_auth()
            .with_single_cert(certificates("cert_path", cert_path)?, private)
            .map_err(|_| {
                Error::fatal(format!(
                    "tls.key_path: {} is not a usable key for the certificate {}",
                    key_path.display(),
                    cert_path.display()
                ))
            })
    }
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds with just a C compiler"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn certificates(key: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    found
        .and_then(|found| if found.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(found) })
        .map_err(|error| unreadable(key, path, "certificate", error))
}

fn unreadable(key: &str, path: &Path, wanted: &str, error: pem::Error) -> Error {
    let path = path.display();
    Error::fatal(match error {
        pem::Error::Io(error) => format!("tls.{key}: cannot read {path}: {error}"),
        // The parser's own message may quote a line of the key.
        _ => format!("tls.{key}: {path} holds no {wanted} in PEM form"),
    })
}
