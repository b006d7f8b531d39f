//! The chat room.

use std::net::SocketAddr;

use rustix::process::Signal;
use socket2::{Domain, Socket, Type};
use withy_harness::wait_until;

use crate::driver::{Client, Server};

fn join(server: &Server) -> Client {
    let mut client = server.connect();
    client.expect(format!("welcome, {}\n", client.address()));
    client
}

fn said(speaker: &Client, text: &str) -> String {
    format!("{}: {text}\n", speaker.address())
}

#[test]
fn a_line_reaches_everyone_but_its_speaker() {
    for line in ["chat --workers 1", "chat --workers 3"] {
        let server = Server::start(line);
        let [mut first, mut second, mut third] = [(); 3].map(|()| join(&server));
        first.send("hello\n");
        second.expect(said(&first, "hello")).send("hi\n");
        first.expect(said(&second, "hi"));
        third.expect(said(&first, "hello")).expect(said(&second, "hi"));
    }
}

#[test]
fn lines_are_trimmed_and_stay_text() {
    let server = Server::start("chat");
    let (mut speaker, mut listener) = (join(&server), join(&server));
    speaker.send(b" one \r\n\r\n  \na\x1b[2Jb\xff\nlast").stop_sending().expect_close();
    for text in ["one", "a [2Jb\u{fffd}", "last"] {
        listener.expect(said(&speaker, text));
    }
}

#[test]
fn a_line_over_1_kib_gets_an_error_and_a_close() {
    let server = Server::start("chat");
    let (mut speaker, mut listener) = (join(&server), join(&server));
    let longest = "x".repeat(1024);
    speaker.send(format!("{longest}\r\n{longest}x\n"));
    speaker.expect("error: the line is longer than 1024 bytes\n").expect_close();
    listener.expect(said(&speaker, &longest));
    assert!(listener.is_waiting());
}

#[test]
fn a_client_that_never_reads_is_expelled_and_the_others_miss_nothing() {
    let server = Server::start("chat --workers 1");
    let (mut speaker, mut listener) = (join(&server), join(&server));
    let sockets = server.sockets();
    let _deaf = join(&server);
    let text = "x".repeat(1000);
    let (batch, heard) = (format!("{text}\n").repeat(500), said(&speaker, &text).repeat(500));
    wait_until("the deaf client is expelled", || {
        speaker.send(&batch);
        listener.expect(&heard);
        server.log().contains("too slow")
    });
    wait_until("its socket is closed", || server.sockets() == sockets);
}

#[test]
fn members_that_leave_are_forgotten() {
    let server = Server::start("chat");
    let (mut speaker, mut listener) = (join(&server), join(&server));
    let sockets = server.sockets();
    drop(join(&server));
    join(&server).reset();
    wait_until("their sockets are closed", || server.sockets() == sockets);
    speaker.send("still here\n");
    listener.expect(said(&speaker, "still here"));
}

#[test]
fn sigterm_closes_quiet_members_at_once_and_waits_for_a_line_under_way() {
    let mut server = Server::start("chat");
    let (mut speaker, mut listener) = (join(&server), join(&server));
    speaker.send("one\ntw");
    listener.expect(said(&speaker, "one"));
    server.signal(Signal::TERM);
    listener.expect_close();
    assert!(speaker.is_waiting());
    speaker.send("o\n").expect_close();
    server.finish().assert_success();
}

#[test]
fn a_client_that_is_back_at_the_same_address_is_a_new_member() {
    let server = Server::start("chat --workers 1");
    let join_from = |address: SocketAddr| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&address.into()).and_then(|()| socket.connect(&server.address.into())).unwrap();
        Client::new(socket.into())
    };
    let (mut speaker, sockets) = (join(&server), server.sockets());
    // An address of its own, so that no other test can take the port meanwhile.
    let mut first = join_from("127.0.0.77:0".parse().unwrap());
    let address = first.address();
    first.expect(format!("welcome, {address}\n"));
    // The server finds the old connection's last lines and the new connection at once.
    server.signal(Signal::STOP);
    first.send("\n".repeat(10_000) + &"x\n".repeat(300));
    first.reset();
    let mut again = join_from(address);
    server.signal(Signal::CONT);
    again.expect(format!("welcome, {address}\n"));
    wait_until("the old connection is closed", || server.sockets() == sockets + 1);

    let hello = said(speaker.send("hello\n"), "hello");
    let mut lines = std::iter::repeat_with(|| again.line());
    assert_eq!(lines.find(|line| !line.ends_with(": x\n")).unwrap(), hello);
}

#[test]
fn when_stacks_run_short_each_client_is_served_in_its_turn() {
    withy_harness::skip_if!(crate::driver::is_for_windows(), "Windows has no such limit");
    let server = Server::start("chat --workers 1");
    let (mut speaker, leaver) = (join(&server), join(&server));
    server.limit_address_space();
    let clients: Vec<_> = (0..100).map(|_| server.connect()).collect();
    server.wait_for_log("cannot map a stack");
    drop(leaver);
    for (index, mut client) in clients.into_iter().enumerate() {
        client.expect(format!("welcome, {}\n", client.address()));
        if index % 10 == 0 {
            client.send("hello\n");
            speaker.expect(said(&client, "hello"));
        }
    }
    assert!(!server.log().contains("panicked"), "{}", server.log());
}
