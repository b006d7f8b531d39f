//! The load generator.

use std::net::TcpListener;

use rustix::process::Signal;
use withy_harness::wait_until;

use crate::driver::{FIB, Process, command, run};

/// Starts perf against `target`, and waits until it reports a rate above zero.
fn under_way(target: &crate::driver::Server) -> Process {
    let perf = Process::spawn(&mut command(&format!(
        "perf {} --seconds 600 --connections 5",
        target.address
    )));
    wait_until("perf prints a rate", || perf.stdout().lines().any(|line| line != "0 reqs/sec"));
    perf
}

#[test]
fn perf_prints_a_rate_each_second_then_the_total_and_percentiles() {
    let server = FIB.start();
    let perf = run(&format!("perf {} --seconds 1.5 --request 15", server.address));
    perf.assert_success();
    let lines: Vec<_> = perf.stdout.lines().collect();
    let (rates, summary) = lines.split_at(2);
    for rate in rates {
        assert!(
            rate.strip_suffix(" reqs/sec").is_some_and(|n| n.parse::<u64>().is_ok()),
            "{perf:#?}"
        );
    }
    let names: Vec<_> = summary.iter().map(|line| line.split_once(": ").unwrap().0).collect();
    assert_eq!(names, ["total", "p50", "p90", "p99", "p99.9", "max"]);
}

#[test]
fn perf_holds_its_connections_and_sums_up_when_interrupted() {
    let server = FIB.start();
    let sockets = server.sockets();
    let mut perf = under_way(&server);
    wait_until("all five are accepted", || server.sockets() == sockets + 5);
    perf.signal(Signal::INT);
    let perf = perf.finish();
    perf.assert_success();
    assert!(perf.stdout.contains("total: "), "{perf:#?}");
}

#[test]
fn perf_fails_on_a_reply_that_is_no_number() {
    let server = FIB.start();
    run(&format!("perf {} --request 99", server.address)).assert_failure("above the limit of 45");
}

#[test]
fn perf_fails_if_the_server_is_not_there_or_goes_away() {
    // Bound but not listening: it refuses connections, and nobody else can take the port.
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    run(&format!("perf {address}")).assert_failure(&format!("{address}: Connection refused"));

    socket.listen(1).unwrap();
    let mut perf = Process::spawn(&mut command(&format!("perf {address}")));
    withy_harness::within_limit(|| drop(TcpListener::from(socket).accept().unwrap()));
    perf.finish().assert_failure(&address.to_string());
}
