//! What is particular to HTTP/2.

use std::io::Write;

use withy::{shield, sleep};
use withy_harness::probes::{Journal, MS, SECOND};
use withy_harness::{in_virtual_time, on_each_runtime};
use withy_http::Response;

use crate::fixture::{Site, taking};
use crate::frames::{
    DATA, END_STREAM, GOAWAY, HEADERS, Http2, OK, PING, PREFACE, RST_STREAM, WINDOW_UPDATE,
};

#[test]
fn streams_wait_side_by_side() {
    in_virtual_time(|| {
        let site = Site::new();
        let mut client = site.http2();
        (1..200).step_by(2).for_each(|stream| client.get(stream, "/sleep/3"));
        taking(3, || (0..100).for_each(|_| assert_eq!(client.next(HEADERS).payload[0], OK)));
    });
}

#[test]
fn a_preface_may_come_byte_by_byte() {
    in_virtual_time(|| {
        let site = Site::new();
        let mut socket = site.socket();
        for byte in PREFACE {
            sleep(MS).unwrap();
            socket.write_all(&[*byte]).unwrap();
        }
        let mut client = Http2::after_preface(socket);
        client.get(1, "/");
        assert_eq!(client.body(), "hello");
    });
}

#[test]
fn a_body_streams_both_ways_at_once() {
    on_each_runtime(|| {
        let site = Site::new();
        let mut client = site.http2();
        client.request(1, "POST", "/echo", 0);
        for word in [b"ping", b"pong"] {
            client.send(DATA, 0, 1, word);
            assert_eq!(client.next(DATA).payload, word);
        }
        client.send(DATA, END_STREAM, 1, b"end");
        assert_eq!(client.body(), "end");
    });
}

#[test]
fn a_body_that_nobody_reads_gets_two_seconds_to_end_before_its_stream_is_reset() {
    in_virtual_time(|| {
        let site = Site::new();
        let mut client = site.http2();
        for stream in [1, 3] {
            client.request(stream, "POST", "/", 0);
            assert_eq!(client.body(), "hello");
        }
        client.send(DATA, END_STREAM, 1, b"late");
        assert_eq!(taking(2, || client.next(RST_STREAM)).stream, 3);
    });
}

#[test]
fn the_response_to_head_ends_with_its_headers() {
    on_each_runtime(|| {
        let site = Site::new();
        let mut client = site.http2();
        client.request(1, "HEAD", "/", END_STREAM);
        assert_eq!(client.next(HEADERS).flags & END_STREAM, END_STREAM);
    });
}

#[test]
fn a_stream_past_the_limit_is_refused_and_the_others_go_on() {
    in_virtual_time(|| {
        const REFUSED_STREAM: u32 = 7;
        let site = Site::with(|server| server.max_streams(2));
        let mut client = site.http2();
        [1, 3, 5].into_iter().for_each(|stream| client.get(stream, "/sleep/1"));
        let refusal = taking(0, || client.next(RST_STREAM));
        assert_eq!((refusal.stream, &refusal.payload[..]), (5, &REFUSED_STREAM.to_be_bytes()[..]));
        assert_eq!([client.body(), client.body()], ["rested", "rested"]);
    });
}

#[test]
fn resetting_streams_does_not_start_more_handlers_than_the_limit() {
    in_virtual_time(|| {
        let journal = Journal::default();
        let theirs = journal.clone();
        let site = Site::serving(move |server| {
            server.max_streams(2).serve(|request, _| {
                theirs.note(request.uri().path());
                shield(|| sleep(SECOND))?;
                Ok(Response::new("done".into()))
            })
        });
        let mut client = site.http2();
        for stream in (1..20).step_by(2) {
            client.get(stream, &format!("/{stream}"));
            sleep(MS).unwrap();
            client.reset(stream);
        }
        client.get(21, "/last");
        assert_eq!(client.body(), "done");
        assert_eq!(journal.events(), ["/1", "/3", "/last"]);
    });
}

#[test]
fn pings_do_not_keep_an_idle_connection_open() {
    in_virtual_time(|| {
        let site = Site::new();
        let mut client = site.http2();
        taking(60, || {
            for _ in 0..5 {
                sleep(10 * SECOND).unwrap();
                client.send(PING, 0, 0, &[0; 8]);
            }
            client.next(GOAWAY);
        });
        taking(1, || client.rest());
    });
}

#[test]
fn a_client_may_grant_room_slowly_but_one_that_stops_is_dropped() {
    in_virtual_time(|| {
        let site = Site::new();
        let mut client = site.http2();
        client.get(1, "/large");
        for _ in 0..3 {
            sleep(59 * SECOND).unwrap();
            for stream in [0, 1] {
                client.send(WINDOW_UPDATE, 0, stream, &1000_u32.to_be_bytes());
            }
        }
        taking(60, || client.rest());
    });
}

#[test]
fn a_stream_that_stalls_frees_its_handler_while_others_keep_the_connection() {
    in_virtual_time(|| {
        let site = Site::new();
        let mut client = site.http2();
        client.get(1, "/sleep/100");
        client.get(3, "/endless");
        sleep(61 * SECOND).unwrap();
        assert_eq!(site.journal.events(), ["sleeping", "stopped writing"]);
        assert_eq!([client.next(HEADERS).stream, client.next(HEADERS).stream], [3, 1]);
    });
}

