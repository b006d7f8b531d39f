//! The jobs in a program that links withy-patch. Redis's clients get a patched task each.

#![allow(unsafe_code)]

use bench_kit::cli;
use bench_patch::{time_redis, time_writes};
use withy::JoinHandle;

fn spawn_patched<T: Send + 'static>(task: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    // SAFETY: no task here holds a thread's lock or a thread-local across a blocking call.
    withy::spawn(|| unsafe { withy_patch::patched(task) })
}

/// Writes from a task that is not patched, while another one waits inside `patched`.
fn write_beside_a_patched_task() {
    spawn_patched(withy::task::park);
    withy::yield_now();
    time_writes();
}

fn main() {
    match cli::job().as_str() {
        "thread" => time_writes(),
        "task" => withy::run(time_writes),
        "beside-patched" => withy::run(write_beside_a_patched_task),
        "redis" => withy::run(|| {
            time_redis(|clients| {
                let tasks: Vec<_> = clients.into_iter().map(spawn_patched).collect();
                tasks.into_iter().map(|task| task.join().unwrap()).sum()
            })
        }),
        job => cli::unknown(job),
    }
}
