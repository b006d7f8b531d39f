//! `postgres`, `redis` and `r2d2`, with real servers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{env, fs, thread};

use postgres::{Client, NoTls};
use r2d2_postgres::PostgresConnectionManager;
use redis::Commands;
use withy_harness::postgres::PostgresServer;
use withy_harness::{alone, wait_until};

use crate::redis_server::RedisServer;
use crate::stage::*;

#[test]
fn queries_overlap_while_a_crowd_waits_for_an_exhausted_pool() {
    const CONNECTIONS: u32 = 20;
    alone(|| {
        let server = PostgresServer::start();
        let config = server.config.clone();
        adopting(1, move || {
            let manager = PostgresConnectionManager::new(config.parse().unwrap(), NoTls);
            let pool = r2d2::Pool::builder().max_size(CONNECTIONS).build(manager).unwrap();
            let mut holder = Client::connect(&config, NoTls).unwrap();
            holder.batch_execute("SELECT pg_advisory_lock(1)").unwrap();
            let query = |number: i32| {
                let query = "SELECT $1::int + 1 FROM pg_advisory_xact_lock_shared(1)";
                let row = pool.get().unwrap().query_one(query, &[&number]).unwrap();
                assert_eq!(row.get::<_, i32>(0), number + 1);
            };
            thread::scope(|scope| {
                (0..CROWD as i32).for_each(|number| drop(scope.spawn(move || query(number))));
                wait_until("every connection waits in the server", || {
                    let row =
                        holder.query_one("SELECT count(*) FROM pg_locks WHERE NOT granted", &[]);
                    row.unwrap().get::<_, i64>(0) == i64::from(CONNECTIONS)
                });
                assert_few_kernel_threads();
                drop(holder);
            });
        });
    });
}

#[test]
fn a_pool_whose_server_is_down_holds_up_only_those_who_ask_it() {
    alone(|| {
        let server = RedisServer::start(&[]).expect("this test needs redis-server");
        adopting(1, move || {
            let client = redis::Client::open(format!("redis://{}", server.address)).unwrap();
            let pool = r2d2::Pool::builder().max_size(4).build(client).unwrap();
            assert_eq!(pool.get().unwrap().incr("count", 2), Ok(2));
            drop(server);

            // Each asks again until all have been inside `get` at once.
            let (inside, most_inside) = (AtomicUsize::new(0), AtomicUsize::new(0));
            let ask = || {
                while most_inside.load(SeqCst) < CROWD {
                    most_inside.fetch_max(inside.fetch_add(1, SeqCst) + 1, SeqCst);
                    assert!(pool.get_timeout(Duration::from_millis(200)).is_err());
                    inside.fetch_sub(1, SeqCst);
                    assert_few_kernel_threads();
                }
            };
            thread::scope(|scope| (0..CROWD).for_each(|_| drop(scope.spawn(ask))));
        });
    });
}

struct Service(Child);

impl Drop for Service {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// Asks on a connection that stays open, and gives the status and the one line of the body.
fn get(stream: &TcpStream, path: &str) -> (String, String) {
    (&*stream).write_all(format!("GET {path} HTTP/1.1\r\nHost: x\r\n\r\n").as_bytes()).unwrap();
    let mut lines = BufReader::new(stream.take(4096)).lines().map(Result::unwrap);
    let status = lines.next().unwrap().split(' ').nth(1).unwrap().to_owned();
    (status, lines.skip_while(|line| !line.is_empty()).nth(1).unwrap())
}

#[test]
fn the_example_serves_a_crowd_on_few_kernel_threads() {
    alone(|| {
        let server = PostgresServer::start();
        let example = env::current_exe().unwrap().with_file_name("../examples/postgres_service");
        let mut command = Command::new(example);
        command.args([&server.config, "127.0.0.1:0"]).stdout(Stdio::piped());
        let mut service = Service(command.spawn().expect("a plain `cargo test` builds it"));
        let greeting = BufReader::new(service.0.stdout.take().unwrap()).lines().next().unwrap();
        let address = greeting.unwrap().replace("listening on ", "");

        let connect = |_| {
            let stream = TcpStream::connect(&address).unwrap();
            assert_eq!(get(&stream, "/none").0, "400");
            stream
        };
        let clients: Vec<_> = (0..CROWD).map(connect).collect();
        let all_ready = Barrier::new(CROWD);
        thread::scope(|scope| {
            for client in &clients {
                scope.spawn(|| {
                    all_ready.wait();
                    assert_eq!(get(client, "/12"), ("200".to_owned(), "1 2 3 4 6 12".to_owned()));
                });
            }
        });
        let threads = fs::read_dir(format!("/proc/{}/task", service.0.id())).unwrap().count();
        assert!(threads < CROWD / 4, "{threads} kernel threads");
    });
}
