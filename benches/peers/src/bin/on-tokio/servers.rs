//! A task for each connection.

use bench_kit::cli;
use bench_kit::protocol::Protocol;
use std::io;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// On one thread.
pub fn serve<P: Protocol>(read_timeout: Option<Duration>) -> io::Result<()> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    if read_timeout.is_some() {
        builder.enable_time();
    }
    let runtime = builder.enable_io().build()?;
    runtime.block_on(runtime.spawn(accept::<P>(read_timeout)))?
}

pub fn serve_on_workers<P: Protocol>(workers: usize) -> io::Result<()> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_io().build()?;
    runtime.block_on(runtime.spawn(accept::<P>(None)))?
}

async fn accept<P: Protocol>(read_timeout: Option<Duration>) -> io::Result<()> {
    let listener = TcpListener::bind(cli::ANY_PORT).await?;
    cli::announce(listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        tokio::spawn(converse::<P>(stream, read_timeout));
    }
}

async fn converse<P: Protocol>(mut stream: TcpStream, limit: Option<Duration>) -> io::Result<()> {
    let mut protocol = P::default();
    let mut buffer = Vec::with_capacity(P::BUFFER);
    loop {
        buffer.clear();
        let read = stream.read_buf(&mut buffer);
        let count = match limit {
            Some(limit) => tokio::time::timeout(limit, read).await??,
            None => read.await?,
        };
        if count == 0 {
            return Ok(());
        }
        stream.write_all(protocol.answer(&buffer)).await?;
    }
}
