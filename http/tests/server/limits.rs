//! What a client gets past each limit, and that it is left alone within them.

use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use withy::net::TcpListener;
use withy::sleep;
use withy_harness::probes::{SECOND, assert_says};
use withy_harness::{in_virtual_time, on_each_runtime, on_workers};
use withy_http::{Response, Server};

use crate::fixture::{Site, get, post, taking};

fn head_of(size: usize) -> String {
    format!("GET / HTTP/1.1\r\nHost: a\r\nFill: {}\r\n\r\n", "x".repeat(size - 35))
}

#[test]
fn a_head_past_its_size_gets_a_431() {
    on_each_runtime(|| {
        let small = Site::with(|server| server.max_head_size(100));
        let large = Site::with(|server| server.max_head_size(300_000));
        for (site, limit) in [(small, 100), (Site::new(), 32 << 10), (large, 300_000)] {
            assert_eq!(site.send(head_of(limit)).reply().status, 200, "{limit}");
            assert_eq!(site.send(head_of(limit + 1)).reply().status, 431, "{limit}");
        }
    });
}

#[test]
fn a_refusal_reaches_a_client_that_sends_everything_before_it_reads() {
    in_virtual_time(|| {
        let site = Site::new();
        assert_eq!(site.send(head_of(1 << 20)).reply().status, 431);
        let upload = post("/count", "Content-Length: 3000000") + &"x".repeat(3_000_000);
        assert_eq!(site.send(upload).reply().status, 413);
    });
}

#[test]
fn a_body_that_is_announced_as_too_large_gets_a_413_and_no_handler() {
    on_each_runtime(|| {
        let site = Site::with(|server| server.max_body_size(5));
        let reply = site.send(post("/count", "Content-Length: 6")).reply();
        assert_eq!(reply.said(), "413 the request's body is larger than the limit of 5 bytes\n");
        assert!(site.journal.events().is_empty());
        assert_eq!(
            site.send(post("/count", "Content-Length: 5") + "12345").reply().said(),
            "200 5"
        );
    });
}

#[test]
fn a_body_that_turns_out_too_large_gets_a_413_even_if_the_handler_ignores_the_error() {
    on_each_runtime(|| {
        let site = Site::serving(|server| {
            server.max_body_size(5).serve(|mut request, _| {
                let error = io::read_to_string(request.body_mut()).unwrap_err();
                assert_eq!(request.body_mut().read(&mut [0]).unwrap_err().kind(), error.kind());
                let text = format!("{:?}", error.kind());
                Ok(Response::builder().status(&request.uri().path()[1..]).body(text.into())?)
            })
        });
        let ask =
            |path| site.send(post(path, "Transfer-Encoding: chunked") + "6\r\n123456\r\n").reply();
        assert_says(ask("/200").said(), &["413", "limit of 5 bytes"]);
        assert_eq!(ask("/413").said(), "413 FileTooLarge");
    });
}

#[test]
fn a_head_that_trickles_gets_a_408_counted_from_its_first_byte() {
    in_virtual_time(|| {
        let site = Site::new();
        for is_first in [true, false] {
            let mut client = site.connect();
            if !is_first {
                client.send(get("/")).reply();
            }
            sleep(30 * SECOND).unwrap();
            let reply = taking(10, || {
                for part in ["P", "OST / HT", "TP/1.1\r\n"] {
                    client.send(part);
                    sleep(3 * SECOND).unwrap();
                }
                client.reply()
            });
            assert_eq!(reply.status, 408);
            client.assert_closed();
        }
    });
}

#[test]
fn an_idle_connection_is_closed_counted_from_its_last_response() {
    in_virtual_time(|| {
        let site = Site::new();
        taking(60, || site.connect().assert_closed());
        let mut client = site.connect();
        for _ in 0..3 {
            sleep(59 * SECOND).unwrap();
            assert_eq!(client.send(get("/")).reply().status, 200);
        }
        taking(60, || client.assert_closed());
    });
}

