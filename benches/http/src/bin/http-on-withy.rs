//! The greeting on withy-http, with its default limits and timeouts.

use bench_kit::cli;
use withy::net::TcpListener;
use withy_http::{Response, Server, header};

fn main() -> std::io::Result<()> {
    let is_batched = cli::argument(1, "whether to batch socket calls");
    withy::Runtime::new().batch_io(is_batched).run(|| {
        let listener = TcpListener::bind(cli::ANY_PORT)?;
        cli::announce(listener.local_addr()?);
        Server::new(listener).serve(|_, _| {
            let mut response = Response::new("Hello, world!\n".into());
            let plain = header::HeaderValue::from_static("text/plain");
            response.headers_mut().insert(header::CONTENT_TYPE, plain);
            Ok(response)
        })
    })?
}
