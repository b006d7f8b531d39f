//! A real `redis-server` on a free port, for the length of one test.

use std::env;
use std::io::{BufRead, BufReader, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};

pub struct RedisServer {
    process: Child,
    pub address: SocketAddr,
}

impl RedisServer {
    /// Gives `None`, and says so, if Redis is not installed and `WITHY_REQUIRE_TOOLS` is not set.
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
    assert!(env::var_os("WITHY_REQUIRE_TOOLS").is_none(), "redis-server is required");
    withy_harness::report_skip("it needs redis-server on the PATH");
    None
}

impl Drop for RedisServer {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
