//! TLS: a server's certificate, and rustls as one connection's cipher.

use std::fmt;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection};

use crate::transport::Cipher;

/// A server's side of TLS, for [`Server::tls`](crate::Server::tls). Clones share the settings.
#[derive(Clone)]
pub struct Tls(Arc<ServerConfig>);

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
        Self(Arc::new(config))
    }

    pub(crate) fn new_cipher(&self) -> io::Result<Box<dyn Cipher>> {
        let session = ServerConnection::new(self.0.clone()).map_err(io::Error::other)?;
        Ok(Box::new(Session(Mutex::new(session))))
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

struct Session(Mutex<ServerConnection>);

impl Session {
    fn lock(&self) -> MutexGuard<'_, ServerConnection> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Cipher for Session {
    fn is_handshaking(&self) -> bool {
        self.lock().is_handshaking()
    }

    fn has_input(&self) -> bool {
        !self.lock().wants_read()
    }

    fn receive(&self, socket: &mut dyn Read) -> io::Result<usize> {
        let mut session = self.lock();
        let count = session.read_tls(socket)?;
        let processed = session.process_new_packets();
        processed.map(|_| count).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
    }

    fn decrypt(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.lock().reader().read(buf)
    }

    fn encrypt(&self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        self.lock().writer().write_vectored(bufs)
    }

    fn transmit(&self, socket: &mut dyn Write) -> io::Result<()> {
        let mut session = self.lock();
        while session.wants_write() {
            session.write_tls(socket)?;
        }
        Ok(())
    }

    fn say_goodbye(&self) {
        self.lock().send_close_notify();
    }
}
