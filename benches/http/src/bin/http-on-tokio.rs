//! The services on hyper and tokio, at their best: one thread, only HTTP/1, and no timers.

use axum::Router;
use bench_kit::cli;
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use std::convert::Infallible;
use std::io;
use tokio::net::{TcpListener, TcpStream};

fn main() -> io::Result<()> {
    match cli::job().as_str() {
        "greet" => greet(false),
        "greet-pipelined" => greet(true),
        "axum" => route(bench_http::greeter()),
        "async-query" => route(bench_http::async_querier()),
        job => cli::unknown(job),
    }
}

fn greet(gathers_responses: bool) -> io::Result<()> {
    let service =
        service_fn(|_| async { Ok::<_, Infallible>(bench_http::greeting::<Full<Bytes>>()) });
    serve(move |stream| {
        http1::Builder::new().pipeline_flush(gathers_responses).serve_connection(stream, service)
    })
}

fn route(router: Router) -> io::Result<()> {
    let service = TowerToHyperService::new(router);
    serve(move |stream| http1::Builder::new().serve_connection(stream, service.clone()))
}

fn serve<F>(converse: impl Fn(TokioIo<TcpStream>) -> F + Send + 'static) -> io::Result<()>
where
    F: Future<Output: Send> + Send + 'static,
{
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    runtime.block_on(runtime.spawn(async move {
        let listener = TcpListener::bind(cli::ANY_PORT).await?;
        cli::announce(listener.local_addr()?);
        loop {
            let (stream, _) = listener.accept().await?;
            stream.set_nodelay(true)?;
            tokio::spawn(converse(TokioIo::new(stream)));
        }
    }))?
}
