//! The `hello` example.

use std::fs;

use rustix::process::Signal;
use tempfile::NamedTempFile;
use withy_harness::probes::assert_says;
use withy_harness::system::allow_many_descriptors;
use withy_harness::wait_until;

use crate::driver::{Client, Server, run};
use crate::tools::{curl, h2load, need, output, try_curl};

const GREETING: &str = "Hello, world!\n";
const FOR_EVER: &str = "/sleep/100000000";

/// curl's flag for each protocol, and what it calls that.
const PROTOCOLS: [(&str, &str); 3] =
    [("--http1.0", "1"), ("--http1.1", "1.1"), ("--http2-prior-knowledge", "2")];

/// Its drain outlasts a test's patience, so whatever holds that up fails the test, however slow the machine.
fn hello() -> (Server, String) {
    let server = Server::start("hello --workers 2 --drain-timeout 1000");
    let url = format!("http://{}", server.address);
    (server, url)
}

fn get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n")
}

#[track_caller]
fn expect_greeting(client: &mut Client) {
    client.expect("HTTP/1.1 200 OK\r\n");
    while client.line().len() > 2 {}
    client.expect(GREETING);
}

#[test]
fn curl_gets_each_page_in_each_protocol() {
    need!("curl");
    let (_server, url) = hello();
    for (flag, version) in PROTOCOLS {
        let ask = |rest| {
            curl(&format!("{flag} --write-out %{{http_code}}/%{{http_version}} {url}{rest}"))
        };
        assert_eq!(ask("/"), format!("{GREETING}200/{version}\n"));
        assert_eq!(ask("/sleep/1"), format!("{GREETING}200/{version}\n"));
        assert_eq!(ask("/echo --data hi"), format!("hi200/{version}\n"));
        for (rest, status) in [("/ --head", 200), ("/sleep/x", 400), ("/x", 404), ("/echo", 405)] {
            assert_says(ask(rest), &[&format!("{status}/{version}\n")]);
        }
    }
}

#[test]
fn curl_gets_a_large_body_back_and_memory_does_not_follow_its_size() {
    need!("curl");
    let ((server, url), folder) = (hello(), tempfile::tempdir().unwrap());
    let [sent, received] = ["sent", "received"].map(|name| folder.path().join(name));
    let mut block = vec![0; 1_000_003];
    fastrand::Rng::with_seed(1).fill(&mut block);
    let body = block.repeat(64);
    fs::write(&sent, &body).unwrap();
    for (flag, _) in PROTOCOLS {
        let files = format!("--upload-file {} --output {}", sent.display(), received.display());
        curl(&format!("{flag} --request POST {files} {url}/echo"));
        assert!(fs::read(&received).unwrap() == body, "{flag}");
    }
    assert!(server.peak_resident_kib() < 32 << 10, "{} KiB", server.peak_resident_kib());
}

#[test]
fn curl_hears_of_each_limit_that_it_passes() {
    need!("curl");
    let server = Server::start("hello --max-body-size 3");
    let url = format!("http://{}", server.address);
    for (flag, _) in PROTOCOLS {
        let ask = |rest: &str| curl(&format!("{flag} --write-out %{{http_code}} {url}{rest}"));
        assert_says(ask("/echo --data four"), &["limit of 3 bytes", "413"]);
        assert!(ask(&format!("/ --header fill:{}", "x".repeat(40_000))).ends_with("431\n"));
    }
}

#[test]
fn curl_gets_a_response_that_comes_in_the_middle_of_its_upload() {
    need!("curl");
    let (server, file) =
        (Server::start("hello --max-body-size 4000000"), NamedTempFile::new().unwrap());
    for (size, path, status) in [(3_000_000, "x", "404"), (5_000_000, "echo", "413")] {
        file.as_file().set_len(size).unwrap();
        let upload = format!("--request POST --upload-file {}", file.path().display());
        for (flag, _) in PROTOCOLS {
            let url = format!("http://{}/{path}", server.address);
            assert_says(
                curl(&format!("{flag} {upload} --write-out %{{http_code}} {url}")),
                &[status],
            );
        }
    }
}

