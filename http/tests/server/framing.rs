//! Where an HTTP/1 request or response ends, and what is refused because that is in doubt.

use std::io::{self, Read};

use withy::sleep;
use withy_harness::probes::SECOND;
use withy_harness::{in_virtual_time, on_each_runtime, on_workers};
use withy_http::{Body, Response};

use crate::fixture::{Site, get, post};

const CHUNKED: &str = "Transfer-Encoding: chunked";

#[track_caller]
fn assert_refused(site: &Site, request: &str) {
    let mut client = site.send(request.to_owned() + &get("/"));
    assert_eq!(client.reply().status, 400, "{request:?}");
    client.assert_closed();
}

#[test]
fn a_head_whose_meaning_is_in_doubt_gets_a_400_and_a_close() {
    on_workers(1, || {
        let site = Site::new();
        for header in [
            "Content-Length: 0\r\nContent-Length: 0",
            "Content-Length: 0, 0",
            "Content-Length: +0",
            "Content-Length: -0",
            "Content-Length:",
            "Content-Length : 0",
            "Content-Length: 18446744073709551616",
            "Content-Length: 5\r\nTransfer-Encoding: chunked",
            "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
            "Transfer-Encoding: gzip, chunked",
            "Transfer-Encoding: identity",
            "Transfer-Encoding:\r\n chunked",
            "A: b\rContent-Length: 5",
            "A: b\nContent-Length: 5",
            "A: b\n",
            "Connection: keep-alive, \u{e9}",
            "Host: a",
        ] {
            assert_refused(&site, &(post("/count", header) + "0\r\n\r\n"));
        }
        for host in ["a b", "a/b", "a@b", "a,b", "a:b", "a:1:2", "[::1", "[]", "[::1]x"] {
            assert_refused(&site, &format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n"));
        }
        for line in ["GET *", "GET a:1", "CONNECT /", "GET http://b/"] {
            assert_refused(&site, &format!("{line} HTTP/1.1\r\nHost: a\r\n\r\n"));
        }
        assert_refused(&site, "GET / HTTP/1.1\r\n\r\n");
        assert_refused(&site, &(post("/count", CHUNKED).replace("1.1", "1.0") + "0\r\n\r\n"));
        assert!(site.journal.events().is_empty());
    });
}

#[test]
fn every_form_of_host_is_accepted() {
    on_workers(1, || {
        let site = Site::new();
        let mut client = site.connect();
        for host in ["", "my_host.example.", "127.0.0.1:80", "[::1]", "[fe80::1%25eth0]:8080", "a:"]
        {
            let request = format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n");
            assert_eq!(client.send(request).reply().status, 200, "{host}");
        }
    });
}

#[test]
fn a_chunked_body_whose_end_is_in_doubt_gets_a_400_and_a_close() {
    on_workers(1, || {
        let site = Site::new();
        let long_extension = format!("1;{}\r\nx\r\n", "a".repeat(8000));
        for start in [
            "1\nx\r\n",
            "1\r\nx\n",
            "1\r\nxy\r\n",
            "1;a\nb\r\nx\r\n",
            "+1\r\nx\r\n",
            "0x1\r\nx\r\n",
            " 1\r\nx\r\n",
            "\r\n",
            "10000000000000001\r\nx\r\n",
            "0\r\nno colon\r\n\r\n",
            "0\r\nA: b\n\r\n",
            &long_extension.repeat(5),
        ] {
            assert_refused(&site, &(post("/count", CHUNKED) + start + "0\r\n\r\n"));
        }
    });
}

#[test]
fn a_body_that_nobody_reads_is_never_taken_for_a_request() {
    in_virtual_time(|| {
        let (site, decoy) = (Site::new(), get("/count"));
        let mut client = site.send(post("/", &format!("Content-Length: {}", decoy.len())));
        assert_eq!(client.reply().said(), "200 hello");
        client
            .send(&decoy)
            .send(post("/", CHUNKED) + &format!("{:x}\r\n{decoy}\r\n0\r\n\r\n", decoy.len()));
        assert_eq!(client.reply().said(), "200 hello");
        // There is no telling whether this client will send its body.
        let reply = client.send(post("/", "Expect: 100-continue\r\nContent-Length: 2")).reply();
        assert_eq!(reply.header("connection"), Some("close"));
        client.send(decoy).assert_closed();
        assert!(site.journal.events().is_empty());
    });
}

#[test]
fn spare_line_ends_begin_no_request_and_keep_no_connection_open() {
    in_virtual_time(|| {
        let site = Site::new();
        let mut client = site.send(post("/", "Content-Length: 2") + "{}");
        client.reply();
        client.send("\r\n");
        sleep(30 * SECOND).unwrap();
        assert_eq!(client.send(get("/")).reply().status, 200);
        for _ in 0..2 {
            sleep(25 * SECOND).unwrap();
            client.send("\r\n");
        }
        crate::fixture::taking(10, || client.assert_closed());
    });
}

#[test]
fn no_header_of_a_handlers_breaks_the_framing() {
    on_each_runtime(|| {
        let site = Site::of(|request, _| {
            let mut head = Response::builder();
            for (name, value) in request.headers().iter().filter(|(name, _)| *name != "host") {
                head = head.header(&name.as_str()["reply-".len()..], value);
            }
            Ok(head.body("hello".into())?)
        });
        let (mut client, mut multiplexed) = (site.connect(), site.http2());
        for (headers, status) in [
            ("reply-transfer-encoding: chunked", 200),
            ("reply-content-length: 5\r\nreply-content-length: 5", 200),
            ("reply-connection: keep-alive", 200),
            ("reply-transfer-encoding: gzip", 500),
            ("reply-content-length: 5\r\nreply-content-length: 6", 500),
            ("reply-content-length: +5", 500),
        ] {
            let reply = client.send(post("/", headers)).reply();
            assert_eq!(
                (reply.status, reply.header("transfer-encoding")),
                (status, None),
                "{headers}"
            );
            assert_eq!(reply.head.matches("content-length").count(), 1, "{headers}");
        }
        assert_eq!(client.send(post("/", "reply-connection: close")).reply().said(), "200 hello");
        client.assert_closed();
        let headers =
            [("reply-connection", "close"), ("reply-keep-alive", "5"), ("reply-upgrade", "a")];
        multiplexed.request_with(1, "GET", "/", &headers, crate::frames::END_STREAM);
        assert_eq!(multiplexed.body(), "hello");
    });
}

#[test]
fn a_body_that_runs_past_its_length_does_not_look_whole() {
    withy_harness::skip_if!(
        withy_harness::on_threads(),
        "the flusher may send the first part before the second is read"
    );
    on_workers(1, || {
        let site = Site::of(|_, _| {
            let body = Body::from_reader(b"hell".chain(&b"o"[..]));
            Ok(Response::builder().header("content-length", 4).body(body)?)
        });
        let mut client = site.send(get("/"));
        client.head();
        assert!(io::read_to_string(client.0).unwrap().len() < 4);
    });
}

#[test]
fn a_body_that_only_the_close_ends_is_broken_off_with_a_reset() {
    withy_harness::skip_if!(
        cfg!(windows),
        "Wine ends a connection in good order before it resets it"
    );
    on_workers(1, || {
        let site = crate::fixture::OverTcp::serving(|server| {
            server.serve(|request, _| {
                let fails = request.uri().path() == "/fail";
                Ok(Response::new(Body::from_writer(move |out| {
                    out.write_all(b"half").and_then(|()| out.flush())?;
                    if fails { Err("out of ink".into()) } else { Ok(()) }
                })))
            })
        });
        let ask = |path| io::read_to_string(site.send(format!("GET {path} HTTP/1.0\r\n\r\n")).0);
        assert!(ask("/").unwrap().ends_with("half"));
        assert_eq!(ask("/fail").unwrap_err().kind(), io::ErrorKind::ConnectionReset);
    });
}
