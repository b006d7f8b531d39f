//! What the HTTP servers share: the greeting, the query, and axum's `async` routes.

use axum::Router;
use axum::routing::get;
use bench_kit::cli;
use deadpool_postgres::tokio_postgres::{Config, NoTls};
use deadpool_postgres::{Manager, Pool};
use hyper::{Response, header};

const GREETING: &str = "Hello, world!\n";
/// It is prepared anew for each request, as a query that is given as text is. Its argument is 41.
pub const QUERY: &str = "SELECT $1::int + 1";
/// The size of each pool.
pub const CONNECTIONS: usize = 8;

/// The response to every request, without axum.
pub fn greeting<B: From<&'static str>>() -> Response<B> {
    let mut response = Response::new(GREETING.into());
    let plain = header::HeaderValue::from_static("text/plain");
    response.headers_mut().insert(header::CONTENT_TYPE, plain);
    response
}

/// The greeting as a route.
pub fn greeter() -> Router {
    Router::new().route("/", get(|| async { GREETING }))
}

/// The database that the program's last argument names.
pub fn database() -> Config {
    cli::argument(std::env::args().len() - 1, "a connection string")
}

/// A route that makes the query with `tokio-postgres` and `deadpool`.
pub fn async_querier() -> Router {
    let pool =
        Pool::builder(Manager::new(database(), NoTls)).max_size(CONNECTIONS).build().unwrap();
    let query = || async move {
        let row = pool.get().await.unwrap().query_one(QUERY, &[&41]).await.unwrap();
        row.get::<_, i32>(0).to_string()
    };
    Router::new().route("/", get(query))
}
