//! One reply to every request, after a delay if you like: a target for `ab -k` and `wrk`.

mod scaffold;

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use scaffold::Service;
use withy::Runtime;
use withy_http::header::{CONTENT_TYPE, HeaderValue};
use withy_http::{Body, Incoming, Response, Result, Server};

/// Answers every HTTP request with "Hello, world!".
#[derive(clap::Parser)]
#[command(name = "http_hello")]
struct Flags {
    #[command(flatten)]
    service: Service<8080>,

    /// Wait this many milliseconds before each reply, as if for a slow back end
    #[arg(long, value_name = "N", default_value_t = 0)]
    delay_ms: u64,
}

fn main() -> ExitCode {
    scaffold::main(|flags: Flags| {
        let delay = Duration::from_millis(flags.delay_ms);
        flags.service.run(Runtime::new(), |server| {
            let server = Server::from(server).max_body_size(u64::MAX);
            server.serve(|request, _| greet(request.into_body(), delay))
        })
    })
}

fn greet(mut body: Incoming, delay: Duration) -> Result<Response<Body>> {
    io::copy(&mut body, &mut io::sink())?;
    if !delay.is_zero() {
        withy::sleep(delay)?; // Only this task sleeps: the worker serves the others.
    }
    let mut response = Response::new("Hello, world!\n".into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    Ok(response)
}
