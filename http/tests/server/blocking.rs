//! Plain functions as axum's handlers, with this crate's bodies and limits.

use std::future::poll_fn;
use std::io::{self, Read, Write};
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use axum::extract::{Path, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Router, routing};
use http_body::Body as _;
use log::LevelFilter;
use withy::task;
use withy_harness::probes::{Journal, SECOND, assert_says, logs_with, on_drop};
use withy_harness::{alone, capture_logs, in_virtual_time, on_each_runtime, wait_until};
use withy_http::{Body, BodyLimit, Connection, Incoming, Result, StatusCode, blocking};

use crate::fixture::{Site, get, post, taking};

fn site(router: Router<Journal>) -> Site {
    let journal = Journal::default();
    let router = router.with_state(journal.clone());
    let mut site = Site::serving(|server| server.max_body_size(10).serve_tower(router));
    site.journal = journal;
    site
}

/// A timeout on withy's clock, which polls the handler before its own timer.
async fn two_seconds(request: Request, next: Next) -> Response {
    let (mut response, mut alarm) =
        (pin!(next.run(request)), pin!(withy::future::sleep(2 * SECOND)));
    poll_fn(|context| match response.as_mut().poll(context) {
        Poll::Pending => {
            alarm.as_mut().poll(context).map(|()| StatusCode::GATEWAY_TIMEOUT.into_response())
        }
        ready => ready,
    })
    .await
}

fn nap(State(journal): State<Journal>, Path(seconds): Path<u32>) -> Result<String> {
    let _ended = on_drop(journal.noting("ended"));
    withy::sleep(seconds * SECOND)?;
    Ok(task::current().unwrap().name().unwrap_or_default().to_owned())
}

fn count(mut body: Incoming) -> Result<String> {
    Ok(io::copy(&mut body, &mut io::sink())?.to_string())
}

#[test]
fn a_layers_timeout_ends_a_handler_that_blocks() {
    in_virtual_time(|| {
        let router = Router::new().route("/{seconds}", routing::get(blocking(nap)));
        let site = site(router.layer(middleware::from_fn(two_seconds)));
        let mut client = site.connect();
        assert_eq!(taking(2, || client.send(get("/9")).reply()).status, 504);
        taking(0, || site.wait_for("ended"));
        assert_eq!(taking(1, || client.send(get("/1")).reply()).said(), "200 GET /1");
        assert_eq!(client.send(get("/soon")).reply().status, 400);
    });
}

#[test]
fn with_nothing_to_hold_up_a_handler_runs_in_its_requests_task() {
    on_each_runtime(|| {
        let id = || format!("{:?}", task::current().unwrap().id());
        let note = move |State(journal): State<Journal>, request: Request, next: Next| {
            journal.note(id());
            next.run(request)
        };
        let journal = Journal::default();
        let router = Router::new().route("/", routing::get(blocking(id)));
        let site = site(router.layer(middleware::from_fn_with_state(journal.clone(), note)));
        let said = site.send(get("/")).reply().said();
        assert_eq!(said, format!("200 {}", journal.events()[0]));
    });
}

#[test]
fn a_task_of_tokios_can_read_a_body() {
    on_each_runtime(|| {
        let handler = async |State(journal): State<Journal>, request: Request| {
            let (mut body, mut size) = (request.into_body(), 0);
            let reading = tokio::spawn(poll_fn(move |context| {
                while let Some(frame) = std::task::ready!(pin!(&mut body).poll_frame(context)) {
                    size += frame?.data_ref().map_or(0, |data| data.len());
                    journal.note("read");
                }
                Poll::Ready(Ok::<_, axum::Error>(size))
            }));
            reading.await.unwrap().map_or_else(|error| error.to_string(), |size| size.to_string())
        };
        let too_large = "413 the request's body is larger than the limit of 10 bytes\n";
        for (rest, said) in [("2\r\nde", "200 5"), ("8\r\ndefghijk", too_large)] {
            let site = site(Router::new().route("/", routing::post(handler)));
            let mut client = site.send(post("/", "Transfer-Encoding: chunked") + "3\r\nabc\r\n");
            site.wait_for("read");
            assert_eq!(client.send(format!("{rest}\r\n0\r\n\r\n")).reply().said(), said);
        }
    });
}

