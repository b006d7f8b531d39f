//! An axum `Router` as the service.

use std::convert::Infallible;
use std::net::Shutdown;
use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::{Body, Bytes};
use axum::extract::{Extension, Path};
use axum::{Router, routing};
use http_body::Frame;
use withy_harness::probes::{Journal, SECOND, on_drop};
use withy_harness::{in_virtual_time, on_each_runtime};
use withy_http::Connection;
use withy_http::http::HeaderMap;

use crate::fixture::{Site, get, post, taking};
use crate::frames::{DATA, END_STREAM, HEADERS};

fn site() -> Site {
    let journal = Journal::default();
    let theirs = journal.clone();
    let hang = || async move {
        let _dropped = on_drop(theirs.noting("dropped"));
        theirs.note("hanging");
        std::future::pending::<()>().await;
    };
    let nap =
        |Path(seconds): Path<u32>| async move { format!("{:?}", withy::sleep(seconds * SECOND)) };
    let peer =
        |Extension(it): Extension<Connection>| async move { format!("{:?}", it.peer_addr()) };
    let router = Router::new()
        .route("/sleep/{seconds}", routing::get(nap))
        .route("/peer", routing::get(peer))
        .route("/hang", routing::get(hang))
        .route("/echo", routing::post(|body: Body| async { body }))
        .route("/shout", routing::post(|text: String| async move { text.to_uppercase() }))
        .route("/trailers", routing::get(|| async { Body::new(WithTrailers::new()) }));
    let mut site = Site::serving(|server| server.max_body_size(10).serve_tower(router));
    site.journal = journal;
    site
}

struct WithTrailers(std::array::IntoIter<Frame<Bytes>, 2>);

impl WithTrailers {
    fn new() -> Self {
        let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
        Self([Frame::data("hello".into()), Frame::trailers(trailers)].into_iter())
    }
}

impl http_body::Body for WithTrailers {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.0.next().map(Ok))
    }
}

#[test]
fn routes_and_extractors_work() {
    on_each_runtime(|| {
        let site = site();
        let mut client = site.connect();
        assert_eq!(
            client.send(post("/shout", "Content-Length: 2") + "hi").reply().said(),
            "200 HI"
        );
        let peer = cfg!(windows).then(|| client.0.get_ref().local_addr().unwrap());
        assert_eq!(client.send(get("/peer")).reply().said(), format!("200 {peer:?}"));
        assert_eq!(client.send(get("/nowhere")).reply().status, 404);
        let head = client.send(get("/peer").replace("GET", "HEAD")).head();
        assert_eq!(head.header("content-length"), Some(&*format!("{peer:?}").len().to_string()));
    });
}

#[test]
fn its_handlers_may_block_and_wait_side_by_side() {
    in_virtual_time(|| {
        let site = site();
        let mut client = site.http2();
        [1, 3, 5].into_iter().for_each(|stream| client.get(stream, "/sleep/2"));
        taking(2, || (0..3).for_each(|_| assert_eq!(client.next(DATA).payload, b"Ok(())")));
    });
}

#[test]
fn its_bodies_stream_and_keep_the_servers_limits() {
    in_virtual_time(|| {
        let site = site();
        let chunked = |path| site.send(post(path, "Transfer-Encoding: chunked") + "2\r\nhi\r\n");
        let mut client = chunked("/echo");
        assert_eq!((client.head().status, client.chunk().unwrap()), (200, b"hi".to_vec()));
        assert_eq!(client.send("0\r\n\r\n").chunk().unwrap(), b"");
        assert_eq!(chunked("/shout").send("9\r\n123456789\r\n").reply().status, 413);
        assert_eq!(taking(60, || chunked("/shout").reply()).status, 408);
    });
}

#[test]
fn its_trailers_are_sent() {
    on_each_runtime(|| {
        let site = site();
        let mut client = site.http2();
        client.get(1, "/trailers");
        assert_eq!(client.next(DATA).payload, b"hello");
        assert_eq!(client.next(HEADERS).flags & END_STREAM, END_STREAM);
    });
}

#[test]
fn a_future_that_stays_pending_is_dropped_only_if_its_client_has_left() {
    in_virtual_time(|| {
        let site = site();
        let client = site.send(get("/hang"));
        withy::sleep(130 * SECOND).unwrap();
        assert_eq!(site.journal.events(), ["hanging"]);
        // Virtual time would not wait for a close that another test's child puts off.
        client.0.get_ref().shutdown(Shutdown::Both).unwrap();
        drop(client);
        withy::sleep(60 * SECOND).unwrap();
        assert_eq!(site.journal.events(), ["hanging", "dropped"]);
    });
}
