//! A certificate for `localhost`, and a rustls client that trusts it.

use std::io::{Read, Write};
use std::sync::Arc;

use rcgen::{CertifiedKey, KeyPair};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use withy_http::Tls;

pub struct Identity(CertifiedKey<KeyPair>);

impl Identity {
    pub fn new() -> Self {
        Self(rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap())
    }

    /// The certificate and its key.
    pub fn pem(&self) -> (String, String) {
        (self.0.cert.pem(), self.0.signing_key.serialize_pem())
    }

    pub fn tls(&self) -> Tls {
        let (chain, key) = self.pem();
        Tls::from_pem(chain.as_bytes(), key.as_bytes()).unwrap()
    }

    /// A client on `socket`, which offers these protocols.
    pub fn connect<S: Read + Write>(
        &self,
        socket: S,
        alpn: &[&str],
    ) -> StreamOwned<ClientConnection, S> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.cert.der().clone()).unwrap();
        #[allow(deprecated, reason = "the other provider takes far longer to build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let mut config = config.unwrap().with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = alpn.iter().map(|&name| name.into()).collect();
        let session = ClientConnection::new(config.into(), "localhost".try_into().unwrap());
        StreamOwned::new(session.unwrap(), socket)
    }
}
