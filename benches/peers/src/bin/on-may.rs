//! The jobs on may, with one worker.

use bench_kit::protocol::{Echo, Fib, Protocol, converse};
use bench_kit::{blocking, cli};
use may::coroutine::{self, JoinHandle};
use std::io;
use std::time::Duration;

struct May;

impl blocking::Runtime for May {
    type Handle = JoinHandle<()>;

    fn spawn(task: impl FnOnce() + Send + 'static) -> Self::Handle {
        may::go!(task)
    }

    fn join(handle: Self::Handle) {
        handle.join().unwrap();
    }

    fn yield_now() {
        coroutine::yield_now();
    }

    fn sleep(time: Duration) {
        coroutine::sleep(time);
    }

    fn park() {
        coroutine::park();
    }

    fn unpark(handle: &Self::Handle) {
        handle.coroutine().unpark();
    }

    fn channel() -> (impl Fn(usize) + Send + 'static, impl Iterator<Item = usize> + Send + 'static)
    {
        let (sender, receiver) = may::sync::spsc::channel();
        (move |number| sender.send(number).unwrap(), receiver.into_iter())
    }
}

fn serve<P: Protocol>() -> io::Result<()> {
    let listener = may::net::TcpListener::bind(cli::ANY_PORT)?;
    cli::announce(listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept()?;
        stream.set_nodelay(true)?;
        may::go!(move || converse::<P>(stream));
    }
}

fn main() -> io::Result<()> {
    let job = cli::job();
    may::config().set_workers(1);
    if job == "spawn" {
        // may maps a new stack for each task that its pool has none for.
        let tasks: usize = cli::argument(2, "a number of tasks");
        may::config().set_pool_capacity(may::config().get_pool_capacity().max(tasks + 1));
    }
    let root = may::go!(move || {
        match job.as_str() {
            "fib" => serve::<Fib>()?,
            "echo" => serve::<Echo>()?,
            job => blocking::run::<May>(job),
        }
        Ok(())
    });
    root.join().unwrap()
}
