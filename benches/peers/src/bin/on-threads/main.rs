//! The jobs on the system's threads.

mod http;

use bench_kit::protocol::{Echo, Fib, Protocol, converse};
use bench_kit::{blocking, cli};
use std::io;
use std::net::TcpListener;
use std::thread::{self, JoinHandle};
use std::time::Duration;

struct Threads;

impl blocking::Runtime for Threads {
    type Handle = JoinHandle<()>;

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
        let (sender, receiver) = std::sync::mpsc::channel();
        (move |number| sender.send(number).unwrap(), receiver.into_iter())
    }
}

fn serve<P: Protocol>() -> io::Result<()> {
    let listener = TcpListener::bind(cli::ANY_PORT)?;
    cli::announce(listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept()?;
        stream.set_nodelay(true)?;
        thread::Builder::new().spawn(move || converse::<P>(stream))?;
    }
}

fn main() -> io::Result<()> {
    match cli::job().as_str() {
        "fib" => serve::<Fib>()?,
        "echo" => serve::<Echo>()?,
        "file" => bench_kit::files::time_std()?,
        "http" => {
            let delay = Duration::from_millis(cli::argument(3, "a delay in milliseconds"));
            http::serve(cli::argument(2, "a number of threads"), delay)?;
        }
        job => blocking::run::<Threads>(job),
    }
    Ok(())
}
