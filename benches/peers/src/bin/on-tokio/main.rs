//! The jobs on tokio. Each runtime has only the drivers that its job needs, which is tokio's best.

mod files;
mod one_worker;
mod patterns;
mod servers;
mod workers;

use bench_kit::cli;
use bench_kit::protocol::{Echo, Fib};
use bench_kit::timing::time_each;
use bench_kit::workload::{ARMS, BURST, LOCKERS, LOCKS};
use std::time::Duration;
use tokio::runtime::Runtime;

fn main() -> std::io::Result<()> {
    let count = || cli::argument::<usize>(2, "a number");
    match cli::job().as_str() {
        "fib" => servers::serve::<Fib>(None)?,
        "fib-timeout" => servers::serve::<Fib>(Some(Duration::from_secs(count() as u64)))?,
        "fib-across" => servers::serve_on_workers::<Fib>(count())?,
        "echo" => servers::serve::<Echo>(None)?,
        "yield" => one_worker::take_turns(count()),
        "spawn" => one_worker::spawn_and_join(count()),
        "round-trip" => time(one_worker::runtime(), 1, one_worker::round_trips),
        "park" => one_worker::park(count()),
        "equal" => time(workers::runtime(count()), 1, workers::equal),
        "uneven" => time(workers::runtime(count()), 1, workers::uneven),
        "round-trip-across" => time(workers::runtime(count()), 1, one_worker::round_trips),
        "spawn-one" => time(workers::runtime(count()), 1, |runs| workers::spawn_and_join(1, runs)),
        "spawn-four" => time(workers::runtime(count()), 4, |runs| workers::spawn_and_join(4, runs)),
        "pool" => time(workers::runtime(count()), 1, workers::trips_to_the_pool),
        "stream" => time(workers::runtime(count()), 1, workers::stream),
        "file" => files::run(),
        job @ ("mutex" | "mutex-after-wait") => {
            let contend = |runs| workers::contend(job != "mutex", runs);
            time(patterns::runtime(count()), LOCKERS * LOCKS, contend);
        }
        "burst" => time(patterns::runtime(count()), BURST, patterns::burst),
        "timers" => patterns::timers(count()),
        "select" => time(patterns::runtime(count()), ARMS, patterns::select),
        "broadcast" => patterns::broadcast(count()),
        "watch" => patterns::watch(count()),
        job => cli::unknown(job),
    }
    Ok(())
}

/// `time_each`, with each run in a task: the future in `block_on` is scheduled more slowly.
fn time<F>(runtime: Runtime, batch: usize, run: impl Fn(usize) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    time_each(batch, |batches| runtime.block_on(runtime.spawn(run(batches))).unwrap());
}

/// Spawns `count` tasks, and then waits for them all.
async fn side_by_side<F>(count: usize, task: impl Fn() -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let handles: Vec<_> = (0..count).map(|_| tokio::spawn(task())).collect();
    for handle in handles {
        handle.await.unwrap();
    }
}
