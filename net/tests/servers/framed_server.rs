//! `framed::serve`.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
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
                    b"fail" => Err(io::Error::other("no such command")),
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

#[test]
fn every_request_that_has_arrived_at_a_shutdown_gets_its_reply() {
    on_workers(1, || {
        let service = Service::start(|server| {
            framed::serve(server.drain_timeout(Duration::MAX), Format::new(), reverse)
        });
        let client = service.send("00003abc");
        expect(&client, "00003cba");
        // Eight bytes each, so that every read ends between two frames.
        send(&client, &"00003abc".repeat(2000));
        service.task.cancel();
        assert!(io::read_to_string(&client).unwrap() == "00003cba".repeat(2000));
        service.stop();
    });
}

#[test]
fn a_client_that_goes_on_sending_at_a_shutdown_gets_each_reply_that_was_made() {
    on_workers(1, || {
        let made = Arc::new(AtomicUsize::new(0));
        let count = made.clone();
        let service = Service::start(move |server| {
            framed::serve(server.drain_timeout(Duration::MAX), Format::new(), |body| {
                count.fetch_add(1, SeqCst);
                Ok(body.repeat(3000))
            })
        });
        let client = service.send("00003abc");
        expect(&client, "09000");
        // More replies than the kernel holds, so some are on their way when the requests run out.
        send(&client, &"00003abc".repeat(1000));
        service.task.cancel();
        let (mut reply, mut received) = ([0; 9005], 0);
        (&client).read_exact(&mut reply[5..]).unwrap();
        while (&client).read(&mut reply[..1]).unwrap() == 1 {
            (&client).read_exact(&mut reply[1..]).unwrap();
            received += 1;
            if received % 10 == 0 {
                // This fails once the server has delivered everything, and closed.
                let _ = (&client).write(b"00003abc");
            }
        }
        assert_eq!(received + 1, made.load(SeqCst));
        service.stop();
    });
}

#[test]
fn a_bad_frame_costs_its_client_none_of_the_replies_before_it() {
    on_workers(1, || {
        let service = Service::reverse(Format::new());
        let client = service.send(&format!("00003abc{}", "junk!".repeat(2000)));
        assert_eq!(io::read_to_string(&client).unwrap(), "00003cba");
        service.stop();
    });
}
