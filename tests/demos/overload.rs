//! Many clients, few descriptors, and what a server uses meanwhile.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use withy_harness::wait_until;

use crate::driver::{
    Client, ECHO, EXPLICIT_YIELD, FIB, HTTP, REVERSE, SERVICES, Server, command, command_under,
};

/// Lets the calling test open `count` descriptors. Such tests take turns, as they share one limit.
fn claim_descriptors(count: u64) -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let limit = getrlimit(Resource::Nofile);
    assert!(
        limit.maximum.is_none_or(|hard| hard > count + 1000),
        "raise `ulimit -Hn` above {}",
        count + 1000
    );
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Clients that have each had a reply. They come in batches, so as not to overflow the backlog.
fn connect_many(server: &Server, count: usize, request: &str, reply: &str) -> Vec<Client> {
    let mut clients = Vec::new();
    while clients.len() < count {
        let mut batch: Vec<_> = (0..100).map(|_| server.connect()).collect();
        for client in &mut batch {
            client.send(request);
        }
        for client in &mut batch {
            client.expect(reply);
        }
        clients.append(&mut batch);
    }
    clients
}

#[test]
fn ten_thousand_connections_at_once_are_all_answered() {
    withy_harness::skip_if!(
        crate::driver::is_for_windows(),
        "Wine takes minutes for so many connections"
    );
    let _turn = claim_descriptors(10_000);
    let server = Server::start("fib");
    let mut clients = connect_many(&server, 10_000, FIB.request, FIB.reply);
    for client in &mut clients {
        client.send("12\n");
    }
    for client in &mut clients {
        client.expect("144\n");
    }
    drop(server);
    clients.into_iter().for_each(Client::reset);
}

#[test]
fn an_idle_server_does_not_even_wake() {
    let lines = SERVICES.into_iter().chain([EXPLICIT_YIELD.line, ECHO.line, "fib --mode threads"]);
    let servers: Vec<_> = lines.map(Server::start).collect();
    let _clients: Vec<_> = servers.iter().map(Server::connect).collect();
    let activity =
        || servers.iter().map(|server| (server.cpu_ticks(), server.sleeps())).collect::<Vec<_>>();
    wait_until("a second passes in which no thread runs", || {
        let before = activity();
        thread::sleep(Duration::from_secs(1));
        activity() == before
    });
}

#[test]
fn with_64_descriptors_a_server_logs_once_does_not_spin_and_serves_500_clients() {
    withy_harness::skip_if!(crate::driver::is_for_windows(), "Windows has no such limit");
    let _turn = claim_descriptors(500);
    for speech in [FIB, REVERSE, HTTP] {
        let server = Server::from_command(&mut command_under("ulimit -n 64", speech.line));
        // http_hello makes room by closing idle connections, so none of these may be one before its reply.
        let ask = |_| {
            let mut client = server.connect();
            client.send(speech.request);
            client
        };
        let clients: Vec<_> = (0..500).map(ask).collect();
        server.wait_for_log("Too many open files");
        wait_until_it_rests(&server);
        for mut client in clients {
            client.expect(speech.reply);
        }
        assert_eq!(server.log().matches("Too many open files").count(), 1, "{}", server.log());
    }
}

#[test]
fn the_servers_with_their_own_accept_loop_outlast_a_lack_of_descriptors() {
    withy_harness::skip_if!(crate::driver::is_for_windows(), "Windows has no such limit");
    for speech in [EXPLICIT_YIELD, ECHO] {
        let server = Server::from_command(&mut command_under("ulimit -n 64", speech.line));
        let mut clients: Vec<_> = (0..70).map(|_| server.connect()).collect();
        server.wait_for_log("Too many open files");
        wait_until_it_rests(&server);
        assert!(server.log().lines().count() < 100, "it tries again without a pause");
        speech.ask(&mut clients[0]);
        clients.into_iter().for_each(|mut client| speech.ask(&mut client));
    }
}

fn wait_until_it_rests(server: &Server) {
    wait_until("the server uses next to no CPU", || {
        let before = server.cpu_ticks();
        thread::sleep(Duration::from_millis(200));
        server.cpu_ticks() - before <= 1
    });
}

#[test]
fn after_50_000_connections_memory_and_descriptors_are_back() {
    withy_harness::skip_if!(
        crate::driver::is_for_windows(),
        "Wine takes minutes for so many connections"
    );
    let server = Server::from_command(command("reverse --workers 2").env("RUST_LOG", "error"));
    let sockets = server.sockets();
    let come_and_go = |count: usize| {
        for _ in 0..count / 100 {
            let clients = connect_many(&server, 100, REVERSE.request, REVERSE.reply);
            for (index, mut client) in clients.into_iter().enumerate() {
                if index % 4 == 0 {
                    client.send("00009half");
                }
                // Mostly resets, or TIME_WAIT would use up the ports of the whole machine.
                if index % 10 != 0 {
                    client.reset();
                }
            }
        }
        wait_until("the sockets are closed", || server.sockets() == sockets);
    };
    come_and_go(2_000);
    let (warm, descriptors) = (server.resident_kib(), server.descriptors());
    come_and_go(50_000);
    assert_eq!(server.descriptors(), descriptors);
    // A leak of 40 bytes for each connection would not fit in this.
    wait_until("the memory is back", || server.resident_kib() < warm + 1_900);
}

#[test]
fn clients_that_promise_16_mib_cost_memory_only_for_what_they_sent() {
    withy_harness::skip_if!(
        crate::driver::is_for_windows(),
        "Wine takes minutes for so many connections"
    );
    let _turn = claim_descriptors(2_000);
    let server = Server::start("reverse --workers 1 --header-width 10");
    let (request, reply) = ("0000000002ab", "0000000002ba");
    let mut good = server.connect();
    good.send(request).expect(reply);
    let (resident, mapped) = (server.resident_kib(), server.mapped_kib());

    let clients = connect_many(&server, 2_000, &format!("{request}0016777216x"), reply);
    good.send(request).expect(reply);
    assert!(server.resident_kib() < resident + 2_000 * 128);
    // Memory that is reserved but not touched shows only here. A stack takes 1 MiB of it.
    assert!(server.mapped_kib() < mapped + 2_000 * 4096);
    assert!(clients.iter().all(Client::is_waiting));
    clients.into_iter().for_each(Client::reset);
}

#[test]
fn when_stacks_run_short_no_client_is_dropped() {
    withy_harness::skip_if!(crate::driver::is_for_windows(), "Windows has no such limit");
    for speech in [FIB, REVERSE, HTTP, EXPLICIT_YIELD] {
        let server = speech.start();
        // explicit_yield pauses for a second whenever it has no stack, so there must be several.
        let first = [(); 20].map(|()| speech.served_client(&server));
        server.limit_address_space();
        let mut clients: Vec<_> = (0..60).map(|_| server.connect()).collect();
        server.wait_for_log("cannot map a stack");
        drop(first);
        for client in &mut clients {
            client.send(speech.request).stop_sending();
        }
        for client in &mut clients {
            client.expect(speech.reply);
        }
    }
}

#[test]
fn when_no_more_threads_can_start_large_numbers_are_still_answered() {
    withy_harness::skip_if!(crate::driver::is_for_windows(), "Windows has no such limit");
    for line in [FIB.line, "fib --workers 1 --mode pool", EXPLICIT_YIELD.line] {
        let server = Server::start(line);
        let sockets = server.sockets();
        let mut client = server.connect();
        wait_until("the client is accepted", || server.sockets() > sockets);
        server.limit_address_space();
        client.send("25\n").expect("75025\n");
    }
}
