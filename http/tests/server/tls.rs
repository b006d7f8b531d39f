//! HTTPS, with rustls as the client.

use std::io::{ErrorKind, Read};

use withy_harness::probes::{SECOND, assert_says};
use withy_harness::{in_virtual_time, on_each_runtime};
use withy_http::Tls;

use crate::client::Client;
use crate::fixture::{Site, get, taking};
use crate::frames::Http2;
use crate::identity::Identity;

fn site_of(identity: &Identity) -> Site {
    let tls = identity.tls();
    Site::with(|server| server.tls(tls))
}

#[test]
fn alpn_prefers_http2() {
    on_each_runtime(|| {
        let identity = Identity::new();
        let site = site_of(&identity);
        let mut client = Http2::new(identity.connect(site.socket(), &["http/1.1", "h2"]));
        assert_eq!(client.0.conn.alpn_protocol(), Some(&b"h2"[..]));
        client.get(1, "/");
        assert_eq!(client.body(), "hello");
    });
}

#[test]
fn http1_works_with_or_without_alpn_and_ends_with_a_close_notify() {
    on_each_runtime(|| {
        let identity = Identity::new();
        let site = site_of(&identity);
        for alpn in [&["http/1.1"][..], &[]] {
            let mut client = Client::new(identity.connect(site.socket(), alpn));
            assert_eq!(client.send(get("/large")).reply().body.len(), 4 << 20);
            assert_eq!(client.send("GET / HTTP/1.0\r\n\r\n").reply().said(), "200 hello");
            client.assert_closed();
        }
    });
}

#[test]
fn a_client_that_leaves_without_a_close_notify_is_gone() {
    on_each_runtime(|| {
        let identity = Identity::new();
        let site = site_of(&identity);
        let mut client = Client::new(identity.connect(site.socket(), &[]));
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
        let site = site_of(&Identity::new());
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
        let mut site = site_of(&Identity::new());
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
        let (site, mut reply) = (site_of(&Identity::new()), Vec::new());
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

#[test]
fn a_request_behind_line_ends_in_one_record_is_answered() {
    in_virtual_time(|| {
        let identity = Identity::new();
        let site = site_of(&identity);
        let mut client = Client::new(identity.connect(site.socket(), &[]));
        client.send("\r\n".repeat(512) + &get("/"));
        assert_eq!(taking(0, || client.reply()).said(), "200 hello");
    });
}
