//! A small HTTP server: a greeting, an echo that streams, and a handler that blocks.

mod scaffold;

use std::process::ExitCode;
use std::time::Duration;

use withy::Runtime;
use withy_http::{
    Body, Connection, Incoming, Method, Request, Response, Result, Server, StatusCode,
};

/// Serves GET /, POST /echo and GET /sleep/MS, over HTTP/1.0, HTTP/1.1 and HTTP/2.
#[derive(clap::Parser)]
#[command(name = "hello")]
struct Flags {
    #[command(flatten)]
    service: scaffold::Service<8080>,

    /// The largest body that /echo takes
    #[arg(long, value_name = "BYTES", default_value_t = 4 << 30)]
    max_body_size: u64,

    /// How long requests in flight get after a signal
    #[arg(long, value_name = "SECONDS", value_parser = scaffold::seconds, default_value = "5")]
    drain_timeout: Duration,
}

fn main() -> ExitCode {
    scaffold::main(|flags: Flags| {
        flags.service.run(Runtime::new(), |server| {
            let server = Server::from(server).max_body_size(flags.max_body_size);
            server.drain_timeout(flags.drain_timeout).serve(route)
        })
    })
}

fn route(request: Request<Incoming>, connection: &Connection) -> Result<Response<Body>> {
    let is_get = matches!(*request.method(), Method::GET | Method::HEAD);
    match request.uri().path() {
        "/" if is_get => text(StatusCode::OK, GREETING),
        "/" => not_allowed("GET, HEAD"),
        "/echo" if request.method() == Method::POST => {
            Ok(Response::new(Body::from_reader(request.into_body())))
        }
        "/echo" => not_allowed("POST"),
        path => match path.strip_prefix("/sleep/").map(str::parse) {
            None => text(StatusCode::NOT_FOUND, "there is no such page\n"),
            Some(_) if !is_get => not_allowed("GET, HEAD"),
            Some(Err(_)) => {
                text(StatusCode::BAD_REQUEST, "expected a whole number of milliseconds\n")
            }
            Some(Ok(millis)) => {
                nap(Duration::from_millis(millis), connection)?;
                text(StatusCode::OK, GREETING)
            }
        },
    }
}

/// A long nap ends when its client has left. A short one goes on, since `nc` looks the same, and still reads.
fn nap(time: Duration, connection: &Connection) -> Result<()> {
    let is_long = time > Duration::from_secs(5);
    Ok(if is_long { connection.gone().run(|| withy::sleep(time)) } else { withy::sleep(time) }?)
}

const GREETING: &str = "Hello, world!\n";

fn text(status: StatusCode, text: &'static str) -> Result<Response<Body>> {
    Ok(Response::builder().status(status).header("content-type", "text/plain").body(text.into())?)
}

fn not_allowed(allowed: &str) -> Result<Response<Body>> {
    let head = Response::builder().status(StatusCode::METHOD_NOT_ALLOWED).header("allow", allowed);
    Ok(head.body(format!("this page takes only {allowed}\n").into())?)
}
