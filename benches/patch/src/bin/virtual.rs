//! The jobs on virtual threads, on one worker. One whose name starts with `adopted-` uses only std.

use bench_kit::{blocking, cli};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;
use withy_patch::VirtualThreads;

struct Spawned;

impl blocking::Runtime for Spawned {
    type Handle = withy::JoinHandle<()>;

    fn spawn(task: impl FnOnce() + Send + 'static) -> Self::Handle {
        withy::spawn(task)
    }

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

struct Adopted;

impl blocking::Runtime for Adopted {
    type Handle = thread::JoinHandle<()>;

    fn spawn(task: impl FnOnce() + Send + 'static) -> Self::Handle {
        thread::spawn(task)
    }

    fn join(handle: Self::Handle) {
        handle.join().unwrap();
    }

    fn yield_now() {
        thread::yield_now();
    }

    fn sleep(time: Duration) {
        thread::sleep(time);
    }

    fn park() {
        thread::park();
    }

    fn unpark(handle: &Self::Handle) {
        handle.thread().unpark();
    }

    fn channel() -> (impl Fn(usize) + Send + 'static, impl Iterator<Item = usize> + Send + 'static)
    {
        let (sender, receiver) = mpsc::channel();
        (move |number| sender.send(number).unwrap(), receiver.into_iter())
    }
}

fn main() -> std::io::Result<()> {
    let job = cli::job();
    let root = || match job.strip_prefix("adopted-") {
        Some("tiny-http") => bench_patch::serve_tiny_http(),
        Some("file") => bench_kit::files::time_std().unwrap(),
        Some(job) => blocking::run::<Adopted>(job),
        None => blocking::run::<Spawned>(&job),
    };
    VirtualThreads::new(withy::Runtime::new()).adopt_threads(true).run(root)
}