#[test]
fn no_timeout_limits_a_handler() {
    in_virtual_time(|| {
        let site = Site::new();
        let (mut client, mut multiplexed) = (site.send(get("/sleep/1000")), site.http2());
        multiplexed.get(1, "/sleep/1000");
        assert_eq!(client.reply().said(), "200 rested");
        assert_eq!(multiplexed.body(), "rested");
    });
}

#[test]
fn a_body_may_be_slow_but_one_that_stops_gets_a_408() {
    in_virtual_time(|| {
        let site = Site::new();
        let mut client = site.send(post("/count", "Content-Length: 4"));
        for _ in 0..3 {
            sleep(59 * SECOND).unwrap();
            client.send("x");
        }
        let reply = taking(60, || client.reply());
        assert_eq!(reply.said(), "408 no more of the request's body came for 60s\n");
        client.assert_closed();
    });
}

#[test]
fn a_body_that_only_trickles_gets_a_408_and_one_that_keeps_its_pace_does_not() {
    in_virtual_time(|| {
        let site = Site::new();
        for (part, said) in [
            (3000, "200 300000"),
            (1, "408 the request's body is slower than 256 bytes a second\n"),
        ] {
            let mut client = site.send(post("/count", &format!("Content-Length: {}", 100 * part)));
            for _ in 0..if part == 1 { 24 } else { 100 } {
                sleep(10 * SECOND).unwrap();
                client.send("x".repeat(part));
            }
            assert_eq!(taking(0, || client.reply()).said(), said);
        }
    });
}

#[test]
fn a_client_may_read_slowly_but_one_that_stops_is_dropped() {
    in_virtual_time(|| {
        let site = Site::new();
        for path in ["/large", "/endless"] {
            let mut client = site.send(get(path));
            for _ in 0..4 {
                sleep(59 * SECOND).unwrap();
                client.0.read_exact(&mut vec![0; 512 << 10]).unwrap();
            }
            // On Windows virtual time runs on while TCP still moves bytes, which counts as reading.
            sleep(if cfg!(windows) { 1000 } else { 61 } * SECOND).unwrap();
            let rest =
                taking(0, || io::copy(&mut client.0.take(8 << 20), &mut io::sink()).unwrap());
            assert!(rest < 1 << 20, "{path}: {rest}");
        }
        assert_eq!(site.journal.events(), ["stopped writing"]);
    });
}

#[test]
fn the_longest_timeouts_are_none() {
    in_virtual_time(|| {
        let site =
            Site::with(|server| server.head_timeout(Duration::MAX).idle_timeout(Duration::MAX));
        let mut client = site.connect();
        for part in ["POST /count HTTP/1.1\r\n", "Host: a\r\nContent-Length: 1\r\n\r\n", "x"] {
            sleep(1_000_000 * SECOND).unwrap();
            client.send(part);
        }
        assert_eq!(client.reply().said(), "200 1");
    });
}

#[test]
fn a_client_past_the_connection_limit_waits_its_turn() {
    in_virtual_time(|| {
        let site = Site::with(|server| server.max_connections(1));
        let _idle = site.connect();
        assert_eq!(taking(60, || site.send(get("/")).reply()).status, 200);
    });
}

#[test]
fn a_limit_of_zero_is_refused_by_name() {
    on_workers(1, || {
        let server = || Server::new(TcpListener::bind("127.0.0.1:0").unwrap());
        for (name, server) in [
            ("max_connections", server().max_connections(0)),
            ("max_head_size", server().max_head_size(0)),
            ("max_streams", server().max_streams(0)),
            ("head_timeout", server().head_timeout(Duration::ZERO)),
            ("idle_timeout", server().idle_timeout(Duration::ZERO)),
        ] {
            let error = server.serve(|_, _| Ok(Response::default())).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert_says(error, &[name]);
        }
    });
}
