//! Opens a TCP or TLS connection, and puts its failures in words that say what to do.

use std::io;
use std::sync::Arc;

use faucet_core::{Error, Result};
use rustls::{AlertDescription, CertificateError, ClientConfig, pki_types};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::{Server, ServerName, Tls};

/// A byte stream to a server. Flush after writing: TLS buffers.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

impl Server {
    /// Connects with no deadline of its own.
    pub async fn connect(&self, tls: &Tls) -> Result<Box<dyn Transport>> {
        let config = self.tls.then(|| tls.client_config()).transpose()?;
        let enable_sni = tls.server_name != ServerName::Unsent;
        let config = config.map(|mut config| {
            config.enable_sni = enable_sni;
            Arc::new(config)
        });
        let name = if let ServerName::Other(name) = &tls.server_name { name } else { &self.host };
        self.connect_with(config, name).await
    }

    /// The same with TLS settings that are read already, and the name that they must find.
    pub async fn connect_with(
        &self,
        config: Option<Arc<ClientConfig>>,
        name: &str,
    ) -> Result<Box<dyn Transport>> {
        let unreachable = |error: io::Error| {
            Error::connection(format!(
                "cannot reach {self}: {}; check the address, and that the server is running",
                plain(&error)
            ))
        };
        let socket = TcpStream::connect((&*self.host, self.port)).await.map_err(unreachable)?;
        self.note_connection();
        socket.set_nodelay(true).map_err(unreachable)?;
        let Some(config) = config else { return Ok(Box::new(socket)) };
        let name = pki_types::ServerName::try_from(name.to_owned()).map_err(|_| {
            Error::config(format!("{name:?} is not a host name that TLS can verify"))
        })?;
        let stream = TlsConnector::from(config).connect(name, socket).await;
        Ok(Box::new(stream.map_err(|error| broken(self, &error))?))
    }
}

/// The error for a failed read or write. With TLS 1.3 a refused client certificate shows only here.
pub fn broken(server: &Server, error: &io::Error) -> Error {
    use AlertDescription as Alert;
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};
    let cause = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. })) => {
            "its certificate is not signed by a trusted authority; set tls.ca_cert_path to the right one".to_owned()
        }
        Some(InvalidCertificate(CertificateError::NotValidForNameContext { expected, presented })) => {
            // rustls gives each name as `DnsName("broker")` or `IpAddress(10.0.0.1)`.
            let names = presented.iter().map(|name| name.split(['(', ')']).nth(1).unwrap_or(name));
            format!("its certificate is not valid for name {:?}, only for [{}]; connect by one of those", expected.to_str(), Vec::from_iter(names).join(", "))
        }
        Some(InvalidCertificate(problem)) => format!("its certificate is not valid: {problem}"),
        Some(AlertReceived(Alert::CertificateRequired)) => {
            "it requires a client certificate; set tls.client_cert_path and tls.client_key_path".to_owned()
        }
        Some(AlertReceived(Alert::BadCertificate | Alert::UnknownCA | Alert::CertificateExpired | Alert::CertificateRevoked | Alert::CertificateUnknown | Alert::HandshakeFailure)) => {
            "it refused the handshake; check the client certificate (tls.client_cert_path) and who signed it".to_owned()
        }
        Some(InvalidMessage(_)) => "it did not answer in TLS; check the port, or turn TLS off".to_owned(),
        _ => return Error::connection(format!("lost the connection to {server}: {}", plain(error))),
    };
    Error::fatal(format!("TLS with {server} failed: {cause}"))
}

fn plain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "the other side closed it".to_owned(),
        _ => faucet_core::cause(error),
    }
}
