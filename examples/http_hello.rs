//! HTTP/1.0 and 1.1 with keep-alive, as plain blocking code: a target for `ab -k` and `wrk`.

mod scaffold;

use std::io::{self, BufRead, BufReader, ErrorKind::UnexpectedEof, Read, Write};
use std::process::ExitCode;
use std::time::Duration;

use scaffold::{Service, hang_up, wait_for_request};
use withy::net::TcpStream;
use withy::{CancelToken, Runtime};

const MAX_HEAD: usize = 16 * 1024;
const MAX_HEADERS: usize = 100;

const BAD_REQUEST: &str = "400 Bad Request";
const LENGTH_REQUIRED: &str = "411 Length Required";
const HEAD_TOO_LARGE: &str = "431 Request Header Fields Too Large";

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

/// What matters here of a request's first line and headers.
struct Head {
    body_len: u64,
    expects_continue: bool,
    keep_alive: bool,
    wants_body: bool,
}

/// The status that turns a request away.
type Refusal = &'static str;

fn main() -> ExitCode {
    scaffold::main(|flags: Flags| {
        let delay = Duration::from_millis(flags.delay_ms);
        flags.service.run(Runtime::new(), |server| {
            server.serve(|stream, stopping| handle(&stream, stopping, delay))
        })
    })
}

fn handle(mut stream: &TcpStream, stopping: &CancelToken, delay: Duration) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(2048, stream);
    while wait_for_request(&mut reader, stopping)? {
        let head = match read_head(&mut reader)? {
            Ok(head) => head,
            Err(status) => return refuse(stream, status),
        };
        if head.expects_continue {
            stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
        }
        if head.body_len > 0 {
            skip_body(&mut reader, head.body_len)?;
        }
        if !delay.is_zero() {
            withy::sleep(delay)?; // Only this task sleeps: the worker serves the others.
        }

        let is_last = stopping.is_cancelled() && reader.buffer().is_empty();
        let keep_alive = head.keep_alive && !is_last;
        let text = "Hello, world!\n";
        let mut reply = reply_head("200 OK", text, keep_alive);
        if head.wants_body {
            reply += text;
        }
        stream.write_all(reply.as_bytes())?;
        if !keep_alive {
            break;
        }
    }
    Ok(())
}

/// Reads a line at a time, so that junk is refused at once, and the next request stays in `reader`.
fn read_head(reader: &mut impl BufRead) -> io::Result<Result<Head, Refusal>> {
    let mut reader = reader.take(MAX_HEAD as u64);
    let mut bytes = Vec::with_capacity(256);
    while reader.read_until(b'\n', &mut bytes)? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes) {
            Ok(httparse::Status::Partial) => {}
            Ok(httparse::Status::Complete(_)) => return Ok(interpret(&request)),
            Err(httparse::Error::TooManyHeaders) => return Ok(Err(HEAD_TOO_LARGE)),
            Err(_) => return Ok(Err(BAD_REQUEST)),
        }
    }
    Ok(Err(if bytes.len() == MAX_HEAD { HEAD_TOO_LARGE } else { BAD_REQUEST }))
}

fn interpret(request: &httparse::Request) -> Result<Head, Refusal> {
    let values = |name: &'static str| {
        let headers =
            request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
        headers.flat_map(|header| header.value.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
    };
    let has = |name, token: &[u8]| values(name).any(|value| value.eq_ignore_ascii_case(token));

    if values("Transfer-Encoding").next().is_some() {
        return Err(LENGTH_REQUIRED);
    }
    let length = values("Content-Length").next().unwrap_or(b"0");
    if !length.iter().all(u8::is_ascii_digit)
        || values("Content-Length").any(|other| other != length)
    {
        return Err(BAD_REQUEST);
    }
    let is_1_1 = request.version == Some(1);
    Ok(Head {
        body_len: String::from_utf8_lossy(length).parse().map_err(|_| BAD_REQUEST)?,
        expects_continue: is_1_1 && has("Expect", b"100-continue"),
        keep_alive: !has("Connection", b"close") && (is_1_1 || has("Connection", b"keep-alive")),
        wants_body: request.method != Some("HEAD"),
    })
}

fn skip_body(reader: &mut impl BufRead, len: u64) -> io::Result<()> {
    if io::copy(&mut reader.take(len), &mut io::sink())? < len {
        return Err(io::Error::new(UnexpectedEof, "the request's body was cut short"));
    }
    Ok(())
}

fn reply_head(status: &str, body: &str, keep_alive: bool) -> String {
    let connection = if keep_alive { "keep-alive" } else { "close" };
    format!(
        "HTTP/1.1 {status}\r\n\
         Content-Type: text/plain\r\n\
         Content-Length: {}\r\n\
         Connection: {connection}\r\n\r\n",
        body.len()
    )
}

fn refuse(mut stream: &TcpStream, status: Refusal) -> io::Result<()> {
    let text = format!("{status}\n");
    stream.write_all((reply_head(status, &text, false) + &text).as_bytes())?;
    hang_up(stream);
    Err(io::Error::other(status))
}
