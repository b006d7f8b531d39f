//! Clients that leave, or only stop sending.

use std::net::Shutdown;

use withy_harness::probes::{SECOND, metrics};
use withy_harness::{
    alone, in_virtual_time, on_each_runtime, on_workers, open_descriptors, seeds, wait_until,
};
use withy_http::Response;

use crate::client::Client;
use crate::fixture::{Site, get, post, taking};
use crate::frames::{DATA, HEADERS, PREFACE};

#[test]
fn a_client_that_leaves_does_not_cancel_its_handler() {
    in_virtual_time(|| {
        let site = Site::new();
        let (client, mut resets, mut closes) =
            (site.send(get("/sleep/3")), site.http2(), site.http2());
        resets.get(1, "/sleep/3");
        closes.get(1, "/sleep/3");
        withy::sleep(SECOND).unwrap();
        resets.reset(1);
        drop((client, closes));
        withy::sleep(3 * SECOND).unwrap();
        assert_eq!(site.journal.events(), [["sleeping"; 3], ["rested"; 3]].concat());
    });
}

#[test]
fn a_kept_connection_hears_of_the_close_after_it_was_idle_and_does_not_keep_the_socket() {
    in_virtual_time(|| {
        let (keep, kept) = withy::channel::unbounded();
        let site = Site::of(move |_, connection| {
            keep.send((connection.clone(), connection.gone().clone()))?;
            Ok(Response::default())
        });
        let mut client = site.send(get("/"));
        let (connection, gone) = kept.recv().unwrap();
        for _ in 0..2 {
            client.reply();
            withy::sleep(5 * SECOND).unwrap();
            assert!(!gone.is_cancelled());
            client.send(get("/"));
        }
        client.reply();
        taking(60, || client.assert_closed());
        assert!(gone.is_cancelled() && connection.gone().is_cancelled());
    });
}

#[test]
#[cfg(target_os = "linux")] // Other systems do not tell of an end behind unread input.
fn a_close_is_seen_behind_input_that_nobody_has_read() {
    in_virtual_time(|| {
        let site = Site::new();
        let mut client = site.send(get("/hang"));
        site.wait_for("hanging");
        client.send(get("/"));
        withy::sleep(5 * SECOND).unwrap();
        assert_eq!(site.journal.events(), ["hanging"]);
        drop(client);
        site.wait_for("cancelled");
    });
}

#[test]
fn a_client_that_closes_is_gone() {
    on_each_runtime(|| {
        for request in [get("/hang"), post("/hang", "Content-Length: 2") + "hi"] {
            let site = Site::new();
            let client = site.send(request);
            site.wait_for("hanging");
            drop(client);
            site.wait_for("cancelled");
        }
    });
}

#[test]
fn a_client_that_closes_fails_a_write_and_ends_a_writers_wait_inside_gone() {
    on_each_runtime(|| {
        for (path, event) in [("/endless", "stopped writing"), ("/hang-in-body", "cancelled")] {
            let site = Site::new();
            site.send(get(path)).head();
            site.wait_for(event);
        }
    });
}

#[test]
fn a_reset_ends_only_its_own_stream_and_a_close_ends_the_rest() {
    on_each_runtime(|| {
        let site = Site::new();
        let mut client = site.http2();
        client.get(1, "/hang");
        client.get(3, "/endless");
        site.wait_for("hanging");
        client.next(DATA);
        client.reset(1);
        site.wait_for("cancelled");
        client.get(5, "/");
        assert_eq!(client.next(HEADERS).stream, 5);
        assert_eq!(site.journal.events(), ["hanging", "cancelled"]);
        drop(client);
        site.wait_for("stopped writing");
    });
}

#[test]
fn a_client_that_only_shuts_down_its_sending_side_gets_its_responses() {
    in_virtual_time(|| {
        let site = Site::new();
        let mut client = site.send(get("/sleep/100") + &get("/large"));
        client.0.get_ref().shutdown(Shutdown::Write).unwrap();
        assert_eq!(client.reply().said(), "200 rested");
        assert_eq!(client.reply().body.len(), 4 << 20);
        client.assert_closed();
    });
}

#[test]
fn a_client_that_shuts_down_its_sending_side_after_a_body_gets_all_of_the_echo() {
    in_virtual_time(|| {
        let (site, body) = (Site::new(), "x".repeat(1 << 20));
        let socket = site.socket();
        withy::scope(|scope| {
            scope.spawn(|| {
                Client::new(&socket).send(post("/echo", "Content-Length: 1048576")).send(&body);
                socket.shutdown(Shutdown::Write).unwrap();
            });
            assert!(Client::new(&socket).reply().body == body.as_bytes());
        });
    });
}

#[test]
fn clients_that_vanish_at_any_point_leave_no_task_or_descriptor_behind() {
    alone(|| {
        on_workers(2, || {
            let site = Site::new();
            let mut first = site.send(get("/"));
            first.reply();
            let descriptors = open_descriptors();
            for seed in seeds(200) {
                let mut random = fastrand::Rng::with_seed(seed);
                let scripts = [
                    get("/") + &get("/large"),
                    get("/endless"),
                    get("/hang"),
                    get("/hang-in-body"),
                    post("/echo", "Transfer-Encoding: chunked") + "2\r\nhi\r\n",
                    post("/count", "Content-Length: 9") + "half",
                    String::from_utf8(PREFACE.to_vec()).unwrap(),
                ];
                let script = random.choice(scripts).unwrap();
                let length =
                    if random.bool() { script.len() } else { random.usize(..script.len()) };
                let _client = site.send(&script[..length]);
                (0..random.u8(..4)).for_each(|_| withy::yield_now());
            }
            // Connections are accepted in order, so all of those have been by now.
            site.send(get("/")).reply();
            drop(first);
            wait_until("every connection has closed", || open_descriptors() < descriptors - 1);
            // The root, and the server with an accepting task on each worker.
            wait_until("every task has ended", || metrics().tasks_alive <= 4);
        });
    });
}
