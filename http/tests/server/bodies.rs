//! Bodies that stream, in both directions.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use withy::{scope, sleep, with_timeout};
use withy_harness::probes::{Journal, SECOND};
use withy_harness::{in_virtual_time, on_each_runtime, seeds};
use withy_http::{Body, Response};

use crate::client::Client;
use crate::fixture::{Site, get, post, taking};

const CHUNKED: &str = "Transfer-Encoding: chunked";

/// More than the server and the kernel buffer together.
const PLENTY: usize = 2 << 20;

#[test]
fn an_echo_gives_back_any_chunks_unchanged() {
    on_each_runtime(|| {
        let site = Site::with(|server| server.max_body_size(u64::MAX));
        for seed in seeds(4) {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut body = vec![0; random.usize(..1 << 20)];
            random.fill(&mut body);
            let socket = site.socket();
            scope(|scope| {
                scope.spawn(|| {
                    let (mut client, mut rest) = (Client::new(&socket), &body[..]);
                    client.send(post("/echo", CHUNKED));
                    while !rest.is_empty() {
                        let size = random.usize(1..100_000).min(rest.len());
                        let chunk = rest.split_off(..size).unwrap();
                        client.send(format!("{size:x}\r\n")).send(chunk).send("\r\n");
                    }
                    client.send("0\r\n\r\n");
                });
                assert!(Client::new(&socket).reply().body == body);
            });
        }
    });
}

#[test]
fn what_a_writer_has_written_is_sent_when_it_next_waits() {
    in_virtual_time(|| {
        let site = Site::of(|_, _| {
            Ok(Response::new(Body::from_writer(|out| {
                for number in 1..=2 {
                    sleep(SECOND)?;
                    write!(out, "tick {number}")?;
                }
                Ok(sleep(SECOND)?)
            })))
        });
        let mut client = site.send(get("/"));
        assert_eq!(taking(0, || client.head()).status, 200);
        for expected in ["tick 1", "tick 2", ""] {
            assert_eq!(taking(1, || client.chunk()).unwrap(), expected.as_bytes());
        }
    });
}

#[test]
fn a_writer_waits_for_a_client_that_does_not_read() {
    in_virtual_time(|| {
        let written = Arc::new(AtomicUsize::new(0));
        let theirs = written.clone();
        let site = Site::of(move |_, _| {
            let written = theirs.clone();
            Ok(Response::new(Body::from_writer(move |out| {
                while written.fetch_add(1024, Relaxed) < 4 * PLENTY {
                    out.write_all(&[0; 1024])?;
                }
                Ok(())
            })))
        });
        let (mut client, mut multiplexed) = (site.send(get("/")), site.http2());
        multiplexed.get(1, "/");
        sleep(SECOND).unwrap();
        assert!(written.load(Relaxed) < PLENTY, "{written:?}");
        assert!(client.reply().body.len() > 3 * PLENTY);
    });
}

#[test]
fn a_client_waits_for_a_handler_that_does_not_read() {
    in_virtual_time(|| {
        let site = Site::with(|server| server.max_body_size(u64::MAX));
        let mut client = site.send(post("/sleep/3", "Content-Length: 100000000"));
        let sent = with_timeout(SECOND, || client.0.get_mut().write(&vec![0; 4 * PLENTY]));
        assert!(sent.unwrap() < PLENTY);
        assert_eq!(client.reply().said(), "200 rested");
    });
}

#[test]
fn a_client_that_expects_100_is_told_to_go_on_only_if_its_body_is_read() {
    on_each_runtime(|| {
        let (site, headers) = (Site::new(), "Expect: 100-continue\r\nContent-Length: 2");
        let mut client = site.send(post("/count", headers));
        assert_eq!(client.head().status, 100);
        assert_eq!(client.send("hi").reply().said(), "200 2");
        assert_eq!(client.send(post("/", headers)).reply().said(), "200 hello");
    });
}

#[test]
fn a_writer_with_a_content_length_is_not_chunked_and_may_go_on_after_its_last_byte() {
    in_virtual_time(|| {
        let journal = Journal::default();
        let theirs = journal.clone();
        let site = Site::of(move |_, _| {
            let journal = theirs.clone();
            let body = Body::from_writer(move |out| {
                out.write_all(b"hello")?;
                out.flush()?;
                sleep(SECOND)?;
                journal.note("tidied up");
                Ok(())
            });
            Ok(Response::builder().header("content-length", 5).body(body)?)
        });
        let mut client = site.send(get("/"));
        assert_eq!(taking(0, || client.reply()).said(), "200 hello");
        // One connection runs one handler at a time.
        assert_eq!(taking(1, || client.send(get("/")).reply()).said(), "200 hello");
        assert_eq!(journal.events(), ["tidied up"]);
    });
}

#[test]
fn a_read_that_a_timeout_cuts_short_loses_nothing() {
    in_virtual_time(|| {
        let site = Site::of(|mut request, _| {
            let early = with_timeout(SECOND, || request.body_mut().read(&mut [0]));
            let body = io::read_to_string(request.into_body())?;
            Ok(Response::new(format!("{:?} {body}", early.unwrap_err().kind()).into()))
        });
        let mut client = site.send(post("/", "Content-Length: 2"));
        sleep(2 * SECOND).unwrap();
        assert_eq!(client.send("hi").reply().said(), "200 TimedOut hi");
    });
}

#[test]
fn a_malformed_body_gets_a_400() {
    on_each_runtime(|| {
        let site = Site::new();
        let mut client = site.send(post("/count", CHUNKED) + "2\r\nhi\r\nnonsense\r\n");
        assert_eq!(client.reply().said(), "400 the request's body is malformed or cut short\n");
        client.assert_closed();
    });
}
