//! A server in this process, whose handlers are virtual threads.

use std::cell::Cell;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use r2d2_postgres::PostgresConnectionManager;
use r2d2_postgres::postgres::NoTls;
use withy::Runtime;
use withy::net::TcpListener;
use withy_harness::postgres::PostgresServer;
use withy_harness::{alone, threads, wait_until};
use withy_http::{Body, Response, Result, Server};
use withy_patch::VirtualThreads;

use crate::tools::{h2load, need};

/// So many requests are in their handlers at once.
const CROWD: u32 = 60;

/// h2load's flags for that, on each protocol.
const PROTOCOLS: [&str; 2] = ["--h1 --clients 60", "--max-concurrent-streams 60"];

/// Has `CROWD` requests on each protocol call `handler`, on one worker. Each must get a 2xx.
fn crowd_calls(handler: impl Fn() -> Result<Response<Body>> + Sync) {
    let serve = || {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        withy::scope(|scope| {
            let server = scope.spawn(|| Server::new(listener).serve(|_, _| handler()));
            for flags in PROTOCOLS {
                withy::unblock(move || h2load(CROWD, &format!("{flags} http://{address}/")));
            }
            server.cancel();
        });
    };
    VirtualThreads::new(Runtime::new().workers(1)).run(serve).unwrap();
}

#[test]
fn handlers_that_wait_side_by_side_have_thread_locals_of_their_own() {
    need!("h2load");
    alone(|| {
        thread_local!(static IS_BUSY: Cell<bool> = const { Cell::new(false) });
        let all_there = Barrier::new(CROWD as usize);
        crowd_calls(|| {
            let was_busy = IS_BUSY.replace(true);
            all_there.wait();
            assert!(IS_BUSY.replace(false) && !was_busy);
            Ok(Response::default())
        });
    });
}

#[test]
fn a_crowd_of_handlers_calls_postgres_through_r2d2_on_few_kernel_threads() {
    need!("PostgreSQL", "h2load");
    alone(|| {
        let database = PostgresServer::start();
        let manager = PostgresConnectionManager::new(database.config.parse().unwrap(), NoTls);
        let pool = r2d2::Pool::builder().max_size(2).connection_timeout(Duration::from_secs(60));
        let (pool, arrived) = (pool.build(manager).unwrap(), AtomicUsize::new(0));
        crowd_calls(|| {
            let all = (arrived.fetch_add(1, SeqCst) + 1).next_multiple_of(CROWD as usize);
            let mut client = pool.get()?;
            wait_until("the rest wait for the pool", || arrived.load(SeqCst) >= all);
            assert!(threads() < CROWD as usize / 2, "{} kernel threads", threads());
            assert_eq!(client.query_one("SELECT 6 * 7", &[])?.get::<_, i32>(0), 42);
            Ok(Response::default())
        });
    });
}
