//! HTTP/1.0 and 1.1 with keep-alive, as plain blocking code: a target for `ab -k` and `wrk`.

mod scaffold;

use std::io::{self, BufRead, BufReader, ErrorKind::UnexpectedEof, Read, Write};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use scaffold::{Service, hang_up, hang_up_at_stop, has_late_input, wait_for_request};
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
    while wait_for_request(&mut reader, stream, stopping)? {
        let mut bytes = Vec::with_capacity(256);
        let head = read_head(&mut reader, &mut bytes)?;
        let wants_body = !bytes.starts_with(b"HEAD ");
        let head = match head {
            Ok(head) => head,
            Err(status) => return refuse(stream, status, wants_body),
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

        let is_last =
            stopping.is_cancelled() && reader.buffer().is_empty() && !has_late_input(stream);
        let keep_alive = head.keep_alive && !is_last;
        stream.write_all(reply("200 OK", "Hello, world!\n", wants_body, keep_alive).as_bytes())?;
        if !keep_alive {
            break;
        }
    }
    // More requests may be on their way, even behind one that asked for the close.
    if stopping.is_cancelled() {
        hang_up_at_stop(stream);
    } else {
        hang_up(stream);
    }
    Ok(())
}

/// Reads a head into `bytes` a line at a time, so that the next request stays in `reader`. Each line
/// is checked alone, so that junk is refused at once, and the whole is parsed when it is complete.
fn read_head(reader: &mut impl BufRead, bytes: &mut Vec<u8>) -> io::Result<Result<Head, Refusal>> {
    let mut reader = reader.take(MAX_HEAD as u64);
    for index in 0.. {
        let start = bytes.len();
        reader.read_until(b'\n', bytes)?;
        let is_valid = match &bytes[start..] {
            b"\n" | b"\r\n" => break,
            [.., b'\n'] if index > MAX_HEADERS => return Ok(Err(HEAD_TOO_LARGE)),
            line @ [.., b'\n'] if index == 0 => httparse::Request::new(&mut []).parse(line).is_ok(),
            line @ [.., b'\n'] => {
                httparse::parse_headers(line, &mut [httparse::EMPTY_HEADER]).is_ok()
            }
            _ if bytes.len() == MAX_HEAD => return Ok(Err(HEAD_TOO_LARGE)),
            _ => false,
        };
        if !is_valid {
            return Ok(Err(BAD_REQUEST));
        }
    }
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    Ok(match request.parse(bytes) {
        Ok(httparse::Status::Complete(_)) => interpret(&request),
        _ => Err(BAD_REQUEST),
    })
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
    let hosts = request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case("Host"));
    if !(usize::from(is_1_1)..=1).contains(&hosts.count()) {
        return Err(BAD_REQUEST);
    }
    Ok(Head {
        body_len: String::from_utf8_lossy(length).parse().map_err(|_| BAD_REQUEST)?,
        expects_continue: is_1_1 && has("Expect", b"100-continue"),
        keep_alive: !has("Connection", b"close") && (is_1_1 || has("Connection", b"keep-alive")),
    })
}

fn skip_body(reader: &mut impl BufRead, len: u64) -> io::Result<()> {
    if io::copy(&mut reader.take(len), &mut io::sink())? < len {
        return Err(io::Error::new(UnexpectedEof, "the request's body was cut short"));
    }
    Ok(())
}

fn reply(status: &str, body: &str, wants_body: bool, keep_alive: bool) -> String {
    let date = httpdate::HttpDate::from(SystemTime::now());
    let connection = if keep_alive { "keep-alive" } else { "close" };
    let (len, body) = (body.len(), if wants_body { body } else { "" });
    format!(
        "HTTP/1.1 {status}\r\n\
         Date: {date}\r\n\
         Content-Type: text/plain\r\n\
         Content-Length: {len}\r\n\
         Connection: {connection}\r\n\r\n{body}"
    )
}

fn refuse(mut stream: &TcpStream, status: Refusal, wants_body: bool) -> io::Result<()> {
    stream.write_all(reply(status, &format!("{status}\n"), wants_body, false).as_bytes())?;
    hang_up(stream);
    Err(io::Error::other(status))
}
