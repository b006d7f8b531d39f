//! Blocking and async drivers behind one timeout, with real servers that freeze.

use std::time::Duration;

use axum::routing::{MethodRouter, get};
use axum::{Router, http::StatusCode};
use diesel::r2d2::ConnectionManager;
use diesel::{PgConnection, RunQueryDsl, dsl::sql, sql_types::Integer};
use postgres::NoTls;
use r2d2_postgres::PostgresConnectionManager;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use tower_http::timeout::TimeoutLayer;
use withy::block_on;
use withy::http::{Result, blocking};
use withy_harness::postgres::PostgresServer;

use crate::redis_server::RedisServer;
use crate::site::{KINDS, Site, on};

const PID: &str = "SELECT pg_backend_pid()";

/// A process of the test's own server, stopped until this is dropped.
struct Frozen(i32);

impl Frozen {
    fn new(pid: i32) -> Self {
        // SAFETY: it takes no memory.
        assert!(pid > 1 && unsafe { libc::kill(pid, libc::SIGSTOP) } == 0);
        Self(pid)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        // SAFETY: it takes no memory.
        unsafe { libc::kill(self.0, libc::SIGCONT) };
    }
}

/// `route` makes a handler with a pool of one connection, which answers with the id of the process at its other end.
fn a_freeze_gives_a_504_and_holds_up_no_shutdown(
    route: impl Fn() -> MethodRouter + Clone + Send + 'static,
) {
    for (kind, route) in KINDS.map(|kind| (kind, route.clone())) {
        let _still_frozen = on(kind, move || {
            let route = route();
            let timeout = TimeoutLayer::with_status_code(
                StatusCode::GATEWAY_TIMEOUT,
                Duration::from_millis(100),
            );
            let site = Site::new(
                Router::new().route("/", route.clone()).route("/timed", route.layer(timeout)),
            );
            let pid = || site.get("/").strip_prefix("200 ").unwrap().parse().unwrap();

            let frozen = Frozen::new(pid());
            assert_eq!(site.get("/timed"), "504 ");
            drop(frozen);

            // It has recovered, or this would fail.
            let frozen = Frozen::new(pid());
            assert_eq!(site.get("/timed"), "504 ");
            frozen
        });
    }
}

fn with_postgres(route: fn(&str) -> MethodRouter) {
    let server = PostgresServer::start();
    let config = server.config.clone();
    a_freeze_gives_a_504_and_holds_up_no_shutdown(move || route(&config));
}

#[test]
fn postgres_with_r2d2() {
    with_postgres(|config| {
        let manager = PostgresConnectionManager::new(config.parse().unwrap(), NoTls);
        let pool = r2d2::Pool::builder().max_size(1).build(manager).unwrap();
        get(blocking(move || -> Result<_> {
            Ok(pool.get()?.query_one(PID, &[])?.get::<_, i32>(0).to_string())
        }))
    });
}

#[test]
fn diesel_with_r2d2() {
    with_postgres(|config| {
        let pool = r2d2::Pool::builder()
            .max_size(1)
            .build(ConnectionManager::<PgConnection>::new(config))
            .unwrap();
        get(blocking(move || -> Result<_> {
            Ok(sql::<Integer>(PID).get_result::<i32>(&mut pool.get()?)?.to_string())
        }))
    });
}

#[test]
fn sqlx_under_block_on() {
    with_postgres(|config| {
        let folder = config.strip_prefix("host=").unwrap().split(' ').next().unwrap();
        let options = PgConnectOptions::new().socket(folder).username("test").database("postgres");
        let pool = block_on(PgPoolOptions::new().max_connections(1).connect_with(options))
            .unwrap()
            .unwrap();
        get(blocking(move || -> Result<_> {
            Ok(block_on(sqlx::query_scalar::<_, i32>(PID).fetch_one(&pool))??.to_string())
        }))
    });
}

#[test]
fn deadpool_in_an_async_handler() {
    with_postgres(|config| {
        let manager = deadpool_postgres::Manager::new(config.parse().unwrap(), NoTls);
        let pool = deadpool_postgres::Pool::builder(manager).max_size(1).build().unwrap();
        get(|| async move {
            pool.get()
                .await
                .unwrap()
                .query_one(PID, &[])
                .await
                .unwrap()
                .get::<_, i32>(0)
                .to_string()
        })
    });
}

#[test]
fn redis_with_r2d2() {
    let server = RedisServer::start(&[]).expect("this test needs redis-server");
    let url = format!("redis://{}", server.address);
    a_freeze_gives_a_504_and_holds_up_no_shutdown(move || {
        let pool =
            r2d2::Pool::builder().max_size(1).build(redis::Client::open(&*url).unwrap()).unwrap();
        get(blocking(move || -> Result<_> {
            let info: String = redis::cmd("INFO").arg("server").query(&mut *pool.get()?)?;
            Ok(info
                .lines()
                .find_map(|line| line.strip_prefix("process_id:"))
                .ok_or("no id")?
                .to_owned())
        }))
    });
}
