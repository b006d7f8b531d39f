//! Clean ends on SIGINT and SIGTERM, and dumps on SIGUSR1.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use withy_harness::wait_until;

use crate::driver::{FIB, FIB_MODES, HTTP, REVERSE, SERVICES, Server, is_for_windows};

const ENDING: [Signal; 2] = [Signal::TERM, Signal::INT];

/// Sends `signal`, and waits until the server has acted on it by closing a socket.
fn stop(server: &Server, signal: Signal) {
    let sockets = server.sockets();
    server.signal(signal);
    wait_until("the listener is closed", || server.sockets() < sockets);
}

#[test]
fn a_signal_right_after_listening_on_is_handled() {
    for name in SERVICES {
        for signal in ENDING {
            let mut server = Server::start(name);
            if !is_for_windows() {
                server.signal(Signal::USR1);
            }
            server.signal(signal);
            server.finish().assert_success();
        }
    }
}

#[test]
fn idle_connections_close_while_a_request_in_flight_gets_its_reply() {
    let mut servers = vec![(REVERSE, REVERSE.line.to_owned()), (HTTP, HTTP.line.to_owned())];
    servers.extend(FIB_MODES[1..].iter().map(|mode| (FIB, format!("fib --mode {mode}"))));
    for (speech, line) in servers {
        for signal in ENDING {
            println!("{line}, {signal:?}");
            let mut server = Server::start(&line);
            let (mut silent, mut idle) = (server.connect(), speech.served_client(&server));
            let mut busy = server.connect();
            let rest = speech.begin_request(&mut busy);

            server.signal(signal);
            silent.expect_close();
            idle.expect_close();
            busy.send(rest).expect(speech.last_reply()).expect_close();
            server.finish().assert_success();
        }
    }
}

#[test]
fn a_client_that_pipelines_gets_a_reply_to_each_request_that_has_arrived_and_no_reset() {
    withy_harness::skip_if!(
        crate::driver::is_for_windows(),
        "under Wine this much work can outlast the drain"
    );
    for speech in [FIB, REVERSE, HTTP] {
        println!("{}", speech.line);
        let mut server = speech.start();
        let mut client = speech.served_client(&server);
        let count = 30_000 / speech.request.len();
        server.signal(Signal::STOP);
        client.send(speech.request.repeat(count));
        server.signal(Signal::TERM);
        server.signal(Signal::CONT);
        // The last one says whether http_hello had heard of the signal by then.
        let (most, last) = (speech.reply.repeat(count - 1), speech.reply.lines().last().unwrap());
        client.expect(most);
        let mut lines = std::iter::repeat_with(|| client.line()).take_while(|it| !it.is_empty());
        assert!(lines.any(|line| line.trim_end() == last));
        client.expect_end();
        server.finish().assert_success();
    }
}

#[test]
fn a_client_that_never_stops_sending_gets_whole_replies_and_then_the_end() {
    withy_harness::skip_if!(
        crate::driver::is_for_windows(),
        "under Wine this much work can outlast the drain"
    );
    std::thread::scope(|scope| {
        for speech in [FIB, REVERSE, HTTP] {
            scope.spawn(move || {
                let mut server = speech.start();
                let client = speech.served_client(&server);
                let (mut reader, mut writer) = (client.stream(), client.stream());
                let batch = speech.request.repeat(1000);
                let mut replies = String::new();
                std::thread::scope(|scope| {
                    scope.spawn(|| while writer.write_all(batch.as_bytes()).is_ok() {});
                    reader.peek(&mut [0]).unwrap();
                    server.signal(Signal::TERM);
                    let ended = reader.read_to_string(&mut replies);
                    let _ = reader.shutdown(Shutdown::Write);
                    ended.unwrap();
                });
                assert!(replies.ends_with(&speech.reply[speech.reply.len() - 3..]));
                let finished = server.finish();
                finished.assert_success();
                assert!(!finished.stderr.contains("still open"), "{finished:#?}");
            });
        }
    });
}

#[test]
fn a_request_in_flight_is_computed_in_every_fib_mode() {
    for mode in FIB_MODES {
        for signal in ENDING {
            println!("{mode}, {signal:?}");
            let mut server = Server::start(&format!("fib --mode {mode}"));
            let mut busy = server.connect();
            busy.send("10\n2").expect("55\n");
            stop(&server, signal);
            busy.send("7\n").expect("196418\n").expect_close();
            server.finish().assert_success();
        }
    }
}

#[test]
fn a_reply_that_is_on_its_way_out_arrives_whole() {
    withy_harness::skip_if!(
        crate::driver::is_for_windows(),
        "under Wine this much work can outlast the drain"
    );
    let mut server = Server::start("reverse --header-width 8");
    let mut client = server.connect();
    // More than the kernel holds, so the server is still writing when the signal comes.
    let body = "x".repeat(12_000_000);
    client.send("12000000").send(&body).expect("12000000");
    stop(&server, Signal::TERM);
    client.expect(body).expect_close();
    server.finish().assert_success();
}

#[test]
fn a_request_that_would_never_end_gets_five_seconds() {
    let mut cases = Vec::new();
    for speech in [FIB, REVERSE, HTTP] {
        let server = speech.start();
        let mut client = server.connect();
        speech.begin_request(&mut client);
        cases.push((server, client));
    }
    for mode in FIB_MODES {
        let server = Server::start(&format!("fib --workers 1 --max-n 90 --mode {mode}"));
        let mut client = server.connect();
        client.send("10\n90\n").expect("55\n");
        cases.push((server, client));
    }
    std::thread::scope(|scope| {
        for (mut server, mut client) in cases {
            scope.spawn(move || {
                let start = Instant::now();
                server.signal(Signal::TERM);
                client.expect_close();
                assert!(start.elapsed() >= Duration::from_secs(5));
                server.finish().assert_success();
            });
        }
    });
}

#[test]
fn sigusr1_logs_a_dump_each_time_and_the_server_goes_on() {
    withy_harness::skip_if!(crate::driver::is_for_windows(), "Windows has no SIGUSR1");
    for (name, times) in SERVICES.into_iter().zip([2, 1, 1, 1]) {
        let mut server = Server::start(name);
        let sockets = server.sockets();
        let _client = server.connect();
        wait_until("the client is accepted", || server.sockets() > sockets);
        for dumps in 1..=times {
            server.signal(Signal::USR1);
            wait_until("a dump is logged", || server.log().matches("SIGUSR1").count() == dumps);
        }
        server.wait_for_log("task 1 \"root\"");
        assert!(server.sockets() > sockets);
        server.signal(Signal::TERM);
        server.finish().assert_success();
    }
}

#[test]
fn sigusr1_is_answered_while_the_only_worker_is_stuck() {
    withy_harness::skip_if!(crate::driver::is_for_windows(), "Windows has no SIGUSR1");
    let server = Server::start("fib --workers 1 --max-n 90 --mode tasks");
    let mut client = server.connect();
    client.send("10\n90\n").expect("55\n");
    server.signal(Signal::USR1);
    server.wait_for_log("SIGUSR1");
}

#[test]
fn a_second_interrupt_ends_a_server_that_is_draining() {
    let mut server = FIB.start();
    let (mut idle, mut busy) = (FIB.served_client(&server), server.connect());
    FIB.begin_request(&mut busy);
    server.signal(Signal::INT);
    idle.expect_close();
    server.signal(Signal::INT);
    let finished = server.finish();
    assert!(!finished.stderr.contains("still open"), "{finished:#?}");
}