#[test]
fn h2load_gets_every_response() {
    need!("h2load");
    let (server, url) = hello();
    h2load(5000, &format!("--clients 10 --max-concurrent-streams 50 {url}/ {url}/sleep/1"));
    h2load(5000, &format!("--h1 --clients 10 --max-concurrent-streams 8 {url}/"));
    h2load(500, &format!("--clients 2 --max-concurrent-streams 200 --data Cargo.toml {url}/echo"));
    assert!(!server.log().contains("withy_http"), "{}", server.log());
}

#[test]
fn wrk_meets_no_error_and_leaves_no_connection_behind() {
    need!("wrk");
    let (server, url) = hello();
    let sockets = server.sockets();
    let report =
        output(&format!("wrk --threads 1 --connections 64 --duration 1 --timeout 60 {url}/"));
    assert!(!report.contains("Socket errors") && !report.contains("Non-2xx"), "{report}");
    assert_says(report, &["requests in"]);
    wait_until("the connections have closed", || server.sockets() == sockets);
}

#[test]
fn five_thousand_idle_connections_take_little_memory_and_hold_up_neither_a_client_nor_the_end() {
    const COUNT: u64 = 5000;
    allow_many_descriptors();
    let (mut server, _) = hello();
    // Many at a time, since on a crowded machine each round trip waits for a core.
    let greeted = |count| {
        let mut clients: Vec<_> = (0..count).map(|_| server.connect()).collect();
        clients.iter_mut().for_each(|client| _ = client.send(get("/")));
        clients.iter_mut().for_each(expect_greeting);
        clients
    };
    let before = (greeted(1), server.resident_kib()).1;
    let idle: Vec<_> = (0..COUNT / 100).flat_map(|_| greeted(100)).collect();
    // An optimised build takes far less.
    let each = (server.resident_kib() - before) / COUNT;
    assert!(each < 80, "{each} KiB each");
    server.signal(Signal::TERM);
    server.finish().assert_success();
    idle.into_iter().for_each(|mut client| client.expect_end());
}

#[test]
fn slow_clients_hold_up_nobody_and_are_served_in_the_end() {
    let server = Server::start("hello --workers 1");
    let mut deaf = server.connect();
    deaf.send("POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 1000000000\r\n\r\n").flood("x");
    let mut slow: Vec<_> = (0..50).map(|_| server.connect()).collect();
    for byte in get("/").bytes() {
        slow.iter_mut().for_each(|client| _ = client.send([byte]));
        expect_greeting(server.connect().send(get("/")));
    }
    slow.iter_mut().for_each(expect_greeting);
    deaf.expect("HTTP/1.1 200 OK\r\n");
}

#[test]
fn clients_that_vanish_leave_no_task_and_no_line_in_the_log() {
    need!("curl");
    let (mut server, url) = hello();
    let sockets = server.sockets();
    for (flag, _) in PROTOCOLS {
        const TIMED_OUT: i32 = 28;
        assert_eq!(
            try_curl(&format!("{flag} --max-time 0.2 {url}{FOR_EVER}")).code,
            Some(TIMED_OUT)
        );
    }
    let half_a_body = "POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nhalf";
    for request in [&get(FOR_EVER), "GET / HT", half_a_body] {
        for resets in [false, true] {
            let mut client = server.connect();
            expect_greeting(client.send(get("/")));
            client.send(request);
            if resets {
                client.reset();
            }
        }
    }
    wait_until("the connections have closed", || server.sockets() == sockets);
    // A handler that still slept would hold up the drain.
    server.signal(Signal::TERM);
    server.finish().assert_success();
    assert!(!server.log().contains("withy_http"), "{}", server.log());
}

#[test]
fn a_signal_closes_idle_connections_and_lets_a_request_in_flight_finish() {
    for signal in [Signal::TERM, Signal::INT] {
        let (mut server, _) = hello();
        let (mut idle, mut busy) = (server.connect(), server.connect());
        expect_greeting(idle.send(get("/")));
        busy.send("POST /echo HTTP/1.0\r\nContent-Length: 4\r\n\r\n").expect("HTTP/1.0 200 OK\r\n");
        while busy.line().len() > 2 {}
        server.signal(signal);
        idle.expect_end();
        busy.send("last").expect("last").expect_end();
        drop(busy);
        server.finish().assert_success();
    }
}

#[test]
fn a_failure_to_start_names_its_cause() {
    let (server, _) = hello();
    run(&format!("hello --listen {}", server.address)).assert_failure("cannot listen on");
    run("hello --max-body-size much").assert_failure("--max-body-size");
}
