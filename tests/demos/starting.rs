//! How the servers start, or say why they cannot.

use std::net::TcpListener;

use crate::driver::{FIB, SERVICES, Server, command_under, is_for_windows, run};

fn servers() -> impl Iterator<Item = &'static str> {
    SERVICES.into_iter().chain(["explicit_yield", "selector_echo"])
}

#[test]
fn a_port_in_use_is_named_on_the_first_line() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    for name in servers() {
        let finished = run(&format!("{name} --listen {address}"));
        finished.assert_failure(&format!("cannot listen on {address}: "));
        finished.assert_failure(if is_for_windows() { "10048" } else { "Address already in use" });
    }
}

#[test]
fn a_bad_flag_is_named_on_the_first_line() {
    for name in servers().chain(["perf", "countdown"]) {
        run(&format!("{name} --bogus")).assert_failure("--bogus");
    }
    for (line, cause) in [
        ("fib --listen 127.0.0.1", "invalid socket address"),
        ("fib --listen 127.0.0.1:99999", "invalid port"),
        ("fib --listen", "--listen"),
        ("fib --workers many", "--workers"),
        ("fib --mode fast", "--mode"),
        ("fib --max-n 94", "--max-n"),
        ("fib --idle-timeout 0", "seconds above 0"),
        ("fib --idle-timeout nan", "seconds above 0"),
        ("reverse --header-width 0", "--header-width"),
        ("reverse --max-len 0", "--max-len"),
        ("reverse start", "--pidfile"),
        ("reverse launch --pidfile p", "launch"),
        ("reverse --pidfile p", "VERB"),
        ("http_hello --delay-ms soon", "--delay-ms"),
        ("perf --connections 0", "--connections"),
        ("perf --request=", "not blank"),
    ] {
        run(line).assert_failure(cause);
    }
}

#[test]
fn help_gives_the_default_address() {
    let ports = [25003, 9090, 8080, 9000, 25003, 7007, 25003];
    for (name, port) in servers().chain(["perf"]).zip(ports) {
        let help = run(&format!("{name} --help"));
        help.assert_success();
        assert!(help.stdout.contains(&format!("[default: 127.0.0.1:{port}]")), "{help:#?}");
    }
}

#[test]
fn there_is_a_worker_for_each_core_unless_the_flag_says_otherwise() {
    let threads = |line| {
        let server = Server::start(line);
        FIB.served_client(&server);
        server.threads()
    };
    let cores = std::thread::available_parallelism().unwrap().get() as u64;
    let with_one = threads("fib --workers 1");
    assert_eq!(threads("fib --workers 4"), with_one + 3);
    assert_eq!(threads("fib"), with_one + cores - 1);
}

#[test]
fn a_server_raises_its_soft_limit_on_descriptors() {
    withy_harness::skip_if!(crate::driver::is_for_windows(), "Windows has no such limit");
    let server = Server::from_command(&mut command_under("ulimit -Sn 64", FIB.line));
    let _clients: Vec<_> = (0..100).map(|_| FIB.served_client(&server)).collect();
    assert!(server.descriptors() > 100);
}
