//! TLS: a server's certificate, the handshake, and the stream that is left after an upgrade.

use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use futures_rustls::TlsAcceptor;
use futures_rustls::server::TlsStream;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use withy_runtime::{block_on, with_timeout};

use crate::socket::{Blocking, Socket, Transport};

/// A server's side of TLS, for [`Server::tls`](crate::Server::tls). Clones share the settings.
#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    /// TLS 1.2 and 1.3 with one certificate, from the contents of PEM files. They may be one file.
    ///
    /// `chain` has the server's own certificate first. `key` is in PKCS #8, PKCS #1 or SEC1, with no
    /// password. It fails with `InvalidData` if either is unusable, or if they do not belong together.
    ///
    /// The cryptography is ring's, which has no post-quantum key exchange. For that, give
    /// [`from_rustls_0_23`](Self::from_rustls_0_23) another provider.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> io::Result<Self> {
        let chain = CertificateDer::pem_slice_iter(chain)
            .collect::<Result<Vec<_>, _>>()
            .and_then(
                |chain| if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) },
            )
            .map_err(|error| invalid("cannot read a certificate from the PEM text", error))?;
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|error| invalid("cannot read a private key from the PEM text", error))?;
        #[allow(deprecated, reason = "the other provider takes far longer to build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map(Self::from_rustls_0_23)
            .map_err(|error| invalid("cannot use this private key with this certificate", error))
    }

    /// Any settings of rustls 0.23: several certificates, one that changes, or certificates for clients.
    ///
    /// If they name no ALPN protocols, HTTP/2 and HTTP/1.1 are offered.
    pub fn from_rustls_0_23(mut config: ServerConfig) -> Self {
        if config.alpn_protocols.is_empty() {
            config.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
        }
        Self(Arc::new(config).into())
    }

    pub(crate) fn accept(
        &self,
        socket: Box<dyn Transport>,
        time: Duration,
    ) -> io::Result<Box<dyn Transport>> {
        Ok(Box::new(with_timeout(time, || block_on(Box::pin(self.0.accept(socket))))??))
    }
}

fn invalid(what: &str, cause: impl fmt::Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("{what}: {cause}"))
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}

impl Transport for TlsStream<Box<dyn Transport>> {
    fn into_blocking(self: Box<Self>) -> Box<dyn Blocking> {
        let (socket, session) = self.into_inner();
        Box::new(Encrypted(StreamOwned::new(session, socket.into_blocking())))
    }
}

struct Encrypted(StreamOwned<ServerConnection, Box<dyn Blocking>>);

impl Blocking for Encrypted {
    fn socket(&self) -> &dyn Socket {
        self.0.sock.socket()
    }
}

impl Read for Encrypted {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        self.0.read(buf)
    }
}

impl Write for Encrypted {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        self.0.write(buf)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Tells the client that the end is meant, if there is room to.
impl Drop for Encrypted {
    fn drop(&mut self) {
        self.0.conn.send_close_notify();
        let _ = self.socket().set_nonblocking(true).and_then(|()| self.flush());
    }
}
