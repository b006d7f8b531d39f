//! Handlers that fail or panic: what the client gets, and what the log says.

use std::io;

use log::LevelFilter;
use withy_harness::probes::unwind;
use withy_harness::{alone, capture_logs, logs, on_each_runtime, on_workers};
use withy_http::{Body, Response};

use crate::fixture::{Site, get, post};
use crate::frames::{HEADERS, RST_STREAM, SERVER_ERROR};
use crate::place::PEER;

fn failing() -> Site {
    Site::of(|request, _| {
        let (head, body) = (Response::builder(), || Body::from("hello"));
        let streamed = || Body::from_reader(&b"hello"[..]);
        Ok(match request.uri().path() {
            "/" => Response::new(body()),
            "/error" => return Err(io::read_to_string(request.into_body())?.into()),
            "/panic" => panic!("{}", io::read_to_string(request.into_body())?),
            "/wrong-length" => head.header("content-length", 6).body(body())?,
            "/no-length" => head.header("content-length", "five").body(body())?,
            "/interim" => head.status(103).body(Body::empty())?,
            "/no-upgrade" => head.status(101).body(Body::empty())?,
            "/no-101" => Response::new(Body::upgrade(|_| Ok(()))),
            "/short" => head.header("content-length", 6).body(streamed())?,
            "/long" => head.header("content-length", 4).body(streamed())?,
            path => {
                let panics = path == "/panic-in-body";
                Response::new(Body::from_writer(move |out| {
                    out.write_all(b"half")?;
                    if panics {
                        unwind("out of ink");
                    }
                    Err("out of ink".into())
                }))
            }
        })
    })
}

#[test]
fn a_failure_before_the_response_gives_a_500_and_the_connection_goes_on() {
    on_each_runtime(|| {
        let site = failing();
        let (mut client, mut multiplexed) = (site.connect(), site.http2());
        let paths = [
            "/error",
            "/panic",
            "/wrong-length",
            "/no-length",
            "/interim",
            "/no-upgrade",
            "/no-101",
        ];
        for (path, stream) in paths.into_iter().zip((1..).step_by(2)) {
            assert_eq!(
                client.send(get(path)).reply().said(),
                "500 internal server error\n",
                "{path}"
            );
            multiplexed.get(stream, path);
            assert_eq!(multiplexed.next(HEADERS).payload[0], SERVER_ERROR, "{path}");
        }
        assert_eq!(client.send(get("/")).reply().said(), "200 hello");
    });
}

#[test]
fn a_failure_in_the_body_breaks_the_response_off_so_that_the_client_can_tell() {
    on_each_runtime(|| {
        let site = failing();
        for path in ["/error-in-body", "/panic-in-body"] {
            let mut client = site.send(get(path));
            assert_eq!(client.head().status, 200);
            assert_eq!([client.chunk(), client.chunk()], [Some(b"half".to_vec()), None]);
        }
        for (path, sent) in [("/short", "hello"), ("/long", "")] {
            let mut client = site.send(get(path));
            assert_eq!(client.head().status, 200);
            assert_eq!(io::read_to_string(client.0).unwrap(), sent);
        }
        let mut multiplexed = site.http2();
        for (path, stream) in [("/error-in-body", 1), ("/short", 3), ("/long", 5)] {
            multiplexed.get(stream, path);
            assert_eq!(multiplexed.next(RST_STREAM).stream, stream);
        }
    });
}

#[test]
fn each_failure_is_one_line_of_the_log_with_the_clients_bytes_escaped() {
    alone(|| {
        capture_logs(LevelFilter::Info);
        withy_harness::on(withy::Runtime::new().stall_warning(None), || {
            let site = failing();
            for path in ["/error?secret", "/panic"] {
                site.send(post(path, "Content-Length: 4") + "a\n\x1bb").reply();
            }
            io::read_to_string(site.send(get("/\u{9b}")).0).unwrap();
        });
        let expected = [
            r"WARN POST /error from PEER failed: a\n\u{1b}b",
            r"ERROR POST /panic from PEER panicked: a\n\u{1b}b",
            r"WARN GET /\u{9b} from PEER failed: out of ink",
        ];
        let without_port = |line: String| match line.split_once(PEER) {
            Some((start, rest)) => {
                format!("{start}PEER{}", rest.trim_start_matches(char::is_numeric))
            }
            None => line,
        };
        assert_eq!(logs().into_iter().map(without_port).collect::<Vec<_>>(), expected);
    });
}

#[test]
fn what_clients_do_wrong_is_not_logged_above_debug() {
    alone(|| {
        capture_logs(LevelFilter::Debug);
        on_workers(1, || {
            let site = Site::with(|server| server.max_body_size(1));
            site.send("nonsense\r\n\r\n").reply();
            site.send(post("/count", "Transfer-Encoding: chunked") + "2\r\nhi\r\n").reply();
            site.send(get("/endless")).head();
            site.wait_for("stopped writing");
            let client = site.send(get("/hang"));
            site.wait_for("hanging");
            drop(client);
            site.wait_for("cancelled");
        });
        let about_clients: Vec<_> = logs().into_iter().filter(|it| it.contains(PEER)).collect();
        assert!(about_clients.len() >= 4, "{about_clients:#?}");
        assert!(about_clients.iter().all(|line| line.starts_with("DEBUG")), "{about_clients:#?}");
    });
}
