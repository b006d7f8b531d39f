//! A real `redis-server` on a free port, for the length of one test.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::{env, thread};

pub struct RedisServer {
    process: Child,
    pub address: SocketAddr,
}

impl RedisServer {
    /// Gives `None`, and says so, if Redis is not installed and `WITHY_REQUIRE_REDIS` is not 1.
    pub fn start(options: &[&str]) -> Option<Self> {
        loop {
            let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
            let spawned = Command::new("redis-server")
                .args(["--bind", "127.0.0.1", "--port", &address.port().to_string()])
                .args(["--save", "", "--tcp-backlog", "2048"])
                .args(options)
                .current_dir(env!("CARGO_TARGET_TMPDIR"))
                .stdout(Stdio::piped())
                .spawn();
            let mut server = match spawned {
                Err(error) if error.kind() == ErrorKind::NotFound => return left_out(),
                process => Self { process: process.unwrap(), address },
            };
            let log = server.log_until_ready();
            if log.contains(READY) {
                return Some(server);
            }
            // Redis cannot pick its own port, and another socket may take ours before it binds.
            assert!(log.contains("Address already in use"), "redis-server did not start:\n{log}");
        }
    }

    fn log_until_ready(&mut self) -> String {
        let mut output = BufReader::new(self.process.stdout.take().unwrap());
        withy_harness::within_limit(move || {
            let mut log = String::new();
            while !log.contains(READY) && output.read_line(&mut log).unwrap() > 0 {}
            log
        })
    }
}

const READY: &str = "Ready to accept connections";

fn left_out() -> Option<RedisServer> {
    let is_required = env::var_os("WITHY_REQUIRE_REDIS").is_some_and(|value| value == "1");
    assert!(!is_required, "WITHY_REQUIRE_REDIS is 1, but redis-server is not on the PATH");
    let test = thread::current().name().unwrap_or("a test").to_owned();
    // The harness captures `eprintln!`, but not this.
    let note = format!("LEFT OUT: {test}, which needs redis-server on the PATH\n");
    io::stderr().write_all(note.as_bytes()).unwrap();
    None
}

impl Drop for RedisServer {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
