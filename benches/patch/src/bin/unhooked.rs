//! The jobs in a program that does not link withy-patch. Redis's clients get a thread each.

use bench_kit::cli;
use bench_patch::{serve_tiny_http, time_redis, time_writes};

fn main() {
    match cli::job().as_str() {
        "thread" => time_writes(),
        "task" => withy::run(time_writes),
        "tiny-http" => serve_tiny_http(),
        "redis" => time_redis(|clients| {
            let threads: Vec<_> = clients.into_iter().map(std::thread::spawn).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).sum()
        }),
        job => cli::unknown(job),
    }
}
