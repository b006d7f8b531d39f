//! `framed::serve`.

use std::io::ErrorKind;
use std::time::Duration;

use log::LevelFilter;
use withy::net::framed::{self, Format, Framed};
use withy_harness::{alone, capture_logs, on_each_runtime, on_workers};

use crate::fixture::{Service, expect, expect_close, logged, reverse, send};

#[test]
fn pipelined_and_typed_requests_are_answered_in_order() {
    on_each_runtime(|| {
        let service = Service::reverse(Format::new());
        let client = service.send("00005abcde\r\n    2hi00003x");
        expect(&client, "00005edcba00002ih");
        send(&client, "\ny");
        expect(&client, "00003y\nx");
        service.stop();
    });
}

#[test]
fn a_request_is_in_flight_from_its_first_byte_but_a_line_end_is_none() {
    on_each_runtime(|| {
        let service = Service::start(|server| {
            framed::serve(server.drain_timeout(Duration::MAX), Format::new(), reverse)
        });
        let [idle, busy] = ["00001a\r\n", "00001a0"].map(|bytes| service.send(bytes));
        expect(&idle, "00001a");
        expect(&busy, "00001a");
        service.task.cancel();
        expect_close(&idle);

        send(&busy, "0002ab");
        expect(&busy, "00002ba");
        expect_close(&busy);
        service.stop();
    });
}

#[test]
fn clients_that_trickle_or_never_read_hold_up_nobody() {
    on_workers(1, || {
        let format = Format::new().header_width(8);
        let service = Service::start(move |server| {
            framed::serve(server, format, |body| match &body[..] {
                b"flood" => Ok(vec![0; 16 << 20]),
                _ => reverse(body),
            })
        });
        let (trickler, deaf) = (service.send("0000"), service.send("00000005flood"));
        expect(&deaf, "16777216");
        let mut client = Framed::new(service.send(""), format);
        client.write_frame(b"abc").unwrap();
        assert_eq!(client.read_frame().unwrap().unwrap(), b"cba");
        drop((trickler, deaf));
        service.stop();
    });
}

#[test]
fn a_bad_request_or_reply_closes_its_connection_with_the_cause_in_the_log() {
    alone(|| {
        capture_logs(LevelFilter::Warn);
        on_workers(1, || {
            let service = Service::start(|server| {
                framed::serve(server, Format::new().max_len(9), |body| match &body[..] {
                    b"fail" => Err(std::io::Error::other("no such command")),
                    _ => Ok(body.trim_ascii().to_vec()),
                })
            });
            let client = service.send("00002okjunk\n");
            expect(&client, "00002ok");
            expect_close(&client);
            for request in ["00010", "00004fail", "00001 "] {
                expect_close(service.send(request));
            }
            service.stop();
        });
        for cause in [r#""junk\n" is not"#, "above the limit", "no such command", "of 0 bytes"] {
            let lines = logged(cause);
            assert!(matches!(&lines[..], [line] if line.starts_with("WARN")), "{cause}: {lines:?}");
        }
    });
}

#[test]
fn the_trace_shows_each_step_under_the_connections_task() {
    alone(|| {
        capture_logs(LevelFilter::Trace);
        let peer = on_workers(1, || {
            let service = Service::reverse(Format::new());
            let client = service.send("00002hi");
            expect(&client, "00002ih");
            service.stop();
            client.local_addr().unwrap()
        });
        let accept = format!("accept from {peer}");
        let task = logged(&accept)[0].replace(&accept, "");
        let steps =
            [&accept, "header promises 2 bytes", "body of 2 bytes", "reply of 2 bytes", "close"];
        let steps = steps.map(|step| format!("{task}{step}"));
        assert!(task.starts_with("TRACE task "), "{task}");
        let seen: Vec<_> = logged(&task).into_iter().filter(|line| steps.contains(line)).collect();
        assert_eq!(seen, steps);
    });
}

#[test]
fn a_bad_format_is_refused_before_any_client_comes() {
    on_workers(1, || {
        let error = Service::reverse(Format::new().header_width(0)).task.join().unwrap();
        assert_eq!(error.unwrap_err().kind(), ErrorKind::InvalidInput);
    });
}
