//! Serves many HTTP clients from PostgreSQL, through a small `r2d2` pool.
//!
//! `postgres_service 'host=127.0.0.1 user=postgres' [ADDRESS]`, and then `curl ADDRESS/360` gives the
//! divisors of 360. `serve` is ordinary threaded code. Only `main` knows of withy, and has all its
//! threads, with those inside `tiny_http` and `r2d2`, run on two workers.

use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, thread};

use r2d2_postgres::PostgresConnectionManager;
use r2d2_postgres::postgres::NoTls;
use tiny_http::{Response, Server};
use withy::Runtime;
use withy_patch::VirtualThreads;

type Pool = r2d2::Pool<PostgresConnectionManager<NoTls>>;
type Failure = Box<dyn Error + Send + Sync>;

const LARGEST: i32 = 1_000_000;

fn main() -> ExitCode {
    let threads = VirtualThreads::new(Runtime::new().workers(2)).adopt_threads(true);
    match threads.run(serve).map_err(Failure::from).flatten() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn serve() -> Result<(), Failure> {
    let database = env::args().nth(1).ok_or("usage: postgres_service DATABASE [ADDRESS]")?;
    let address = env::args().nth(2).unwrap_or("127.0.0.1:8080".to_owned());
    let manager = PostgresConnectionManager::new(database.parse()?, NoTls);
    let builder = Pool::builder().max_size(8).connection_timeout(Duration::from_secs(30));
    let pool = builder.build(manager).map_err(|error| format!("no database: {error}"))?;
    let server =
        Server::http(&address).map_err(|error| format!("cannot use {address}: {error}"))?;
    println!("listening on {}", server.server_addr());

    for request in server.incoming_requests() {
        let pool = pool.clone();
        thread::spawn(move || {
            let (status, text) = answer(&pool, request.url());
            // An error here means that the client has gone.
            let _ = request.respond(Response::from_string(text + "\n").with_status_code(status));
        });
    }
    Ok(())
}

fn answer(pool: &Pool, path: &str) -> (u16, String) {
    let Ok(number @ 1..=LARGEST) = path.trim_start_matches('/').parse() else {
        return (400, format!("ask for a number from 1 to {LARGEST}, such as /360"));
    };
    match divisors(pool, number) {
        Ok(divisors) => (200, divisors),
        Err(error) => (503, format!("the database failed: {error}")),
    }
}

fn divisors(pool: &Pool, number: i32) -> Result<String, Failure> {
    let query = "SELECT string_agg(d::text, ' ' ORDER BY d) \
                 FROM generate_series(1, $1::int) AS d WHERE $1::int % d = 0";
    Ok(pool.get()?.query_one(query, &[&number])?.try_get(0)?)
}
