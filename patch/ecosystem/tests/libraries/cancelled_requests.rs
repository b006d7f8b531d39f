//! Real drivers behind r2d2, with its check off, under requests that end half-way. No reply may be another's.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use diesel::r2d2::ConnectionManager;
use diesel::sql_types::Integer;
use diesel::{PgConnection, RunQueryDsl};
use r2d2::{ManageConnection, Pool};
use withy::net::{TcpListener, TcpStream};
use withy::{abandonable, with_timeout};
use withy_harness::alone;
use withy_harness::postgres::PostgresServer;
use withy_http::{Response, Server};

use crate::redis_server::RedisServer;
use crate::stage::adopting;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const REQUESTS: u32 = 1500;
const CLIENTS: usize = 12;
const CONNECTIONS: u32 = 10;

/// A driver, with a query that gives back its number: after 20 ms if it `is_slow`.
trait Driver: ManageConnection {
    fn echo(connection: &mut Self::Connection, number: u32, is_slow: bool) -> Result<u32>;
}

impl Driver for ConnectionManager<PgConnection> {
    fn echo(connection: &mut PgConnection, number: u32, is_slow: bool) -> Result<u32> {
        let sleep = if is_slow { 0.02 } else { 0.0 };
        let query = diesel::dsl::sql::<Integer>(&format!("SELECT {number} FROM pg_sleep({sleep})"));
        Ok(query.get_result::<i32>(connection)?.try_into()?)
    }
}

impl Driver for redis::Client {
    fn echo(connection: &mut redis::Connection, number: u32, is_slow: bool) -> Result<u32> {
        let mut commands = redis::pipe();
        if is_slow {
            commands.cmd("BLPOP").arg("empty").arg(0.02).ignore();
        }
        Ok(commands.cmd("ECHO").arg(number).query::<(u32,)>(connection)?.0)
    }
}

fn unchecked_pool<D: Driver>(driver: D) -> Pool<D> {
    Pool::builder().max_size(CONNECTIONS).test_on_check_out(false).build(driver).unwrap()
}

fn echo<D: Driver>(pool: &Pool<D>, number: u32, is_slow: bool) -> Result<u32> {
    D::echo(&mut *pool.get()?, number, is_slow)
}

/// From 0 to 25 ms, so that cancels come before, during and just at the end of a slow query.
fn patience(number: u32) -> Duration {
    Duration::from_micros(u64::from(number * 7919 % 25_000))
}

/// Counts what becomes of the requests.
#[derive(Default, Debug)]
struct Tally {
    right: AtomicU32,
    wrong: AtomicU32,
    failed: AtomicU32,
}

impl Tally {
    fn note(&self, number: u32, reply: Result<u32>) {
        let count = match reply {
            Ok(reply) if reply == number => &self.right,
            Ok(_) => &self.wrong,
            Err(_) => &self.failed,
        };
        count.fetch_add(1, SeqCst);
    }

    fn check(&self) {
        assert_eq!(self.wrong.load(SeqCst), 0, "{self:?}");
        // Enough must succeed, and enough be interrupted, for that to mean something.
        assert!(
            self.right.load(SeqCst) > REQUESTS / 2 && self.failed.load(SeqCst) > 10,
            "{self:?}"
        );
    }
}

/// Three requests in twenty are slow, and each ends early in one of three ways.
fn under_cancels(driver: impl Driver) {
    let (pool, tally) = (unchecked_pool(driver), Tally::default());
    let request = |number: u32| {
        let (own, limit) = (pool.clone(), patience(number));
        let slow = move || echo(&own, number, true);
        let reply = match number % 20 {
            0 => with_timeout(limit, slow),
            7 => with_timeout(limit, || abandonable(slow)?),
            14 => {
                let task = withy::spawn(slow);
                withy::sleep(limit)?;
                task.cancel();
                task.join().unwrap()
            }
            _ => echo(&pool, number, false),
        };
        Result::Ok(tally.note(number, reply))
    };
    withy::try_map(0..REQUESTS, CLIENTS, request).unwrap();
    tally.check();
}

/// Of every ten clients, one leaves during its slow query, and the handler of another times out.
fn behind_http(driver: impl Driver) {
    let (pool, tally) = (unchecked_pool(driver), Tally::default());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let server = withy::spawn(move || {
        Server::new(listener).serve(|request, _| {
            let number: u32 = request.uri().path()[1..].parse()?;
            let query = || echo(&pool, number, number.is_multiple_of(5));
            let row =
                if number % 10 == 5 { with_timeout(patience(number), query) } else { query() };
            Ok(Response::new(row?.to_string().into()))
        })
    });
    let request = |number: u32| {
        let mut client = TcpStream::connect(address)?;
        client.write_all(format!("GET /{number} HTTP/1.0\r\n\r\n").as_bytes())?;
        if number.is_multiple_of(10) {
            return Ok(withy::sleep(patience(number))?);
        }
        let response = io::read_to_string(client)?;
        let row = response.rsplit('\n').next().filter(|_| response.contains(" 200 "));
        Result::Ok(tally.note(number, row.map(|it| it.parse().unwrap()).ok_or("failed".into())))
    };
    withy::try_map(0..REQUESTS, CLIENTS, request).unwrap();
    server.cancel();
    server.join().unwrap().unwrap();
    tally.check();
}

/// With the check on, which is r2d2's default.
fn after_one_cancel(driver: impl Driver) {
    #[derive(Debug)]
    struct CountLosses;
    static LOST: AtomicU32 = AtomicU32::new(0);
    impl r2d2::HandleEvent for CountLosses {
        fn handle_release(&self, _: r2d2::event::ReleaseEvent) {
            LOST.fetch_add(1, SeqCst);
        }
    }
    let builder = Pool::builder().max_size(CONNECTIONS).event_handler(Box::new(CountLosses));
    let pool = builder.build(driver).unwrap();
    with_timeout(Duration::ZERO, || drop(pool.get().unwrap()));
    assert!(LOST.load(SeqCst) <= 1, "{LOST:?} connections were closed");
}

fn with_diesel(test: fn(ConnectionManager<PgConnection>)) {
    alone(move || {
        let server = PostgresServer::start();
        let driver = ConnectionManager::new(&server.config);
        adopting(2, move || test(driver));
    });
}

fn with_redis(test: fn(redis::Client)) {
    alone(move || {
        // Its timers fire only this often.
        let server = RedisServer::start(&["--hz", "500"]).expect("this test needs redis-server");
        let driver = redis::Client::open(format!("redis://{}", server.address)).unwrap();
        adopting(2, move || test(driver));
    });
}

#[test]
fn diesel_gives_no_wrong_reply_under_cancels() {
    with_diesel(under_cancels);
}

#[test]
fn redis_gives_no_wrong_reply_under_cancels() {
    with_redis(under_cancels);
}

#[test]
fn diesel_gives_no_client_anothers_row() {
    with_diesel(behind_http);
}

#[test]
fn redis_gives_no_client_anothers_reply() {
    with_redis(behind_http);
}

#[test]
fn a_cancelled_request_costs_a_pool_one_connection_at_most() {
    with_diesel(after_one_cancel);
}

#[test]
fn a_cancelled_request_costs_a_pool_of_redis_one_connection_at_most() {
    with_redis(after_one_cancel);
}
