//! The jobs on withy, through its ordinary API and with its default settings. The fib and HTTP
//! servers are not here: the driver runs the demos themselves.

mod crowd;
mod generators;
mod patterns;
mod workers;

use bench_kit::protocol::{Echo, converse};
use bench_kit::{blocking, cli};
use std::io;
use std::time::Duration;
use withy::fs::{self, File};
use withy::net::TcpListener;
use withy::{JoinHandle, Runtime};

struct Withy;

impl blocking::Runtime for Withy {
    type Handle = JoinHandle<()>;

    fn spawn(task: impl FnOnce() + Send + 'static) -> Self::Handle {
        withy::spawn(task)
    }

    // As in tokio's job, the wait is in the loop itself. `round-trip-in-calls` shows what a call adds.
    #[inline(always)]
    fn join(handle: Self::Handle) {
        handle.join().unwrap();
    }

    fn yield_now() {
        withy::yield_now();
    }

    fn sleep(time: Duration) {
        withy::sleep(time).unwrap();
    }

    fn park() {
        // The error is `unpark`'s doing.
        let _ = withy::task::park();
    }

    fn unpark(handle: &Self::Handle) {
        handle.cancel();
    }

    fn channel() -> (impl Fn(usize) + Send + 'static, impl Iterator<Item = usize> + Send + 'static)
    {
        let (sender, receiver) = withy::channel::unbounded();
        (move |number| sender.send(number).unwrap(), receiver.into_iter())
    }
}

fn echo() -> io::Result<()> {
    let listener = TcpListener::bind(cli::ANY_PORT)?;
    cli::announce(listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept()?;
        stream.set_nodelay(true)?;
        withy::spawn(move || converse::<Echo>(stream));
    }
}

fn files() -> io::Result<()> {
    bench_kit::files::time(
        |path| File::options().read(true).write(true).open(path),
        |path| File::open(path),
        |path| fs::read(path),
    )
}

fn main() -> io::Result<()> {
    let on_workers =
        |job: fn()| Runtime::new().workers(cli::argument(2, "a number of workers")).run(job);
    match cli::job().as_str() {
        "echo" => withy::run(echo),
        "equal" => on_workers(workers::equal),
        "uneven" => on_workers(workers::uneven),
        "round-trip-across" => on_workers(workers::round_trip),
        "slow-round-trip" => on_workers(workers::slow_round_trip),
        "spawn-one" => on_workers(|| workers::spawn_and_join(1)),
        "spawn-four" => on_workers(|| workers::spawn_and_join(4)),
        "pool" => on_workers(workers::trips_to_the_pool),
        "stream" => on_workers(workers::stream),
        "mutex" => on_workers(|| workers::contend(false)),
        "mutex-after-wait" => on_workers(|| workers::contend(true)),
        "burst" => on_workers(patterns::burst),
        "timers" => on_workers(patterns::timers),
        "select" => on_workers(patterns::select),
        "broadcast" => on_workers(patterns::broadcast),
        "watch" => on_workers(patterns::watch),
        "generator" => Runtime::new().run(generators::on_withy),
        "bare-generator" => Runtime::new().run(generators::bare),
        "file" => withy::run(files),
        "crowd" => crowd::count_instructions(cli::argument(2, "a number of tasks")),
        "park-small" => Runtime::new().stack_size(64 * 1024).run(|| blocking::run::<Withy>("park")),
        job => Runtime::new().run(|| blocking::run::<Withy>(job)),
    }
}
