//! The services on withy, with its default limits and timeouts: `http-on-withy JOB plain|batched|virtual [DATABASE]`.

use axum::Router;
use axum::routing::get;
use bench_http::{CONNECTIONS, QUERY};
use bench_kit::cli;
use r2d2_postgres::PostgresConnectionManager;
use r2d2_postgres::postgres::NoTls;
use std::io;
use withy::http::{Server, blocking};
use withy::net::TcpListener;
use withy::{Runtime, VirtualThreads};

fn main() -> io::Result<()> {
    match cli::argument::<String>(2, "a kind of task").as_str() {
        "plain" => Runtime::new().run(serve),
        "batched" => Runtime::new().batch_io(true).run(serve),
        "virtual" => VirtualThreads::new(Runtime::new()).adopt_threads(true).run(serve),
        kind => cli::unknown(kind),
    }?
}

fn serve() -> io::Result<()> {
    let router = match cli::job().as_str() {
        "greet" => None,
        "axum" => Some(bench_http::greeter()),
        "async-query" => Some(bench_http::async_querier()),
        "blocking-query" => Some(blocking_querier()),
        job => cli::unknown(job),
    };
    let listener = TcpListener::bind(cli::ANY_PORT)?;
    cli::announce(listener.local_addr()?);
    match router {
        Some(router) => Server::new(listener).serve_tower(router),
        None => Server::new(listener).serve(|_, _| Ok(bench_http::greeting())),
    }
}

/// A route that makes the query with `postgres` and `r2d2`.
fn blocking_querier() -> Router {
    let manager = PostgresConnectionManager::new(bench_http::database().into(), NoTls);
    // The check is a round trip that `deadpool` does not make.
    let pool = r2d2::Pool::builder().max_size(CONNECTIONS as u32).test_on_check_out(false);
    let pool = pool.build(manager).unwrap();
    let query = move || {
        let row = pool.get().unwrap().query_one(QUERY, &[&41]).unwrap();
        row.get::<_, i32>(0).to_string()
    };
    Router::new().route("/", get(blocking(query)))
}
