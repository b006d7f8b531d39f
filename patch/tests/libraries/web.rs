//! `ureq` and `tungstenite`. Each server is a task on its clients' worker, and answers nobody until
//! all of them have asked.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::Duration;

use tungstenite::Message;
use withy_harness::on_workers;

use crate::spawn_patched;

const CLIENTS: usize = 50;

/// Runs `serve` beside the clients, each of which is given the port and its number to send, and
/// checks that each gets its own number back.
fn check_echo(serve: fn(TcpListener), ask: fn(u16, usize) -> String) {
    on_workers(1, move || {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let server = spawn_patched(move || serve(listener));
        let clients: Vec<_> =
            (0..CLIENTS).map(|number| spawn_patched(move || ask(port, number))).collect();
        for (number, client) in clients.into_iter().enumerate() {
            assert_eq!(client.join().unwrap(), number.to_string());
        }
        server.join().unwrap();
    });
}

fn serve_http(listener: TcpListener) {
    let read_request = |_| {
        let stream = listener.accept().unwrap().0;
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        (stream, head[0].split([' ', '/']).nth(2).unwrap().to_owned())
    };
    for (mut stream, body) in (0..CLIENTS).map(read_request).collect::<Vec<_>>() {
        write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    }
}

fn get(url: String) -> Result<String, ureq::Error> {
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    agent.get(url).call()?.body_mut().read_to_string()
}

#[test]
fn ureq_requests_wait_side_by_side() {
    check_echo(serve_http, |port, number| {
        get(format!("http://127.0.0.1:{port}/{number}")).unwrap()
    });
}

#[test]
fn a_timeout_bounds_a_ureq_request_that_has_none() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", silent.local_addr().unwrap());
    let ask = || withy::with_timeout(Duration::from_millis(10), || get(url));
    let error = on_workers(1, || spawn_patched(ask).join().unwrap()).unwrap_err();
    assert!(matches!(error, ureq::Error::Timeout(_)), "{error:?}");
}

#[test]
fn tungstenite_connections_wait_side_by_side() {
    let serve = |listener: TcpListener| {
        let read_message = |_| {
            let mut socket = tungstenite::accept(listener.accept().unwrap().0).unwrap();
            (socket.read().unwrap(), socket)
        };
        for (message, mut socket) in (0..CLIENTS).map(read_message).collect::<Vec<_>>() {
            socket.send(message).unwrap();
        }
    };
    check_echo(serve, |port, number| {
        let (mut socket, _) = tungstenite::connect(format!("ws://127.0.0.1:{port}")).unwrap();
        socket.send(Message::text(number.to_string())).unwrap();
        socket.read().unwrap().to_string()
    });
}
