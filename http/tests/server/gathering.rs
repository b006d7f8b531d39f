//! Output that is gathered: it goes out together, and never waits for a handler.

use std::io::Read;

use withy_harness::probes::SECOND;
use withy_harness::{in_virtual_time, on_each_runtime, on_threads, skip_if};
use withy_http::{Body, Response};

use crate::fixture::{Site, get, taking};
use crate::frames::DATA;

#[test]
#[cfg(target_os = "linux")] // It counts on how Linux delivers over a Unix socket.
fn responses_to_pipelined_requests_go_out_together() {
    skip_if!(on_threads(), "the flusher may run beside the connection");
    withy_harness::on_workers(1, || {
        let (count, waiting) = withy::channel::unbounded();
        let (lend, lent) = withy::channel::bounded::<std::os::fd::OwnedFd>(1);
        let client = std::sync::OnceLock::new();
        let site = Site::of(move |_, _| {
            count.send(rustix::io::ioctl_fionread(
                client.get_or_init(|| lent.try_recv().unwrap()),
            )?)?;
            Ok(Response::default())
        });
        let mut client = site.connect();
        lend.send(std::os::fd::AsFd::as_fd(client.0.get_ref()).try_clone_to_owned().unwrap())
            .unwrap();
        client.send(get("/").repeat(16));
        (0..16).for_each(|_| assert_eq!(client.reply().status, 200));
        let seen_by_handlers: Vec<_> = std::iter::from_fn(|| waiting.try_recv().ok()).collect();
        assert_eq!(seen_by_handlers, [0; 16]);
    });
}

#[test]
fn a_response_does_not_wait_for_the_handler_of_the_request_behind_it() {
    on_each_runtime(|| {
        let site = Site::new();
        let mut client = site.send(get("/") + &get("/") + &get("/hang"));
        assert_eq!([client.reply().said(), client.reply().said()], ["200 hello"; 2]);
    });
}

#[test]
fn a_writers_small_writes_make_one_chunk_or_frame() {
    skip_if!(on_threads(), "the flusher may run beside the writer");
    in_virtual_time(|| {
        let site = Site::of(|_, _| {
            Ok(Response::new(Body::from_writer(|out| {
                (0..10).try_for_each(|digit| write!(out, "{digit}"))?;
                Ok(withy::sleep(SECOND)?)
            })))
        });
        let (mut client, mut multiplexed) = (site.send(get("/")), site.http2());
        multiplexed.get(1, "/");
        taking(0, || {
            client.head();
            assert_eq!(client.chunk().unwrap(), b"0123456789");
            assert_eq!(multiplexed.next(DATA).payload, b"0123456789");
        });
    });
}

#[test]
fn a_write_that_a_timeout_cuts_short_leaves_the_body_in_order() {
    in_virtual_time(|| {
        let body = || (0..3_000_000_u32).map(|index| (index % 251) as u8).collect::<Vec<_>>();
        let site = Site::of(move |_, _| {
            Ok(Response::new(Body::from_writer(move |out| {
                let (body, mut sent, mut timeouts) = (body(), 0, 0);
                while sent < body.len() {
                    match withy::with_timeout(SECOND, || out.write(&body[sent..])) {
                        Ok(count) => sent += count,
                        Err(_) => timeouts += 1,
                    }
                }
                if timeouts == 0 { Err("no write has timed out".into()) } else { Ok(()) }
            })))
        });
        let mut client = site.send(get("/"));
        withy::sleep(5 * SECOND).unwrap();
        assert!(client.reply().body == body());
    });
}

#[test]
fn a_body_may_be_read_by_another_task_after_the_response() {
    in_virtual_time(|| {
        let (done, bodies) = withy::channel::unbounded();
        let site = Site::of(move |request, _| {
            let done = done.clone();
            withy::spawn(move || {
                let mut text = String::new();
                request.into_body().read_to_string(&mut text).unwrap();
                done.send(text).unwrap();
            });
            Ok(Response::builder().status(202).body(Body::empty())?)
        });
        let mut client = site.send(crate::fixture::post("/", "Content-Length: 3"));
        assert_eq!(client.reply().status, 202);
        for byte in ["a", "b", "c"] {
            withy::sleep(50 * SECOND).unwrap();
            client.send(byte);
        }
        assert_eq!(bodies.recv().unwrap(), "abc");
        assert_eq!(client.send(get("/")).reply().status, 202);
    });
}