#[test]
fn a_body_that_another_executor_keeps_holds_up_no_exit() {
    on_each_runtime(|| {
        let keep = |request: Request| {
            let body = Box::leak(Box::new(request.into_body()));
            withy::unblock(|| _ = pin!(body).poll_frame(&mut Context::from_waker(Waker::noop())));
        };
        let router = Router::new().route("/", routing::post(blocking(keep)));
        let site = Site::serving(|server| server.drain_timeout(Duration::ZERO).serve_tower(router));
        let request = post("/", "Transfer-Encoding: chunked") + &"1\r\na\r\n".repeat(3);
        assert_eq!(site.send(request).reply().status, 200);
    });
}

#[test]
fn a_body_that_came_with_its_head_is_ready_for_any_executor() {
    on_each_runtime(|| {
        let poll = |request: Request| {
            let polled =
                pin!(request.into_body()).poll_frame(&mut Context::from_waker(Waker::noop()));
            polled.is_ready().to_string()
        };
        let site = site(Router::new().route("/", routing::post(blocking(poll))));
        assert_eq!(site.send(post("/", "Content-Length: 2") + "ab").reply().said(), "200 true");
    });
}

#[test]
fn a_route_sets_its_own_limit_and_no_others() {
    on_each_runtime(|| {
        let counting = || routing::post(blocking(count));
        let text = routing::post(blocking(|text: String| text.len().to_string()));
        let router = Router::new()
            .route(
                "/more",
                counting().route_layer(BodyLimit::max(20)).route_layer(BodyLimit::max(1)),
            )
            .route("/text", text.layer(BodyLimit::max(3 << 20)))
            .route("/less", counting().layer(BodyLimit::max(5)))
            .route("/usual", counting());
        let site = site(router);
        for (path, most) in [("/more", 20), ("/less", 5), ("/usual", 10)] {
            for size in [most, most + 1] {
                let data = "x".repeat(size);
                let whole = post(path, &format!("Content-Length: {size}")) + &data;
                let chunks = format!("{size:x}\r\n{data}\r\n0\r\n\r\n");
                for request in [whole, post(path, "Transfer-Encoding: chunked") + &chunks] {
                    let said = site.send(request).reply().said();
                    let expected = format!(
                        "413 the request's body is larger than the limit of {most} bytes\n"
                    );
                    assert_eq!(said, if size == most { format!("200 {size}") } else { expected });
                }
            }
        }
        let asking = post("/more", "Content-Length: 21\r\nExpect: 100-continue");
        assert_eq!(site.send(asking).reply().status, 413);
        // That is above the limit that axum's extractors have by default.
        let large = post("/text", "Content-Length: 3000000") + &"x".repeat(3_000_000);
        assert_eq!(site.send(large).reply().said(), "200 3000000");
    });
}

#[test]
fn layers_see_the_status_of_a_body_that_is_too_large() {
    on_each_runtime(|| {
        let note = async |State(journal): State<Journal>, response: Response| {
            journal.note(response.status().as_u16());
            response
        };
        let journal = Journal::default();
        let router = Router::new().route("/", routing::post(blocking(|_: String| ())));
        let site = site(router.layer(middleware::map_response_with_state(journal.clone(), note)));
        assert_eq!(site.send(post("/", "Content-Length: 11")).reply().status, 413);
        assert_eq!(journal.events(), ["413"]);
    });
}

#[test]
fn a_writer_that_waits_inside_gone_ends_when_its_client_leaves() {
    on_each_runtime(|| {
        let events = |State(journal): State<Journal>, connection: Connection| {
            Body::from_writer(move |_| {
                journal.note("waiting");
                let _ended = on_drop(journal.noting("ended"));
                Ok(connection.gone().run(|| withy::sleep(Duration::MAX))?)
            })
        };
        let site = site(Router::new().route("/", routing::get(blocking(events))));
        let client = site.send(get("/"));
        site.wait_for("waiting");
        drop(client);
        site.wait_for("ended");
    });
}

#[test]
fn a_body_that_a_layer_makes_larger_is_held_to_the_limit() {
    on_each_runtime(|| {
        let inflate =
            |request: Request| async { request.map(|_| axum::body::Body::from("x".repeat(11))) };
        let router = Router::new().route("/", routing::post(blocking(count)));
        let site = site(router.layer(middleware::map_request(inflate)));
        assert_eq!(site.send(post("/", "Content-Length: 1") + "x").reply().status, 413);
    });
}

