//! The demo `redis_brpop`, as a process.

use std::env;
use std::net::SocketAddr;

use rustix::net::{AddressFamily, SocketType};

use crate::redis_server::RedisServer;

/// Gives the demo's exit code, its stdout and its stderr.
fn run(arguments: &[&str]) -> (Option<i32>, String, String) {
    // This test is PROFILE/deps/libraries-HASH.
    let demo = env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples/redis_brpop");
    assert!(
        demo.exists(),
        "the demo is not built: run `cargo test -p withy-patch`, with no `--test`"
    );
    let mut command = withy_harness::command(demo);
    command.args(arguments);
    let output = withy_harness::within_limit(move || command.output().unwrap());
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code(), stdout, stderr)
}

#[test]
fn it_blocks_its_tasks_and_then_feeds_each() {
    let Some(server) = RedisServer::start(&[]) else { return };
    for address in [format!(" {} ", server.address), format!("redis://{}/", server.address)] {
        let (code, stdout, stderr) = run(&[&address, "--tasks", "100"]);
        assert_eq!(code, Some(0), "{stderr}");
        assert!(stdout.starts_with("100 tasks on one thread are blocked in BRPOP"), "{stdout}");
        assert!(stdout.contains("each got its own item"), "{stdout}");
    }
}

#[test]
fn a_server_that_turns_some_tasks_away_ends_it_with_the_cause() {
    let Some(server) = RedisServer::start(&["--maxclients", "10"]) else { return };
    let (code, _, stderr) = run(&[&server.address.to_string(), "--tasks", "20"]);
    assert_eq!(code, Some(1));
    assert!(stderr.starts_with("redis_brpop: a task failed: "), "{stderr}");
}

#[test]
fn with_no_server_it_says_how_to_start_one() {
    // Bound and not listening, so the port refuses and nobody else can take it.
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    rustix::net::bind(&socket, &SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let address = SocketAddr::try_from(rustix::net::getsockname(&socket).unwrap()).unwrap();
    let (code, _, stderr) = run(&[&address.to_string()]);
    assert_eq!(code, Some(1));
    assert!(
        stderr.starts_with(&format!(
            "redis_brpop: cannot use Redis at {address}: Connection refused"
        )),
        "{stderr}"
    );
    assert!(stderr.contains("redis-server --port"), "{stderr}");
}

#[test]
fn a_bad_address_is_named() {
    let (code, _, stderr) = run(&["127.0.0.1:port"]);
    assert_eq!(code, Some(1));
    assert!(stderr.starts_with("redis_brpop: \"127.0.0.1:port\" is no address"), "{stderr}");
}
