//! Clients that leave, or only stop sending.

use std::net::Shutdown;

use withy_harness::probes::metrics;
use withy_harness::{
    alone, in_virtual_time, on_each_runtime, on_workers, open_descriptors, seeds, wait_until,
};

use crate::client::Client;
use crate::fixture::{Site, get, post};
use crate::frames::{DATA, HEADERS, PREFACE};

#[test]
fn a_client_that_closes_cancels_its_handler() {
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
fn a_client_that_closes_cancels_a_writer_whether_it_writes_or_waits() {
    on_each_runtime(|| {
        for (path, event) in [("/endless", "stopped writing"), ("/hang-in-body", "cancelled")] {
            let site = Site::new();
            site.send(get(path)).head();
            site.wait_for(event);
        }
    });
}

#[test]
fn a_reset_cancels_only_its_own_stream_and_a_close_cancels_the_rest() {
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
fn a_client_that_only_shuts_down_its_sending_side_gets_responses_that_need_no_wait() {
    on_each_runtime(|| {
        let site = Site::new();
        let mut client = site.send(get("/") + &get("/large"));
        client.0.get_ref().shutdown(Shutdown::Write).unwrap();
        assert_eq!(client.reply().said(), "200 hello");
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
