//! axum, tower-http and tokio's libraries as they are published, on virtual threads and on kernel threads.

mod databases;
mod futures;
mod layers;
#[path = "../../../tests/libraries/redis_server.rs"]
mod redis_server;
mod site;
mod streams;
