//! fib's wire format and its modes.

use withy_harness::wait_until;

use crate::driver::{FIB, FIB_MODES, Server};

/// Checks `promise` in each mode of fib, and on `explicit_yield`.
fn on_each_server(promise: impl Fn(&Server)) {
    let modes = FIB_MODES.map(|mode| format!("fib --mode {mode}"));
    for line in modes.iter().map(String::as_str).chain(["explicit_yield"]) {
        println!("{line}");
        promise(&Server::start(line));
    }
}

#[test]
fn each_read_is_a_request_until_the_first_newline() {
    on_each_server(|server| {
        let mut client = server.connect();
        client.send("1").expect("1\n").send("10").expect("55\n");
        client.send("x").expect("error: not a whole number\n");
        client.send("7\n1").expect("13\n").send("2\n").expect("144\n");
    });
}

#[test]
fn pipelined_replies_keep_their_order() {
    on_each_server(|server| {
        let requests = "1\n25\n2\nx\n22\n3\n".repeat(20);
        let replies = "1\n75025\n1\nerror: not a whole number\n17711\n2\n".repeat(20);
        server.connect().send(requests).expect(replies);
    });
}

#[test]
fn lines_work_as_people_type_them() {
    on_each_server(|server| {
        let mut client = server.connect();
        client.send("10\r\n\r\n  \n\t 11 \r\n0\n-7\n+5\n007\n-99999999999999999999999\n 12");
        client.stop_sending().expect("55\n89\n1\n1\n5\n13\n1\n144\n").expect_close();
    });
}

#[test]
fn a_bad_line_gets_its_cause_and_the_connection_goes_on() {
    on_each_server(|server| {
        let mut client = server.connect();
        for junk in [&b"ten\n"[..], b"1 0\n", b"1.5\n", b"-\n", b"--1\n", b"\xff\0\n"] {
            client.send(junk).expect("error: not a whole number\n");
        }
        for large in ["46\n", "266\n", "99999999999999999999999\n"] {
            client.send(large).expect("error: the number is above the limit of 45\n");
        }
        FIB.ask(&mut client);
    });
}

#[test]
fn a_line_over_1_kib_gets_an_error_and_a_close() {
    on_each_server(|server| {
        let refusal = "error: the line is longer than 1024 bytes\n";
        let lines = format!("{:>1024}\r\n{:>1025}\n10\n", 10, 10);
        server.connect().send(lines).expect("55\n").expect(refusal).expect_close();
        server.connect().send("1".repeat(1 << 20)).expect(refusal).expect_close();
        server.wait_for_log("longer than 1024 bytes");
        FIB.served_client(server);
    });
}

#[test]
fn a_refused_client_that_is_still_sending_gets_no_reset() {
    on_each_server(|server| {
        let mut client = server.connect();
        client.send("1".repeat(2000)).expect("error: the line is longer than 1024 bytes\n");
        client.expect_close();
        for _ in 0..100 {
            client.send("1");
        }
    });
}

#[test]
fn max_n_moves_the_limit() {
    let server = Server::start("fib --max-n 10");
    server.connect().send("10\n11\n").expect("55\nerror: the number is above the limit of 10\n");
}

#[test]
fn idle_timeout_closes_a_silent_connection() {
    let server = Server::start("fib --idle-timeout 0.05");
    server.connect().expect_close();
    server.wait_for_log("timed out");
}

/// fib(90) outlasts any test, so every reply that arrives has overtaken it.
#[test]
fn a_large_number_holds_up_neither_earlier_lines_nor_other_clients() {
    for mode in ["", "--mode offload", "--mode pool", "--mode threads"] {
        let server = Server::start(&format!("fib --workers 1 --max-n 90 {mode}"));
        let mut slow = server.connect();
        slow.send("10\n90\n").expect("55\n");
        let mut other = server.connect();
        for _ in 0..20 {
            other.send("1\n").expect("1\n");
        }
        other.send("25\n").expect("75025\n");
        assert!(slow.is_waiting());
    }
}

#[test]
fn large_numbers_run_a_few_at_a_time_and_small_ones_pass_them() {
    let server = Server::start("fib --workers 1 --max-n 90");
    // The handler starts a thread of its own after `listening on`, and before the first reply.
    FIB.served_client(&server);
    let threads = server.threads();
    let few = std::thread::available_parallelism().unwrap().get().max(2);
    let mut slow: Vec<_> = (0..few + 10).map(|_| server.connect()).collect();
    for client in &mut slow {
        client.send("10\n90\n").expect("55\n");
    }
    FIB.served_client(&server);
    assert!(server.threads() <= threads + few as u64);
}

#[test]
fn in_tasks_mode_a_large_number_stops_its_worker() {
    let server = Server::start("fib --workers 1 --max-n 90 --mode tasks");
    let mut other = FIB.served_client(&server);
    let mut slow = server.connect();
    slow.send("10\n90\n").expect("55\n");
    // The stall warning, which points to the cure.
    server.wait_for_log("unblock");
    other.send("1\n");
    let ticks = server.cpu_ticks();
    wait_until("the worker has computed some more", || server.cpu_ticks() > ticks + 5);
    assert!(other.is_waiting());
}

#[test]
fn in_sequential_mode_a_client_waits_for_the_one_before() {
    let server = Server::start("fib --mode sequential");
    let mut first = FIB.served_client(&server);
    let mut second = server.connect();
    second.send(FIB.request);
    (0..20).for_each(|_| FIB.ask(&mut first));
    assert!(second.is_waiting());
    drop(first);
    second.expect(FIB.reply);
}

#[test]
fn in_threads_mode_each_client_has_a_thread() {
    let server = Server::start("fib --mode threads");
    let _clients: Vec<_> = (0..40).map(|_| FIB.served_client(&server)).collect();
    assert!(server.threads() > 40);
}
