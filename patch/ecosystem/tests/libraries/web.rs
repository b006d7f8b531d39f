//! `tiny_http`, `reqwest::blocking` and tokio's `block_on`.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use tiny_http::{Response, Server};
use tokio::io::AsyncReadExt;

use crate::stage::*;

/// Has a crowd ask a `tiny_http` server, which answers only once it has every request.
fn ask_tiny_http(get: impl Fn(&str) -> String + Sync) {
    let server = Server::http("127.0.0.1:0").unwrap();
    let address = server.server_addr().to_string();
    std::thread::scope(|scope| {
        // One at a time: tiny_http can strand a connection that comes right behind another.
        let ask = |_| {
            scope.spawn(|| assert!(get(&address).ends_with("you asked for /page")));
            server.recv().unwrap()
        };
        let requests: Vec<_> = (0..CROWD).map(ask).collect();
        assert_few_kernel_threads();
        for request in requests {
            let text = format!("you asked for {}", request.url());
            request.respond(Response::from_string(text)).unwrap();
        }
    });
}

#[test]
fn tiny_http_serves_a_crowd() {
    adopting_alone(|| {
        ask_tiny_http(|address| {
            let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
            stream
                .write_all(b"GET /page HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")
                .unwrap();
            stream.read_to_string(&mut reply).unwrap();
            reply
        });
    });
}

#[test]
fn a_crowd_shares_a_blocking_reqwest_client() {
    adopting_alone(|| {
        let client = reqwest::blocking::Client::builder().no_proxy().timeout(None).build().unwrap();
        let get = |address: &str| client.get(format!("http://{address}/page")).send()?.text();
        ask_tiny_http(|address| get(address).unwrap());
    });
}

#[test]
fn a_crowd_waits_each_in_a_tokio_runtime_of_its_own() {
    adopting_alone(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let gate = Arc::new(std::sync::OnceLock::new());
        let opened = gate.clone();
        std::thread::spawn(move || {
            let streams: Vec<_> = listener.incoming().take(CROWD).flatten().collect();
            opened.wait();
            streams.iter().for_each(|mut stream| stream.write_all(&[7]).unwrap());
        });
        let ask = || {
            let stream = TcpStream::connect(address).unwrap();
            stream.set_nonblocking(true).unwrap();
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let read = async { tokio::net::TcpStream::from_std(stream)?.read_u8().await };
            assert_eq!(runtime.block_on(read).unwrap(), 7);
        };
        crowd_waits(ask, || gate.set(()).unwrap());
    });
}

#[test]
fn tokios_own_workers_can_be_virtual() {
    adopting_alone(|| {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(CROWD / 2).enable_all().build().unwrap();
        let task = runtime.spawn(async {
            tokio::time::sleep(Duration::from_millis(1)).await;
            tokio::task::spawn_blocking(is_task).await.unwrap() && is_task()
        });
        assert!(runtime.block_on(task).unwrap());
        assert_few_kernel_threads();
    });
}
