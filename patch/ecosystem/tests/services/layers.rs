//! tower-http.

use std::future::poll_fn;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::pin::pin;
use std::sync::mpsc;
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::{Router, extract::Request, response::Response, routing::get};
use tower_http::compression::CompressionLayer;
use tower_http::request_id::{MakeRequestUuid, PropagateRequestIdLayer, SetRequestIdLayer};
use tower_http::services::ServeDir;
use tower_http::timeout::TimeoutLayer;
use tower_http::trace::TraceLayer;
use withy::http::{Body, blocking};
use withy_harness::alone;

use crate::site::{Site, on_each_kind, said};

#[test]
fn a_folder_is_served_with_ranges() {
    on_each_kind(|| {
        let site = Site::new(Router::new().nest_service("/files", ServeDir::new("../../docs")));
        let text = std::fs::read_to_string("../../docs/http.md").unwrap();
        assert_eq!(site.get("/files/http.md"), format!("200 {text}"));
        let part = site.agent.get(site.url("/files/http.md")).header("range", "bytes=2-5").call();
        assert_eq!(said(part), format!("206 {}", &text[2..6]));
        assert_eq!(site.get("/files/missing"), "404 ");
    });
}

#[test]
fn a_writer_is_compressed_and_what_it_has_written_arrives_while_it_waits() {
    on_each_kind(|| {
        let go_on = withy::CancelToken::new();
        let may_go_on = go_on.clone();
        let report = || {
            Body::from_writer(move |out| {
                out.write_all(b"first\n")?;
                may_go_on.cancelled()?;
                Ok(out.write_all(&[b'x'; 500_000])?)
            })
        };
        let site = Site::new(
            Router::new().route("/", get(blocking(report))).layer(CompressionLayer::new()),
        );
        let mut text = site.agent.get(site.url("/")).call().unwrap().into_body().into_reader();
        let mut first = [0; 6];
        text.read_exact(&mut first).unwrap();
        go_on.cancel();
        assert_eq!((&first, std::io::read_to_string(text).unwrap().len()), (b"first\n", 500_000));

        let mut raw = TcpStream::connect(site.address).unwrap();
        raw.write_all(b"GET / HTTP/1.0\r\nAccept-Encoding: gzip\r\n\r\n").unwrap();
        let lines: Vec<_> = BufReader::new(raw).split(b'\n').map(Result::unwrap).collect();
        assert!(
            lines.contains(&b"content-encoding: gzip\r".to_vec()) && lines.concat().len() < 50_000
        );
    });
}

fn stuck() -> String {
    let (_silent, messages) = mpsc::channel();
    messages.recv().unwrap()
}

#[test]
fn a_timeout_that_passes_before_the_handler_starts_is_not_lost() {
    async fn late_timeout(request: Request, next: Next) -> Result<Response, StatusCode> {
        let mut limited = pin!(tokio::time::timeout(Duration::from_millis(5), next.run(request)));
        let slowly = poll_fn(|context| {
            let polled = limited.as_mut().poll(context);
            std::thread::sleep(Duration::from_millis(50));
            polled
        });
        slowly.await.map_err(|_| StatusCode::GATEWAY_TIMEOUT)
    }
    on_each_kind(|| {
        let router = Router::new().route("/", get(blocking(stuck))).layer(from_fn(late_timeout));
        assert_eq!(Site::new(router).get("/"), "504 ");
    });
}

#[test]
fn a_timeout_answers_for_a_handler_that_nothing_can_interrupt() {
    on_each_kind(|| {
        let timeout =
            TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, Duration::from_millis(20));
        let router = Router::new().route("/blocking", get(blocking(stuck)));
        let site =
            Site::new(router.route("/async", get(std::future::pending::<()>)).layer(timeout));
        assert_eq!([site.get("/blocking"), site.get("/async")], ["504 ", "504 "]);
    });
}

#[test]
fn a_handler_has_its_requests_id_and_span_with_or_without_a_timeout() {
    alone(|| {
        tracing::subscriber::set_global_default(tracing_subscriber::registry()).unwrap();
        on_each_kind(|| {
            let tell = |headers: HeaderMap| {
                withy::sleep(Duration::from_millis(1)).unwrap();
                let span = tracing::Span::current().metadata().map_or("none", |it| it.name());
                format!("{span} {}", headers["x-request-id"].to_str().unwrap())
            };
            let timeout = TimeoutLayer::with_status_code(
                StatusCode::GATEWAY_TIMEOUT,
                Duration::from_secs(600),
            );
            let router = Router::new()
                .route("/", get(blocking(tell)))
                .route("/timed", get(blocking(tell)).layer(timeout))
                .layer(TraceLayer::new_for_http())
                .layer(PropagateRequestIdLayer::x_request_id())
                .layer(SetRequestIdLayer::x_request_id(MakeRequestUuid));
            let site = Site::new(router);
            for path in ["/", "/timed"] {
                let response = site.agent.get(site.url(path)).call().unwrap();
                let id = response.headers()["x-request-id"].to_str().unwrap().to_owned();
                assert_eq!(said(Ok(response)), format!("200 request {id}"));
            }
        });
    });
}
