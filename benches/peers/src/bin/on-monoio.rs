//! The fib server on monoio, which does all its I/O through io_uring.

use bench_kit::cli;
use bench_kit::protocol::{Fib, Protocol};
use monoio::io::{AsyncReadRent, AsyncWriteRentExt};
use monoio::net::{TcpListener, TcpStream};
use std::io;

fn main() -> io::Result<()> {
    match cli::job().as_str() {
        "fib" => monoio::RuntimeBuilder::<monoio::IoUringDriver>::new().build()?.block_on(accept()),
        job => cli::unknown(job),
    }
}

async fn accept() -> io::Result<()> {
    let listener = TcpListener::bind(cli::ANY_PORT)?;
    cli::announce(listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        monoio::spawn(converse(stream));
    }
}

/// Each call takes its buffer, and gives it back with the result.
async fn converse(mut stream: TcpStream) -> io::Result<()> {
    let mut protocol = Fib::default();
    let (mut input, mut output) = (Vec::with_capacity(Fib::BUFFER), Vec::new());
    loop {
        let result;
        (result, input) = stream.read(input).await;
        if result? == 0 {
            return Ok(());
        }
        output.clear();
        output.extend_from_slice(protocol.answer(&input));
        let result;
        (result, output) = stream.write_all(output).await;
        result?;
    }
}
