//! axum's multipart uploads, server-sent events and websockets.

use std::convert::Infallible;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use axum::Router;
use axum::extract::{Multipart, Request, WebSocketUpgrade};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::routing::{get, post};
use futures_util::{StreamExt, stream};
use tower_http::{compression::CompressionLayer, trace::TraceLayer};
use tungstenite::handshake::server::create_response_with_body;
use tungstenite::{Message, WebSocket, protocol::Role};
use withy::block_on;
use withy::http::{Body, BodyLimit, Result, blocking};
use withy_harness::probes::{Journal, on_drop};
use withy_harness::{alone, wait_until};

use crate::site::{Site, on_each_kind};

fn peak_megabytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() >> 10
}

fn measure(mut form: Multipart) -> Result<String> {
    let (mut field, mut size) = (block_on(form.next_field())??.ok_or("no field")?, 0);
    while let Some(chunk) = block_on(field.chunk())?? {
        size += chunk.len();
    }
    Ok(format!("{size}\n"))
}

/// Gives the last line of the response.
fn upload(site: &Site, megabytes: usize) -> String {
    let (start, end) = ("--b\r\nContent-Disposition: form-data; name=f\r\n\r\n", "\r\n--b--\r\n");
    let length = start.len() + (megabytes << 20) + end.len();
    let mut client = TcpStream::connect(site.address).unwrap();
    let kind = "Content-Type: multipart/form-data; boundary=b";
    write!(client, "POST / HTTP/1.0\r\n{kind}\r\nContent-Length: {length}\r\n\r\n{start}").unwrap();
    let megabyte = vec![b'x'; 1 << 20];
    (0..megabytes).for_each(|_| client.write_all(&megabyte).unwrap());
    client.write_all(end.as_bytes()).unwrap();
    BufReader::new(client).lines().last().unwrap().unwrap()
}

#[test]
fn a_multipart_upload_of_200_megabytes_takes_little_memory() {
    alone(|| {
        on_each_kind(|| {
            let site = Site::new(
                Router::new().route("/", post(blocking(measure)).layer(BodyLimit::max(201 << 20))),
            );
            assert_eq!(upload(&site, 1), (1 << 20).to_string());
            let before = peak_megabytes();
            assert_eq!(upload(&site, 200), (200 << 20).to_string());
            // The kernel's peak is approximate, and may fall a little.
            let more = peak_megabytes().saturating_sub(before);
            assert!(more < 10, "{more} MB");
        });
    });
}

#[test]
fn events_are_kept_alive_and_dropped_when_their_client_leaves() {
    on_each_kind(|| {
        let journal = Journal::default();
        let theirs = journal.clone();
        let events = move || {
            let dropped = on_drop(theirs.noting("dropped"));
            let events = stream::iter(["news"]).chain(stream::pending()).map(move |text| {
                let _ = &dropped;
                Ok::<_, Infallible>(Event::default().data(text))
            });
            Sse::new(events)
                .keep_alive(KeepAlive::new().interval(Duration::from_millis(5)).text("still"))
        };
        let site = Site::new(Router::new().route("/", get(blocking(events))));
        let text = site.agent.get(site.url("/")).call().unwrap().into_body().into_reader();
        let lines: Vec<_> = BufReader::new(text).lines().take(3).map(Result::unwrap).collect();
        assert_eq!(lines, ["data: news", "", ": still"]);
        wait_until("the stream is dropped", || journal.events() == ["dropped"]);
    });
}

#[test]
fn axums_websockets_and_tungstenites_work_behind_layers() {
    let axums = |upgrade: WebSocketUpgrade| async {
        upgrade.on_upgrade(|mut socket| async move {
            while let Some(Ok(message)) = socket.recv().await {
                let _ = socket.send(message).await;
            }
        })
    };
    let plain = |request: Request| -> Result<_> {
        let echo = |stream| {
            let mut socket = WebSocket::from_raw_socket(stream, Role::Server, None);
            while let Ok(message) = socket.read() {
                let _ = socket.send(message);
            }
            Ok(())
        };
        Ok(create_response_with_body(&request, || Body::upgrade(echo))?)
    };
    on_each_kind(move || {
        let router = Router::new().route("/axum", get(axums)).route("/plain", get(blocking(plain)));
        let site =
            Site::new(router.layer(CompressionLayer::new()).layer(TraceLayer::new_for_http()));
        for path in ["/axum", "/plain"] {
            let request = tungstenite::ClientRequestBuilder::new(
                format!("ws://localhost{path}").parse().unwrap(),
            );
            let request = request.with_header("accept-encoding", "gzip");
            let mut socket =
                tungstenite::client(request, TcpStream::connect(site.address).unwrap()).unwrap().0;
            for message in [Message::text("hello"), Message::binary(vec![7; 300_000])] {
                socket.send(message.clone()).unwrap();
                assert!(socket.read().unwrap() == message, "{path}");
            }
            socket.close(None).unwrap();
            assert_eq!(socket.read().unwrap(), Message::Close(None), "{path}");
            assert!(matches!(socket.read(), Err(tungstenite::Error::ConnectionClosed)), "{path}");
        }
        assert!(site.get("/axum").starts_with("400 "));
    });
}
