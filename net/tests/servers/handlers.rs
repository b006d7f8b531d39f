//! How a server runs handlers, and what becomes of their errors and panics.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::sync::Mutex;
use std::time::Duration;
use std::{env, fs, process, thread};

use log::LevelFilter;
use withy::net::framed::{self, Format};
#[cfg(unix)]
use withy::net::unix::{UnixListener, UnixStream};
use withy::net::{Server, TcpListener, TcpStream};
use withy_harness::{alone, assert_idle, capture_logs, on_each_runtime, on_workers};

use crate::fixture::{Service, echo_lines, expect, expect_close, logged, send};

#[test]
fn a_handler_may_borrow_and_runs_on_every_worker() {
    on_workers(3, || {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let workers = Mutex::new(HashSet::new());
        withy::scope(|scope| {
            scope.spawn(|| {
                let served = Server::new(listener).serve(|stream, draining| {
                    workers.lock().unwrap().insert(thread::current().id());
                    echo_lines(stream, draining)
                });
                served.unwrap();
            });
            let mut clients = Vec::new();
            while workers.lock().unwrap().len() < 3 {
                assert!(clients.len() < 200, "a worker gets no connection");
                let client = TcpStream::connect(address).unwrap();
                send(&client, "hello\n");
                expect(&client, "hello\n");
                clients.push(client);
            }
            scope.cancel();
        });
    });
}

#[test]
#[cfg(unix)] // std has no Unix sockets on Windows.
fn a_unix_listener_is_served_and_drained() {
    on_each_runtime(|| {
        let path = env::temp_dir().join(format!("withy-server-{}.sock", process::id()));
        let listener = UnixListener::bind(&path).unwrap();
        let server = withy::spawn(|| Server::new(listener).serve(echo_lines));
        let client = UnixStream::connect(&path).unwrap();
        fs::remove_file(&path).unwrap();
        send(&client, "hello\n");
        expect(&client, "hello\n");
        server.cancel();
        expect_close(&client);
        server.join().unwrap().unwrap();
    });
}

#[test]
fn an_error_or_a_panic_is_logged_as_text_and_ends_only_its_connection() {
    alone(|| {
        capture_logs(LevelFilter::Warn);
        on_workers(1, || {
            let service = Service::start(|server| server.max_connections(2).serve(echo_lines));
            let bystander = service.served_client();
            let [failed, panicked] = ["fail \x1b[2J\n", "panic oh no\n"].map(|line| {
                let client = service.send(line);
                expect_close(&client);
                format!("closed the connection from {}", client.local_addr().unwrap())
            });
            send(&bystander, "still here\n");
            expect(&bystander, "still here\n");
            service.served_client();
            service.stop();

            let expected = [
                format!(r"WARN {failed}: \u{{1b}}[2J\n"),
                format!(r"ERROR {panicked}: its handler panicked: oh no\n"),
            ];
            assert_eq!(logged("closed the connection"), expected);
        });
    });
}

#[test]
fn a_handler_can_be_cancelled_through_its_task() {
    on_each_runtime(|| {
        let service = Service::start(|server| {
            server.serve(|_stream, _| {
                withy::task::current().unwrap().cancel();
                Ok(withy::sleep(Duration::MAX)?)
            })
        });
        expect_close(service.send(""));
        service.stop();
    });
}

#[test]
fn an_idle_server_is_idle_even_with_a_non_blocking_listener() {
    on_workers(1, || {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        let task = withy::spawn(|| Server::new(listener).serve(echo_lines));
        let service = Service { address, task };
        let _client = service.served_client();
        assert_idle();
        service.stop();
    });
}

#[test]
#[cfg(unix)] // Windows cannot shut a listener down.
fn a_listener_that_breaks_drains_the_server_and_gives_its_error() {
    on_each_runtime(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, twin) = (listener.local_addr().unwrap(), listener.try_clone().unwrap());
        let task = withy::spawn(|| Server::new(listener).serve(echo_lines));
        let service = Service { address, task };
        let client = service.served_client();
        rustix::net::shutdown(&twin, rustix::net::Shutdown::Read).unwrap();
        expect_close(&client);
        assert_eq!(service.task.join().unwrap().unwrap_err().kind(), ErrorKind::InvalidInput);
    });
}

#[test]
fn a_dump_names_a_handlers_peer_and_the_code_that_serves_it() {
    on_workers(1, || {
        let plain = (Service::start(|server| server.serve(echo_lines)), line!());
        let framed = (Service::start(|s| framed::serve(s, Format::new(), Ok)), line!());
        let clients = [plain.0.served_client(), framed.0.send("00001a")];
        expect(&clients[1], "00001a");
        let dump = withy::Handle::current().unwrap().dump().to_string();
        for (client, line) in clients.iter().zip([plain.1, framed.1]) {
            let peer = format!("client {}", client.local_addr().unwrap());
            let place = format!("spawned at {}:{line}:", file!());
            let names_both = |group: &str| group.contains(&peer) && group.contains(&place);
            assert!(dump.split("\n\n").any(names_both), "{peer}, {place}: {dump}");
        }
    });
}

#[test]
fn metrics_count_the_open_accepted_and_failed_connections() {
    on_each_runtime(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, server) = (listener.local_addr().unwrap(), Server::new(listener));
        let metrics = server.metrics();
        let counts = || (metrics.open(), metrics.accepted(), metrics.failed());
        let service = Service { address, task: withy::spawn(|| server.serve(echo_lines)) };
        let [_stays, leaves] = [(); 2].map(|()| service.served_client());
        assert_eq!(counts(), (2, 2, 0));
        drop(leaves);
        ["fail now\n", "panic now\n"].into_iter().for_each(|line| expect_close(service.send(line)));
        withy_harness::wait_until("three handlers have ended", || counts() == (1, 4, 2));
        service.stop();
        assert_eq!(counts(), (0, 4, 2));
    });
}
