//! Ordinary requests on HTTP/1.

use std::io::{self, Write};

use withy::Runtime;
use withy::net::{TcpListener, TcpStream};
use withy_harness::probes::{assert_says, metrics};
use withy_harness::{assert_idle, in_virtual_time, on, on_each_runtime, on_workers, skip_if};
use withy_http::{Body, Response, Server};

use crate::client::Client;
use crate::fixture::{Site, get, post, taking};

#[test]
fn a_handler_gets_the_request_and_the_client_its_response() {
    on_each_runtime(|| {
        let site = Site::of(|request, _| {
            let (head, body) = request.into_parts();
            let (colour, body) = (head.headers["colour"].to_str()?, io::read_to_string(body)?);
            let text = format!("{} {} {colour} {body}", head.method, head.uri);
            Ok(Response::builder().status(201).header("shape", "round").body(text.into())?)
        });
        let reply = site.send(post("/a?b", "Colour: red\r\nContent-Length: 2") + "hi").reply();
        assert_eq!(reply.said(), "201 POST /a?b red hi");
        assert_eq!(reply.header("shape"), Some("round"));
    });
}

#[test]
fn a_handler_learns_the_address_of_its_peer() {
    on_workers(1, || {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        withy::spawn(|| {
            Server::new(listener).serve(|_, connection| {
                Ok(Response::new(format!("{:?}", connection.peer_addr()).into()))
            })
        });
        let expected = format!("200 Some({})", stream.local_addr().unwrap());
        assert_eq!(Client::new(stream).send(get("/")).reply().said(), expected);
    });
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    in_virtual_time(|| {
        let site = Site::new();
        let mut client = site.send(get("/sleep/2") + &get("/").repeat(500));
        assert_eq!(client.reply().said(), "200 rested");
        (0..500).for_each(|_| assert_eq!(client.reply().said(), "200 hello"));
    });
}

#[test]
fn a_client_that_pipelines_starves_nobody() {
    on_workers(1, || {
        let site = Site::new();
        let request = post("/count", "Content-Length: 0");
        let _greedy = site.send(request.repeat(1000));
        assert_eq!(site.send(get("/")).reply().said(), "200 hello");
        assert!(site.journal.events().len() < 500);
    });
}

#[test]
fn http1_joins_the_workers_batches_and_http2_does_not() {
    fn batched(work: impl FnOnce()) -> u64 {
        let before = metrics().batched_calls;
        work();
        metrics().batched_calls - before
    }
    let counts = on(withy_runtime::internal::batch_every_call(Runtime::new()), || {
        let site = Site::new();
        let mut http2 = site.http2();
        // These clients are threads, whose own calls are never batched.
        let mut http2 = withy::unblock(move || {
            http2.get(1, "/");
            http2.body();
            http2
        });
        let on_http2 = batched(|| drop(withy::unblock(move || (http2.get(3, "/"), http2.body()))));
        let has_batches = metrics().batched_calls > 0;
        // Connected any earlier, it would have the server read while the other is counted.
        let mut http1 = site.connect();
        let on_http1 = batched(|| drop(withy::unblock(move || http1.send(get("/")).reply())));
        has_batches.then_some((on_http1, on_http2))
    });
    skip_if!(counts.is_none(), "this system has no io_uring");
    assert!(matches!(counts, Some((1.., 0))), "{counts:?}");
}

#[test]
fn a_request_may_come_byte_by_byte() {
    in_virtual_time(|| {
        let site = Site::new();
        let mut client = site.connect();
        for byte in (post("/count", "Content-Length: 3") + "abc").bytes() {
            withy::sleep(withy_harness::probes::MS).unwrap();
            client.send([byte]);
        }
        assert_eq!(client.reply().said(), "200 3");
    });
}

#[test]
fn http_1_0_is_closed_after_its_response_unless_it_asks_for_more() {
    on_each_runtime(|| {
        let site = Site::new();
        let mut client = site.send("GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
        assert_eq!(client.reply().said(), "200 hello");
        let reply = client.send("POST /echo HTTP/1.0\r\nContent-Length: 2\r\n\r\nhi").reply();
        assert_eq!((reply.said().as_str(), reply.header("transfer-encoding")), ("200 hi", None));
    });
}

#[test]
fn handlers_that_block_wait_side_by_side() {
    in_virtual_time(|| {
        let site = Site::new();
        taking(3, || {
            let clients: Vec<_> = (0..20).map(|_| site.send(get("/sleep/3"))).collect();
            clients.into_iter().for_each(|mut client| assert_eq!(client.reply().status, 200));
        });
    });
}

#[test]
fn where_no_body_may_follow_none_is_sent_and_no_writer_runs() {
    on_each_runtime(|| {
        let site = Site::of(|request, _| {
            let never = Body::from_writer(|_| std::process::abort());
            Ok(match request.uri().path() {
                "/" => Response::new("hello".into()),
                status => Response::builder().status(&status[1..]).body(never)?,
            })
        });
        let mut client = site.send((get("/") + &get("/200")).replace("GET", "HEAD"));
        assert_eq!(client.head().header("content-length"), Some("5"));
        assert_eq!(client.head().header("content-length"), None);
        assert_eq!(client.send(get("/204")).head().status, 204);
        assert_eq!(client.send(get("/304")).head().status, 304);
        assert_eq!(client.send(get("/")).reply().said(), "200 hello");
    });
}

#[test]
fn what_is_not_http_gets_a_400_and_a_close() {
    on_each_runtime(|| {
        let site = Site::new();
        for nonsense in
            ["\x16\x03\x01\x02\x00", "PRI * HTTP/2.0\r\n\r\nXX", "GET / HTTP/1.1\r\na b\r\n\r\n"]
        {
            let mut client = site.send(nonsense);
            assert_eq!(client.reply().status, 400, "{nonsense:?}");
            client.assert_closed();
        }
    });
}

#[test]
fn connections_that_wait_cost_no_cpu() {
    on_workers(1, || {
        let site = Site::new();
        let (mut used, mut half, _multiplexed) = (site.send(get("/")), site.socket(), site.http2());
        let _hanging = site.send(get("/hang"));
        half.write_all(b"GET /").unwrap();
        assert_says(used.reply().head, &["200 ok"]);
        site.wait_for("hanging");
        assert_idle();
        site.drain();
    });
}