#[test]
fn an_upload_keeps_the_servers_timeout_and_the_kind_of_its_error() {
    in_virtual_time(|| {
        let read = |State(journal): State<Journal>, mut body: Incoming| {
            journal.note(format!("{:?}", body.read_to_end(&mut Vec::new()).unwrap_err().kind()));
        };
        let site = site(Router::new().route("/", routing::post(blocking(read))));
        assert_eq!(taking(60, || site.send(post("/", "Content-Length: 5")).reply()).status, 408);
        assert_eq!(site.journal.events(), ["TimedOut"]);
    });
}

#[test]
fn a_writer_streams_as_it_waits_and_its_failure_breaks_the_response_off() {
    in_virtual_time(|| {
        let slow = || {
            Body::from_writer(|out| {
                write!(out, "o{}", "ne".to_owned())?;
                withy::sleep(SECOND)?;
                out.write_all(b"two")?;
                withy::sleep(SECOND)?;
                Err("out of ink".into())
            })
        };
        let site = site(Router::new().route("/", routing::get(blocking(slow))));
        let mut client = site.send(get("/"));
        assert_eq!(client.head().status, 200);
        assert_eq!(taking(0, || client.chunk()).unwrap(), b"one");
        assert_eq!(taking(1, || client.chunk()).unwrap(), b"two");
        assert_eq!(client.chunk(), None);
    });
}

#[test]
fn a_reader_arrives_whole_and_a_writer_stops_when_its_client_leaves() {
    on_each_runtime(|| {
        let data = || (0..300_000_u32).map(|it| (it % 251) as u8).collect::<Vec<_>>();
        let endless = |State(journal): State<Journal>| {
            Body::from_writer(move |out| {
                let _stopped = on_drop(journal.noting("stopped"));
                Ok(io::copy(&mut io::repeat(0), out).map(drop)?)
            })
        };
        let router = Router::new()
            .route(
                "/data",
                routing::get(blocking(move || Body::from_reader(io::Cursor::new(data())))),
            )
            .route("/endless", routing::get(blocking(endless)));
        let site = site(router);
        assert!(site.send(get("/data")).reply().body == data());
        assert_eq!(site.send(get("/endless")).head().status, 200);
        site.wait_for("stopped");
    });
}

#[test]
fn a_body_tells_its_length_if_it_is_bytes() {
    let (bytes, streamed) = (Body::from("four"), Body::from_reader(io::empty()));
    assert_eq!((bytes.content_length(), bytes.size_hint().exact()), (Some(4), Some(4)));
    assert_eq!((streamed.content_length(), streamed.size_hint().exact()), (None, None));
}

#[test]
fn a_handler_takes_over_its_connection_or_learns_that_the_client_has_left() {
    on_each_runtime(|| {
        let greet =
            || (StatusCode::SWITCHING_PROTOCOLS, Body::upgrade(|mut it| Ok(it.write_all(b"hi")?)));
        let watch = |State(journal): State<Journal>, connection: Connection| {
            journal.note("watching");
            connection.gone().cancelled().unwrap();
            journal.note("gone");
        };
        let router = Router::new().route("/greet", routing::get(blocking(greet)));
        let site = site(router.route("/watch", routing::get(blocking(watch))));
        let mut client = site.send("GET /greet HTTP/1.1\r\nHost: a\r\nUpgrade: x\r\n\r\n");
        assert_eq!(client.head().status, 101);
        assert_eq!(io::read_to_string(client.0).unwrap(), "hi");

        let client = site.send(get("/watch"));
        site.wait_for("watching");
        drop(client);
        site.wait_for("gone");
    });
}

#[test]
fn an_error_or_a_panic_is_a_500_and_a_line_of_the_log() {
    alone(|| {
        capture_logs(LevelFilter::Warn);
        in_virtual_time(|| {
            let fail = || -> Result<()> { Err("no\nluck".into()) };
            let panic = || -> &'static str { panic!("oh no") };
            let router = Router::new().route("/fail", routing::get(blocking(fail)));
            let router = router.route("/panic", routing::get(blocking(panic)));
            for router in [router.clone(), router.layer(middleware::from_fn(two_seconds))] {
                let site = site(router);
                let mut client = site.connect();
                for path in ["/fail", "/panic"] {
                    assert_eq!(
                        client.send(get(path)).reply().said(),
                        "500 internal server error\n"
                    );
                }
            }
        });
        // A warning of a stall would name the request too.
        for (path, cause) in [("GET /fail", "failed: no\\nluck"), ("GET /panic", "panicked: oh no")]
        {
            wait_until("both are logged", || logs_with(cause).len() == 2);
            logs_with(cause).iter().for_each(|line| assert_says(line, &[path, cause]));
        }
    });
}
