//! The connection limit, timeouts, and running out of descriptors or stacks.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::iter;
use std::process::{self, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use log::LevelFilter;
#[cfg(unix)]
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use withy::net::{Server, Shutdown, TcpListener, TcpStream};
use withy::task::Builder;
use withy::time::now;
use withy::{Handle, Runtime};
use withy_harness::{alone, capture_logs, in_virtual_time, on_each_runtime, within_limit};

use crate::fixture::{Service, echo_lines, expect, expect_close, logged, send};

const MINUTE: Duration = Duration::from_secs(60);

fn queue_clients(service: &Service, count: usize) -> Vec<TcpStream> {
    (0..count).map(|_| service.send("hello\n")).collect()
}

/// Lets a minute of virtual time pass, which it does only while the server is not spinning.
fn assert_kept_waiting(mut client: &TcpStream) {
    let switches = || Handle::current().unwrap().metrics().switches;
    let before = switches();
    let error = withy::with_timeout(MINUTE, || client.read(&mut [0])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    // It tries every 100 ms, and on a kernel thread a try counts as two switches.
    assert!(switches() - before < 1500, "{} switches", switches() - before);
}

#[test]
fn no_more_handlers_run_than_the_limit_and_everyone_is_served() {
    on_each_runtime(|| {
        let most = Arc::new(AtomicUsize::new(0));
        let (running, most_seen) = (AtomicUsize::new(0), Arc::clone(&most));
        let service = Service::start(move |server| {
            server.max_connections(3).serve(|stream, draining| {
                most_seen.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
                let outcome = echo_lines(stream, draining);
                running.fetch_sub(1, SeqCst);
                outcome
            })
        });
        let first = [(); 3].map(|()| service.served_client());
        let queued = queue_clients(&service, 40);
        drop(first);
        queued.into_iter().for_each(|client| expect(client, "hello\n"));
        service.stop();
        assert_eq!(most.load(SeqCst), 3);
    });
}

#[test]
fn a_client_past_the_limit_waits_until_another_leaves() {
    in_virtual_time(|| {
        let service = Service::start(|server| server.max_connections(1).serve(echo_lines));
        let (first, second) = (service.served_client(), service.send("hello\n"));
        assert_kept_waiting(&second);
        drop(first);
        expect(second, "hello\n");
        service.stop();
    });
}

#[test]
fn settings_that_could_serve_nobody_are_refused() {
    in_virtual_time(|| {
        let no_room = Service::start(|server| server.max_connections(0).serve(echo_lines));
        let no_time = Service::start(|s| s.io_timeout(Some(Duration::ZERO)).serve(echo_lines));
        for (service, setting) in [(no_room, "max_connections"), (no_time, "io_timeout")] {
            let error = service.task.join().unwrap().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert!(error.to_string().contains(setting), "{error}");
        }
    });
}

#[test]
fn the_io_timeout_closes_a_silent_client_and_says_why() {
    alone(|| {
        capture_logs(LevelFilter::Warn);
        in_virtual_time(|| {
            let service = Service::start(|s| s.io_timeout(Some(MINUTE)).serve(echo_lines));
            let start = now();
            expect_close(service.served_client());
            assert_eq!((now() - start).as_secs(), 60);
            service.stop();
        });
        assert_eq!(logged("a read or write timed out").len(), 1);
    });
}

#[test]
fn the_io_timeout_frees_the_place_of_a_client_that_never_reads() {
    in_virtual_time(|| {
        let service = Service::start(|server| {
            let server = server.max_connections(1).io_timeout(Some(MINUTE));
            server.serve(|mut stream, _| io::copy(&mut io::repeat(b'x'), &mut stream).map(drop))
        });
        let _never_reads = service.send("");
        expect(service.send(""), "xxx");
        service.stop();
    });
}

#[test]
#[cfg(unix)] // Windows has no such limit.
fn without_descriptors_a_server_logs_once_backs_off_and_drops_nobody() {
    alone(|| {
        capture_logs(LevelFilter::Warn);
        let limit = Rlimit { current: Some(128), ..getrlimit(Resource::Nofile) };
        setrlimit(Resource::Nofile, limit).unwrap();
        in_virtual_time(|| {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let address = listener.local_addr().unwrap();
            let clients: Vec<_> = (0..40).map(|_| TcpStream::connect(address).unwrap()).collect();
            let mut hoard: Vec<_> = iter::from_fn(|| File::open("/dev/null").ok()).collect();
            let task = withy::spawn(|| Server::new(listener).serve(echo_lines));
            assert_kept_waiting(&clients[0]);

            // With one descriptor to go round, each client that leaves lets the next one in.
            hoard.pop();
            let start = now();
            for client in &clients {
                send(client, "hello\n");
                expect(client, "hello\n");
                client.shutdown(Shutdown::Write).unwrap();
            }
            assert!(now() - start < Duration::from_secs(1));
            Service { address, task }.stop();
        });
        let lines = logged("");
        assert!(matches!(&lines[..], [line] if line.contains("ulimit -n")), "{lines:?}");
    });
}

/// Lets the process map only `room` more bytes. qemu-user ignores a program's own `setrlimit` for
/// this, so the limit is set from outside.
#[cfg(unix)]
fn limit_address_space(room: usize) {
    let statm = fs::read_to_string("/proc/self/statm").unwrap();
    let pages: usize = statm.split(' ').next().unwrap().parse().unwrap();
    let limit = pages * rustix::param::page_size() + room;
    let flags = [format!("--pid={}", process::id()), format!("--as={limit}")];
    assert!(Command::new("prlimit").args(flags).status().unwrap().success());
}

#[test]
#[cfg(unix)] // Windows has no such limit.
fn without_stacks_a_server_logs_once_backs_off_and_drops_nobody() {
    const STACK: usize = 256 << 20;
    alone(|| {
        capture_logs(LevelFilter::Warn);
        let root = || {
            let service = Service::start(|server| server.serve(echo_lines));
            let first = service.served_client();
            limit_address_space(STACK / 2);
            let hold_a_stack = || Builder::new().spawn(|| withy::sleep(Duration::MAX)).ok();
            let _hoard: Vec<_> = iter::from_fn(hold_a_stack).collect();
            withy::yield_now();
            let clients = queue_clients(&service, 10);
            assert_kept_waiting(&clients[0]);

            drop(first);
            clients.into_iter().for_each(|client| expect(client, "hello\n"));
            service.stop();
        };
        let runtime = Runtime::new().virtual_time(true).stack_size(STACK);
        within_limit(move || runtime.run(root)).unwrap();
        assert_eq!(logged("cannot start a connection's task").len(), 1, "{:?}", logged(""));
    });
}

#[test]
#[cfg(unix)] // Windows has no such limit.
fn a_server_that_starts_without_a_stack_waits_for_one() {
    const STACK: usize = 256 << 20;
    alone(|| {
        let root = || {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let hold_a_stack = || Builder::new().spawn(|| withy::sleep(MINUTE)).ok();
            let _freed_later = [(); 4].map(|()| hold_a_stack().unwrap());
            limit_address_space(STACK / 2);
            let _hoard: Vec<_> = iter::from_fn(hold_a_stack).collect();
            send(&client, "hello\n");
            withy::with_timeout(2 * MINUTE, || Server::new(listener).serve(echo_lines)).unwrap();
            expect(&client, "hello\n");
        };
        let runtime = Runtime::new().virtual_time(true).stack_size(STACK);
        within_limit(move || runtime.run(root)).unwrap();
    });
}
