//! The `service` example, with a real PostgreSQL wherever one is needed.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use r2d2_postgres::postgres::{self, NoTls};
use rustix::process::{Pid, Signal, kill_process};
use tungstenite::protocol::frame::coding::CloseCode;
use tungstenite::{Message, WebSocket};
use withy_harness::postgres::PostgresServer;
use withy_harness::probes::assert_says;
use withy_harness::wait_until;

use crate::driver::{Client, Server, command, run};
use crate::identity::Identity;
use crate::tools::{curl, h2load, need};

/// No server can listen here.
const NOWHERE: &str = "host=/dev/null user=test";
const UNAVAILABLE: &str = "503 the database is unavailable\n";
const TOO_LONG: &str = "503 the request took too long\n";

fn service_command(database: &str, flags: &str) -> Command {
    let mut command = command(&format!("service {flags}"));
    command.args(["--database", database]);
    command
}

/// It has one worker, and a timeout that only a failing test comes near.
fn service(database: &str) -> Server {
    Server::from_command(&mut service_command(database, "--workers 1 --timeout 50"))
}

/// Sends a request such as `GET /` on a new connection.
fn begin(server: &Server, line: &str, body: &str) -> Client {
    let mut client = server.connect();
    client.send(format!(
        "{line} HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    ));
    client
}

/// The status, a space and the body.
fn reply(mut client: Client) -> String {
    let mut reply = client.line()["HTTP/1.1 ".len()..][.."200 ".len()].to_owned();
    let head: Vec<_> = (0..).map(|_| client.line()).take_while(|line| line.len() > 2).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    while reply.len() < "200 ".len() + length.trim().parse::<usize>().unwrap() {
        let line = client.line();
        assert!(!line.is_empty(), "cut short: {reply}");
        reply += &line;
    }
    reply
}

fn get(server: &Server, path: &str) -> String {
    reply(begin(server, &format!("GET {path}"), ""))
}

fn post(server: &Server, note: &str) -> String {
    reply(begin(server, "POST /notes", note))
}

fn wait_for_database(server: &Server) {
    wait_until("the service has its database", || get(server, "/notes").starts_with("200"));
}

fn stream(server: &Server) -> TcpStream {
    server.connect().stream().try_clone().unwrap()
}

fn join<S: Read + Write>(stream: S) -> WebSocket<S> {
    let joined = tungstenite::client("ws://localhost/live", stream);
    joined.map_err(|error| error.to_string()).unwrap().0
}

fn close_code(message: Message) -> CloseCode {
    match message {
        Message::Close(Some(frame)) => frame.code,
        other => panic!("not a close: {other:.100}"),
    }
}

/// A session of the test's own, which holds up every query for notes until it is dropped.
struct TableLock(postgres::Client);

impl TableLock {
    fn new(database: &PostgresServer) -> Self {
        let mut client = postgres::Client::connect(&database.config, NoTls).unwrap();
        client.batch_execute("BEGIN; LOCK TABLE notes").unwrap();
        Self(client)
    }

    fn wait_for_a_query(&mut self) {
        let waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'notes'::regclass";
        wait_until("a query waits", || !self.0.query(waiting, &[]).unwrap().is_empty());
    }
}

#[test]
fn notes_are_stored_listed_broadcast_counted_and_traced() {
    need!("PostgreSQL", "h2load");
    let database = PostgresServer::start();
    let server = service(&database.config);
    wait_for_database(&server);
    let mut listener = join(stream(&server));

    assert_eq!(post(&server, " thé ');-- \n"), "201 1 thé ');--\n");
    assert_eq!(post(&server, "second"), "201 2 second\n");
    assert_eq!(get(&server, "/notes"), "200 2 second\n1 thé ');--\n");
    assert_eq!(listener.read().unwrap(), Message::text("1 thé ');--"));
    assert_eq!(listener.read().unwrap(), Message::text("2 second"));

    h2load(20, &format!("http://{}/notes", server.address));
    assert_says(
        get(&server, "/metrics"),
        &["{status=\"1xx\"} 1\n", "\nwebsocket_clients 1\n", "\nwithy_tasks_alive "],
    );
    server.wait_for_log("request{method=POST path=\"/notes\" peer=127.0.0.1:");
    server.wait_for_log("answered status=201");
}

#[test]
fn a_bad_request_is_told_what_is_wrong_and_its_bytes_are_escaped_in_the_log() {
    let server = service(NOWHERE);
    for note in ["", " \n", "two\nlines", "\0"] {
        assert_eq!(post(&server, note), "400 a note is one line of UTF-8\n");
    }
    assert_says(post(&server, &"x".repeat(4097)), &["413 ", "4096 bytes"]);
    assert_eq!(get(&server, "/live"), "400 expected a websocket\n");
    assert_eq!(reply(begin(&server, "PUT /notes", "")), "405 ");
    assert_eq!(get(&server, "/\u{202e}"), "404 there is no such page\n");
    server.wait_for_log("path=\"/\\u{202e}\"");
    assert_says(get(&server, "/metrics"), &["{status=\"4xx\"} 8\n"]);
}

#[test]
fn it_runs_while_the_database_is_down_and_recovers_by_itself() {
    need!("PostgreSQL");
    let mut database = PostgresServer::start();
    database.stop();
    let server = service(&database.config);
    for round in 0..2 {
        assert_eq!(post(&server, "lost"), UNAVAILABLE);
        assert_eq!(get(&server, "/health"), "200 ok\n");
        database.restart();
        wait_for_database(&server);
        assert_says(post(&server, &format!("kept {round}")), &["201 "]);
        let notes = get(&server, "/notes");
        assert!(notes.contains("kept 0") && !notes.contains("lost"), "{notes}");
        database.stop();
    }
    server.wait_for_log("error connecting to server");
}

#[test]
fn queries_that_wait_hold_up_no_other_page_and_take_no_kernel_thread() {
    need!("PostgreSQL");
    let database = PostgresServer::start();
    let server = service(&database.config);
    wait_for_database(&server);
    let mut lock = TableLock::new(&database);
    let first = begin(&server, "GET /notes", "");
    lock.wait_for_a_query();

    let crowd: Vec<_> = (0..100).map(|_| begin(&server, "GET /notes", "")).collect();
    assert_eq!(get(&server, "/health"), "200 ok\n");
    if cfg!(all(target_env = "gnu", target_arch = "x86_64")) {
        assert!(server.threads() < 50, "{} threads", server.threads());
    }
    assert!(first.is_waiting());
    drop(lock);
    assert_eq!(reply(first), "200 ");
    // Those that got none of the pool's connections in time have given up.
    crowd.into_iter().map(reply).for_each(|it| assert!(it == "200 " || it == UNAVAILABLE, "{it}"));
}

/// The server's side of every connection to a database, stopped until this is dropped.
struct Frozen(Vec<Pid>);

impl Frozen {
    fn new(database: &PostgresServer) -> Self {
        let mut client = postgres::Client::connect(&database.config, NoTls).unwrap();
        let others = "SELECT pid FROM pg_stat_activity \
                      WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
        let rows = client.query(others, &[]).unwrap();
        let this = Self(rows.iter().map(|row| Pid::from_raw(row.get(0)).unwrap()).collect());
        this.signal(Signal::STOP);
        this
    }

    fn signal(&self, signal: Signal) {
        self.0.iter().for_each(|&pid| _ = kill_process(pid, signal));
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.signal(Signal::CONT);
    }
}

#[test]
fn a_database_that_stops_answering_outlasts_neither_the_timeout_nor_the_drain() {
    need!("PostgreSQL");
    let database = PostgresServer::start();
    let mut server = Server::from_command(&mut service_command(&database.config, "--timeout 0.5"));
    wait_for_database(&server);
    // The pool hands out its newest connection, which may have been made just after a freeze.
    let mut frozen = Vec::new();
    wait_until("a request meets a frozen connection", || {
        frozen.push(Frozen::new(&database));
        get(&server, "/notes") == TOO_LONG
    });
    server.signal(Signal::TERM);
    server.finish().assert_success();
    assert!(!server.log().contains("still open"), "{}", server.log());
}

#[test]
fn the_timeout_covers_a_body_that_stops() {
    let server = Server::from_command(&mut service_command(NOWHERE, "--timeout 0.1"));
    let mut client = server.connect();
    client.send("POST /notes HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nhalf");
    assert_eq!(reply(client), TOO_LONG);
}

#[test]
fn every_websocket_client_hears_what_any_says_until_it_leaves() {
    let server = Server::from_command(&mut service_command(NOWHERE, "--workers 2"));
    let mut clients = [(); 3].map(|()| join(stream(&server)));
    for speaker in 0..clients.len() {
        // Both come in one read, so the second is buffered where the descriptor cannot tell of it.
        let texts = ["one", "two"].map(|text| Message::text(format!("{text} from {speaker}")));
        texts.iter().for_each(|text| clients[speaker].write(text.clone()).unwrap());
        clients[speaker].flush().unwrap();
        for client in &mut clients {
            assert_eq!([(); 2].map(|()| client.read().unwrap()), texts);
        }
    }
    let [mut polite, mut wordy, vanishing] = clients;
    polite.send(Message::Ping("?".into())).unwrap();
    assert_eq!(polite.read().unwrap(), Message::Pong("?".into()));
    polite.close(None).unwrap();
    assert_eq!(polite.read().unwrap(), Message::Close(None));
    wordy.send(Message::text("x".repeat(4097))).unwrap();
    assert_eq!(close_code(wordy.read().unwrap()), CloseCode::Size);
    drop((wordy, vanishing));
    wait_until("all have left", || get(&server, "/metrics").contains("\nwebsocket_clients 0\n"));
    assert!(!server.log().contains("WARN"), "{}", server.log());
}

#[test]
fn a_websocket_client_that_does_not_read_holds_up_nobody_and_is_dropped() {
    const COUNT: usize = 5000;
    let server = service(NOWHERE);
    let (mut deaf, mut talker) = (join(stream(&server)), join(stream(&server)));
    let text = Message::text("x".repeat(4096));
    for _ in 0..COUNT / 10 {
        (0..10).for_each(|_| talker.send(text.clone()).unwrap());
        (0..10).for_each(|_| assert!(talker.read().unwrap() == text));
    }
    let heard = (0..COUNT).take_while(|_| deaf.read().is_ok_and(|it| it == text)).count();
    assert!(heard < COUNT, "every message was kept for it");
}

#[test]
fn with_a_certificate_it_serves_http2_and_websockets_inside_tls() {
    need!("curl");
    let identity = Identity::new();
    let folder = tempfile::tempdir().unwrap();
    let [cert, key] = ["cert", "key"].map(|name| folder.path().join(name).display().to_string());
    fs::write(&cert, identity.pem().0).unwrap();
    fs::write(&key, identity.pem().1).unwrap();
    let flags = format!("--cert {cert} --key {key}");
    let server = Server::from_command(&mut service_command(NOWHERE, &flags));

    let url = format!("https://localhost:{}/health", server.address.port());
    for (flag, version) in [("", "2"), ("--http1.1", "1.1")] {
        let asked = format!("--ipv4 --cacert {cert} {flag} --write-out %{{http_version}} {url}");
        assert_eq!(curl(&asked), format!("ok\n{version}\n"));
    }

    let mut clients = [(); 2].map(|()| join(identity.connect(stream(&server), &[])));
    clients[0].send("psst".into()).unwrap();
    clients.iter_mut().for_each(|client| assert_eq!(client.read().unwrap(), Message::text("psst")));
}

#[test]
fn a_signal_closes_websockets_and_lets_a_query_in_flight_finish() {
    need!("PostgreSQL");
    let database = PostgresServer::start();
    let mut server = service(&database.config);
    wait_for_database(&server);
    let (mut listener, mut lock) = (join(stream(&server)), TableLock::new(&database));
    let busy = begin(&server, "POST /notes", "last");
    lock.wait_for_a_query();

    server.signal(Signal::TERM);
    assert_eq!(close_code(listener.read().unwrap()), CloseCode::Away);
    drop((listener, lock));
    assert_eq!(reply(busy), "201 1 last\n");
    server.finish().assert_success();
}

#[test]
fn a_failure_to_start_names_its_cause() {
    run("service").assert_failure("--database");
    run("service --database colour=red").assert_failure("unknown option `colour`");
    let with = |flags| run(&format!("service --database host=/dev/null {flags}"));
    with("--timeout 0").assert_failure("--timeout");
    with("--cert Cargo.toml").assert_failure("--key");
    with("--cert missing.pem --key Cargo.toml").assert_failure("cannot read missing.pem");
    with("--cert Cargo.toml --key Cargo.toml").assert_failure("cannot read a certificate");
}
