//! http_hello's part of HTTP.

use std::time::{Duration, Instant, SystemTime};

use crate::driver::{HTTP, Server};

#[test]
fn a_connection_persists_as_its_version_and_headers_say() {
    let (server, old) = (HTTP.start(), |reply: String| reply.replace("HTTP/1.1", "HTTP/1.0"));
    let kept = old(HTTP.last_reply().replace("close", "keep-alive"));
    for (request, reply) in
        [(HTTP.request, HTTP.reply), ("GET /a HTTP/1.0\r\nconnection: Keep-Alive\r\n\r\n", &kept)]
    {
        server.connect().send(request).expect(reply).send(request).expect(reply);
    }
    server.connect().send("GET / HTTP/1.0\r\n\r\n").expect(old(HTTP.last_reply())).expect_close();
    let request = "GET / HTTP/1.1\r\nHost: a\r\nConnection: TE, close\r\n\r\n";
    server.connect().send(request).expect(HTTP.last_reply()).expect_close();
}

#[test]
fn pipelined_requests_are_told_apart_whatever_their_bodies() {
    let server = HTTP.start();
    let mut client = server.connect();
    client.send(format!(
        "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 50000\r\n\r\n{:50000}\r\n",
        HTTP.request
    ));
    client.send("HEAD / HTTP/1.1\nHost: a\n\nGET / HTTP/1.1\nHost: a\n\n").stop_sending();
    let head = HTTP.reply.strip_suffix("Hello, world!\n").unwrap();
    client.expect([HTTP.reply, head, HTTP.reply].concat()).expect_close();
}

#[test]
fn a_client_that_asks_is_told_to_send_its_body() {
    let server = HTTP.start();
    let mut client = server.connect();
    client.send("PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n");
    client.expect("HTTP/1.1 100 Continue\r\n\r\n").send("hi").expect(HTTP.reply);
}

#[test]
fn a_bad_request_gets_its_status_and_a_close() {
    let server = HTTP.start();
    let with_headers = |headers: &str| format!("POST / HTTP/1.1\r\nHost: a\r\n{headers}\r\n");
    for (request, status) in [
        ("hello\n".to_owned(), "400"),
        ("GET / HTTP/1.1\r\nno colon\r\n".to_owned(), "400"),
        ("GET / HTTP/1.1\r\n\r\n".to_owned(), "400"),
        ("GET / HTTP/1.0\r\nHost: a\r\nhost: a\r\n\r\n".to_owned(), "400"),
        (with_headers("Host: b\r\n"), "400"),
        (with_headers("Content-Length: +1\r\n"), "400"),
        (with_headers("Content-Length: 1\r\nContent-Length: 2\r\n"), "400"),
        (with_headers("Content-Length: 99999999999999999999\r\n"), "400"),
        (with_headers("Transfer-Encoding: gzip\r\n"), "400"),
        (with_headers(&"A: b\r\n".repeat(100)), "431"),
        (with_headers(&format!("A: {}\r\n", "b".repeat(1 << 20))), "431"),
    ] {
        let mut client = server.connect();
        client.send(request).expect(format!("HTTP/1.1 {status} "));
        while client.line() != "\r\n" {}
        assert!(client.line().starts_with("the request"));
        client.expect_close();
    }
}

#[test]
fn a_head_may_have_100_headers() {
    let request = format!("GET / HTTP/1.1\r\nHost: a\r\n{}\r\n", "A: b\r\n".repeat(99));
    let server = HTTP.start();
    server.connect().send(request).expect(HTTP.reply);
}

#[test]
fn a_reply_has_the_date() {
    let server = HTTP.start();
    let (mut client, before) = (server.connect(), SystemTime::now() - Duration::from_secs(1));
    let line = client.send(HTTP.request).expect(HTTP.reply.split("***").next().unwrap()).line();
    let date = httpdate::parse_http_date(line.trim()).unwrap();
    assert!((before..=SystemTime::now()).contains(&date), "{line}");
}

#[test]
fn a_refused_head_request_gets_no_body() {
    let server = HTTP.start();
    for rest in ["\r\n", "junk\r\n", "Host: a\r\nTransfer-Encoding: gzip\r\n\r\n"] {
        let mut client = server.connect();
        client.send(format!("HEAD / HTTP/1.1\r\n{rest}")).expect("HTTP/1.1 4");
        while client.line() != "\r\n" {}
        client.expect_end();
    }
}

#[test]
fn requests_behind_one_that_asks_for_the_close_cause_no_reset() {
    let server = HTTP.start();
    let requests = HTTP.request.repeat(500).replacen("Host", "Connection: close\r\nHost", 1);
    server.connect().send(requests).expect(HTTP.last_reply()).expect_end();
}

/// One after another, these replies would take longer than any wait in these tests may.
#[test]
fn delayed_replies_wait_side_by_side() {
    let server = Server::start("http_hello --workers 1 --delay-ms 300");
    let mut clients: Vec<_> = (0..400).map(|_| server.connect()).collect();
    let start = Instant::now();
    for client in &mut clients {
        client.send(HTTP.request);
    }
    clients.pop().unwrap().expect(HTTP.reply);
    assert!(start.elapsed() >= Duration::from_millis(300));
    for client in &mut clients {
        client.expect(HTTP.reply);
    }
}