#[test]
fn a_handler_sees_one_cookie_header() {
    on_each_runtime(|| {
        let site = Site::of(|request, _| {
            Ok(Response::new(request.headers()["cookie"].to_str()?.to_owned().into()))
        });
        let mut client = site.http2();
        client.request_with(1, "GET", "/", &[("cookie", "a=1"), ("cookie", "b=2")], END_STREAM);
        assert_eq!(client.body(), "a=1; b=2");
    });
}

#[test]
fn a_client_that_expects_100_is_told_to_go_on() {
    on_each_runtime(|| {
        let site = Site::new();
        let mut client = site.http2();
        client.request_with(1, "POST", "/count", &[("expect", "100-continue")], 0);
        assert_ne!(client.next(HEADERS).payload[0], OK);
        client.send(DATA, END_STREAM, 1, b"hi");
        assert_eq!(client.body(), "2");
    });
}

#[test]
fn a_request_may_send_a_megabyte_ahead_of_its_handler() {
    in_virtual_time(|| {
        let site = Site::new();
        let mut client = site.http2();
        client.next(WINDOW_UPDATE);
        client.request(1, "POST", "/sleep/3", 0);
        (0..64).for_each(|_| client.send(DATA, 0, 1, &[0; 16 << 10]));
        assert_eq!(client.body(), "rested");
    });
}

#[test]
fn a_body_that_is_reset_does_not_look_whole() {
    in_virtual_time(|| {
        let (done, outcomes) = withy::channel::unbounded();
        let site = Site::of(move |request, _| {
            sleep(SECOND)?;
            done.send(std::io::read_to_string(request.into_body()).is_ok())?;
            Ok(Response::default())
        });
        let mut client = site.http2();
        for (stream, code) in [(1, 0_u32), (3, 8)] {
            client.request(stream, "POST", "/", 0);
            client.send(DATA, 0, stream, b"half");
            sleep(MS).unwrap();
            client.send(RST_STREAM, 0, stream, &code.to_be_bytes());
            assert_eq!(outcomes.recv(), Ok(false), "after the code {code}");
        }
    });
}

#[test]
fn giving_up_many_requests_at_once_spares_the_others() {
    in_virtual_time(|| {
        let site = Site::new();
        let (mut client, mut burst) = (site.http2(), Http2(std::io::Cursor::new(Vec::new())));
        client.get(1, "/sleep/1");
        (3..123).step_by(2).for_each(|stream| burst.get(stream, "/sleep/1"));
        (3..123).step_by(2).for_each(|stream| burst.reset(stream));
        client.0.write_all(burst.0.get_ref()).unwrap();
        assert_eq!(client.body(), "rested");
    });
}

#[test]
fn requests_wait_while_the_client_leaves_a_connections_budget_unread() {
    in_virtual_time(|| {
        let journal = Journal::default();
        let theirs = journal.clone();
        let site = Site::of(move |_, _| {
            theirs.note("handled");
            Ok(Response::new(vec![0; 1 << 20].into()))
        });
        let mut client = site.http2();
        (1..100).step_by(2).for_each(|stream| client.get(stream, "/"));
        sleep(SECOND).unwrap();
        assert!(journal.events().len() <= 24, "{} handlers have run", journal.events().len());
        for stream in (1..100).step_by(2).chain([0]) {
            client.send(WINDOW_UPDATE, 0, stream, &(1_u32 << 30).to_be_bytes());
        }
        let ends =
            std::iter::repeat_with(|| client.next(DATA)).filter(|it| it.flags & END_STREAM != 0);
        assert_eq!(ends.take(50).count(), 50);
    });
}

#[test]
fn a_whole_response_that_stalls_is_reset_while_other_requests_come() {
    in_virtual_time(|| {
        let site = Site::new();
        let mut client = site.http2();
        client.get(1, "/large");
        client.get(3, "/sleep/100");
        assert_eq!(taking(60, || client.next(RST_STREAM)).stream, 1);
    });
}

#[test]
fn handlers_that_pass_the_budget_together_are_cut_back_if_the_client_takes_nothing() {
    in_virtual_time(|| {
        let site =
            Site::of(|_, _| Ok(sleep(SECOND).map(|()| Response::new(vec![0; 1 << 20].into()))?));
        let mut client = site.http2();
        (1..40).step_by(2).for_each(|stream| client.get(stream, "/"));
        let resets: Vec<_> =
            taking(11, || (0..14).map(|_| client.next(RST_STREAM).stream).collect());
        assert_eq!(resets.iter().min(), Some(&13));
    });
}

#[test]
fn a_request_that_finds_no_room_for_its_handler_is_refused_in_the_end() {
    in_virtual_time(|| {
        let site = Site::with(|server| server.max_streams(1));
        let mut client = site.http2();
        client.get(1, "/sleep/1000");
        site.wait_for("sleeping");
        client.reset(1);
        sleep(MS).unwrap();
        client.get(3, "/");
        assert_eq!(taking(60, || client.next(RST_STREAM)).stream, 3);
    });
}

#[test]
fn a_request_that_names_two_hosts_is_refused() {
    in_virtual_time(|| {
        let site = Site::new();
        let mut client = site.http2();
        client.request_with(1, "GET", "/", &[("host", "A")], END_STREAM);
        assert_eq!(client.body(), "hello");
        client.request_with(3, "GET", "/", &[("host", "b")], END_STREAM);
        assert_eq!(client.body(), "the request names no host, or more than one\n");
    });
}
