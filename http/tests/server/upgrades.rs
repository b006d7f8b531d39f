//! Connections that leave HTTP.

use std::io::{self, ErrorKind, Read, Write};

use tungstenite::handshake::server::create_response_with_body;
use tungstenite::protocol::Role;
use tungstenite::{Message, WebSocket};
use withy::io::{Wait, wait};
use withy_harness::portable::AsFd;
use withy_harness::probes::HOUR;
use withy_harness::{in_virtual_time, on_each_runtime};
use withy_http::{Body, Connection, Incoming, Request, Response, Result, Upgraded};

use crate::client::Client;
use crate::fixture::{Site, get, taking};
use crate::identity::Identity;

const UPGRADE: &str = "GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\n";

fn echo(request: Request<Incoming>, _: &Connection) -> Result<Response<Body>> {
    let talk = |mut stream: Upgraded| {
        let mut buf = [0; 3];
        while let count @ 1.. = stream.read(&mut buf)? {
            stream.write_all(&buf[..count])?;
        }
        Ok(())
    };
    let status = if request.method() == "CONNECT" { 200 } else { 101 };
    Ok(Response::builder().status(status).body(Body::upgrade(talk))?)
}

fn assert_echoes(client: &mut Client, text: &str) {
    assert_eq!(io::read_to_string(client.0.by_ref().take(text.len() as u64)).unwrap(), text);
}

#[test]
fn tungstenite_takes_the_stream_with_and_without_tls() {
    fn websocket(request: Request<Incoming>, _: &Connection) -> Result<Response<Body>> {
        let talk = |stream| {
            let mut socket = WebSocket::from_raw_socket(stream, Role::Server, None);
            let message = socket.read()?;
            Ok(socket.send(message)?)
        };
        Ok(create_response_with_body(&request, || Body::upgrade(talk))?)
    }

    fn converse(stream: impl Read + Write) {
        let (mut socket, _) = tungstenite::client("ws://localhost/", stream).unwrap();
        let message = Message::binary(vec![7; 300_000]);
        socket.send(message.clone()).unwrap();
        assert!(socket.read().unwrap() == message);
        assert_eq!(socket.get_mut().read(&mut [0]).unwrap(), 0);
    }

    on_each_runtime(|| {
        converse(Site::of(websocket).socket());
        let identity = Identity::new();
        let tls = identity.tls();
        let site = Site::serving(|server| server.tls(tls).serve(websocket));
        converse(identity.connect(site.socket(), &[]));
    });
}

#[test]
fn bytes_that_come_with_the_request_are_not_lost() {
    on_each_runtime(|| {
        let site = Site::of(echo);
        for (request, status) in
            [(UPGRADE, 101), ("CONNECT a:1 HTTP/1.1\r\nHost: a:1\r\n\r\n", 200)]
        {
            let mut client = site.send(format!("{request}early "));
            assert_eq!(client.head().status, status);
            assert_echoes(client.send("late"), "early late");
        }
    });
}

#[test]
fn an_upgraded_connection_has_no_idle_timeout_but_ends_with_the_drain() {
    in_virtual_time(|| {
        let mut site = Site::of(echo);
        let mut client = site.send(UPGRADE);
        client.head();
        withy::sleep(HOUR).unwrap();
        site.drain();
        assert_echoes(client.send("still here"), "still here");
        taking(5, || site.join());
        client.assert_closed();
    });
}

#[test]
fn a_non_blocking_stream_can_be_waited_for_inside_tls() {
    on_each_runtime(|| {
        let talk = |mut stream: Upgraded| {
            stream.set_nonblocking(true)?;
            assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
            stream.write_all(b"?")?;
            wait(Wait::Recv(stream.as_fd()))?;
            let mut answer = [0];
            stream.read_exact(&mut answer)?;
            Ok(stream.write_all(&answer)?)
        };
        let identity = Identity::new();
        let tls = identity.tls();
        let site = Site::serving(move |server| {
            server
                .tls(tls)
                .serve(|_, _| Ok(Response::builder().status(101).body(Body::upgrade(talk))?))
        });
        let mut client = Client::new(identity.connect(site.socket(), &[]));
        client.send(UPGRADE).head();
        client.0.read_exact(&mut [0]).unwrap();
        assert_eq!(io::read_to_string(&mut client.send("!").0).unwrap(), "!");
    });
}

#[test]
fn an_upgrade_that_the_handler_ignores_leaves_the_connection_to_http() {
    on_each_runtime(|| {
        let site = Site::new();
        let mut client = site.send(UPGRADE);
        assert_eq!(client.reply().said(), "200 hello");
        assert_eq!(client.send(get("/")).reply().said(), "200 hello");
    });
}

#[test]
fn the_rest_of_a_requests_body_is_never_taken_for_the_new_protocol() {
    in_virtual_time(|| {
        let site = Site::of(echo);
        let mut client = site.send(UPGRADE.replace("Host", "Content-Length: 100000\r\nHost"));
        client.head();
        client.send("body").assert_closed();
    });
}
