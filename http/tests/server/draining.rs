//! A server that is cancelled.

use std::net::Shutdown;

use withy::sleep;
use withy_harness::in_virtual_time;
use withy_harness::probes::{SECOND, until_cancelled};
use withy_http::{Body, Response};

use crate::fixture::{Site, get, taking};
use crate::frames::{ACK, GOAWAY, PING};

#[test]
fn idle_connections_close_at_once() {
    in_virtual_time(|| {
        let mut site = Site::new();
        let (mut fresh, mut used) = (site.connect(), site.send(get("/")));
        used.reply();
        site.drain();
        taking(0, || site.join());
        fresh.assert_closed();
        used.assert_closed();
    });
}

#[test]
fn a_request_in_flight_finishes_and_is_told_that_the_connection_closes() {
    in_virtual_time(|| {
        let mut site = Site::new();
        let mut client = site.send(get("/sleep/3"));
        site.wait_for("sleeping");
        site.drain();
        let reply = client.reply();
        assert_eq!(
            (reply.said().as_str(), reply.header("connection")),
            ("200 rested", Some("close"))
        );
        client.assert_closed();
        client.0.get_ref().shutdown(Shutdown::Write).unwrap();
        taking(0, || site.join());
    });
}

#[test]
fn a_request_is_in_flight_from_its_first_byte_to_its_responses_last() {
    in_virtual_time(|| {
        let site = Site::new();
        let (mut fresh, mut used) = (site.send("P"), site.send(get("/")));
        used.reply();
        used.send("P");
        let mut behind = site.send(get("/large"));
        sleep(SECOND).unwrap();
        site.drain();
        sleep(3 * SECOND).unwrap();
        for client in [&mut fresh, &mut used] {
            assert_eq!(client.send("UT / HTTP/1.1\r\nHost: a\r\n\r\n").reply().said(), "200 hello");
        }
        assert_eq!(behind.reply().body.len(), 4 << 20);
    });
}

#[test]
fn a_handler_that_outlasts_the_drain_is_cancelled() {
    in_virtual_time(|| {
        let mut site = Site::with(|server| server.drain_timeout(7 * SECOND));
        let mut client = site.send(get("/hang"));
        site.wait_for("hanging");
        site.drain();
        taking(7, || site.join());
        assert_eq!(site.journal.events(), ["hanging", "cancelled"]);
        client.assert_closed();
    });
}

#[test]
fn an_endless_response_can_end_well_on_the_draining_token() {
    in_virtual_time(|| {
        let site = Site::of(|_, connection| {
            let draining = connection.draining().clone();
            Ok(Response::new(Body::from_writer(move |out| {
                draining.run(until_cancelled);
                Ok(out.write_all(b"goodbye")?)
            })))
        });
        let mut client = site.send(get("/"));
        client.head();
        site.drain();
        assert_eq!(taking(0, || client.chunk()).unwrap(), b"goodbye");
        assert_eq!(client.chunk().unwrap(), b"");
    });
}

#[test]
fn http2_gets_a_goaway_at_once_and_then_its_response() {
    in_virtual_time(|| {
        let site = Site::new();
        let mut client = site.http2();
        client.get(1, "/sleep/3");
        site.wait_for("sleeping");
        site.drain();
        taking(0, || client.next(GOAWAY));
        let ping = client.next(PING);
        client.send(PING, ACK, 0, &ping.payload);
        assert_eq!(client.next(GOAWAY).payload[..4], 1_u32.to_be_bytes(), "the last stream");
        assert_eq!(client.body(), "rested");
        assert_eq!(taking(0, || client.rest()), []);
    });
}

#[test]
fn an_idle_http2_client_that_ignores_the_goaway_holds_up_the_drain_for_a_second() {
    in_virtual_time(|| {
        let mut site = Site::new();
        let mut client = site.http2();
        site.drain();
        taking(1, || site.join());
        assert!(client.rest().contains(&GOAWAY));
    });
}

#[test]
fn pipelined_requests_that_have_arrived_are_answered() {
    in_virtual_time(|| {
        let site = Site::new();
        let mut client = site.send(get("/sleep/1") + &get("/").repeat(100));
        site.wait_for("sleeping");
        site.drain();
        let closes: Vec<_> =
            (0..101).map(|_| client.reply().header("connection").is_some()).collect();
        assert_eq!(closes.iter().position(|&closes| closes), Some(100));
    });
}

#[test]
fn the_log_names_the_requests_that_hold_up_a_drain() {
    withy_harness::alone(|| {
        withy_harness::capture_logs(log::LevelFilter::Warn);
        in_virtual_time(|| {
            let site = Site::of(|_, _| {
                Ok(withy::shield(|| sleep(10 * SECOND)).map(|()| Response::default())?)
            });
            let (_client, mut multiplexed) = (site.send(get("/one?secret")), site.http2());
            multiplexed.get(1, "/two");
            sleep(SECOND).unwrap();
        });
        let lines: Vec<_> =
            withy_harness::logs().into_iter().filter(|it| it.contains("drain waits")).collect();
        withy_harness::probes::assert_says(&lines[0], &["\"GET /one\"", "\"GET /two\""]);
    });
}
