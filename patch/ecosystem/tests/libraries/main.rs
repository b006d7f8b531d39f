//! Published crates, unedited, on virtual threads. A test that waits has a crowd wait at once, on one
//! worker, and counts the kernel's threads meanwhile.

mod c_code;
mod cancelled_requests;
mod databases;
mod locks;
mod profiler;
#[path = "../../../tests/libraries/redis_server.rs"]
mod redis_server;
#[path = "../../../tests/threads/stage.rs"]
#[allow(dead_code)]
mod stage;
mod thread_locals;
mod web;
