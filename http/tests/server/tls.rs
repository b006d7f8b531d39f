//! HTTPS, with rustls as the client.

use std::io::{ErrorKind, Read};
use std::sync::Arc;

use rcgen::{CertifiedKey, KeyPair};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use withy::net::unix::UnixStream;
use withy_harness::probes::{SECOND, assert_says};
use withy_harness::{in_virtual_time, on_each_runtime};
use withy_http::Tls;

use crate::client::Client;
use crate::fixture::{Site, get, taking};
use crate::frames::Http2;

pub struct Identity(CertifiedKey<KeyPair>);

impl Identity {
    pub fn new() -> Self {
        Self(rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap())
    }

    fn pem(&self) -> (String, String) {
        (self.0.cert.pem(), self.0.signing_key.serialize_pem())
    }

    pub fn tls(&self) -> Tls {
        let (chain, key) = self.pem();
        Tls::from_pem(chain.as_bytes(), key.as_bytes()).unwrap()
    }

    fn site(&self) -> Site {
        let tls = self.tls();
        Site::with(|server| server.tls(tls))
    }

    /// A client that trusts this, and offers these protocols.
    pub fn connect(&self, site: &Site, alpn: &[&str]) -> StreamOwned<ClientConnection, UnixStream> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.cert.der().clone()).unwrap();
        #[allow(deprecated, reason = "the other provider takes far longer to build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let mut config = config.unwrap().with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = alpn.iter().map(|&name| name.into()).collect();
        let session = ClientConnection::new(config.into(), "localhost".try_into().unwrap());
        StreamOwned::new(session.unwrap(), site.socket())
    }
}

#[test]
fn alpn_prefers_http2() {
    on_each_runtime(|| {
        let identity = Identity::new();
        let site = identity.site();
        let mut client = Http2::new(identity.connect(&site, &["http/1.1", "h2"]));
        assert_eq!(client.0.conn.alpn_protocol(), Some(&b"h2"[..]));
        client.get(1, "/");
        assert_eq!(client.body(), "hello");
    });
}

#[test]
fn http1_works_with_or_without_alpn_and_ends_with_a_close_notify() {
    on_each_runtime(|| {
        let identity = Identity::new();
        let site = identity.site();
        for alpn in [&["http/1.1"][..], &[]] {
            let mut client = Client::new(identity.connect(&site, alpn));
            assert_eq!(client.send(get("/large")).reply().body.len(), 4 << 20);
            assert_eq!(client.send("GET / HTTP/1.0\r\n\r\n").reply().said(), "200 hello");
            client.assert_closed();
        }
    });
}

#[test]
fn a_client_that_leaves_without_a_close_notify_cancels_its_handler() {
    on_each_runtime(|| {
        let identity = Identity::new();
        let site = identity.site();
        let mut client = Client::new(identity.connect(&site, &[]));
        // This leaves nothing unread, which would make the close a reset.
        client.send(get("/")).reply();
        client.send(get("/hang"));
        site.wait_for("hanging");
        drop(client);
        site.wait_for("cancelled");
    });
}

#[test]
fn a_handshake_that_trickles_is_closed_after_the_head_timeout() {
    in_virtual_time(|| {
        let site = Identity::new().site();
        taking(10, || site.connect().assert_closed());
        taking(10, || {
            let mut client = site.send([0x16]);
            withy::sleep(9 * SECOND).unwrap();
            client.send([0x03]).assert_closed();
        });
    });
}

#[test]
fn a_handshake_does_not_hold_up_the_drain() {
    in_virtual_time(|| {
        let mut site = Identity::new().site();
        let _silent = site.connect();
        withy::sleep(SECOND).unwrap();
        site.drain();
        taking(0, || site.join());
    });
}

#[test]
fn plain_http_gets_an_alert() {
    on_each_runtime(|| {
        const ALERT: u8 = 21;
        let (site, mut reply) = (Identity::new().site(), Vec::new());
        site.send(get("/")).0.read_to_end(&mut reply).unwrap();
        assert_eq!(reply[0], ALERT);
    });
}

#[test]
fn pem_may_be_one_file_with_any_line_ends_and_bad_pem_is_refused_with_its_cause() {
    let ((chain, key), (_, other_key)) = (Identity::new().pem(), Identity::new().pem());
    let both = format!("a comment\n\n{key}\n{chain}").replace('\n', "\r\n");
    Tls::from_pem(both.as_bytes(), both.as_bytes()).unwrap();
    for (chain, key, cause) in [
        (&key, &key, "cannot read a certificate"),
        (&chain, &chain, "cannot read a private key"),
        (&chain, &other_key, "cannot use this private key with this certificate"),
    ] {
        let error = Tls::from_pem(chain.as_bytes(), key.as_bytes()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidData);
        assert_says(error, &[cause]);
    }
}
