//! Clients that read slowly over TCP, whose buffers hold megabytes. Only Linux tells what they have taken,
//! and only there does virtual time wait for bytes in flight.
#![cfg(target_os = "linux")]

use std::io::{self, Read, Write};

use rustix::net::sockopt::set_socket_recv_buffer_size;
use withy::net::TcpStream;
use withy::sleep;
use withy_harness::in_virtual_time;
use withy_harness::probes::SECOND;
use withy_http::{Body, Response};

use crate::client::Client;
use crate::fixture::{OverTcp, get, post};
use crate::frames::{Http2, SETTINGS, WINDOW_UPDATE};

/// Serves as many bytes as the path says.
fn site() -> OverTcp {
    OverTcp::serving(|server| {
        server.idle_timeout(10 * SECOND).drain_timeout(1000 * SECOND).serve(|request, _| {
            let length = request.uri().path()[1..].parse()?;
            Ok(Response::new(match request.uri().query() {
                Some(_) => Body::from_reader(io::repeat(b'x').take(length as u64)),
                None => vec![b'x'; length].into(),
            }))
        })
    })
}

/// It reads 50 KB a second.
struct Slow(TcpStream);

impl Slow {
    fn new(site: &OverTcp) -> Self {
        let stream = site.socket();
        set_socket_recv_buffer_size(&stream, 64 << 10).unwrap();
        Self(stream)
    }
}

impl Read for Slow {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let most = buf.len().min(25_000);
        let count = self.0.read(&mut buf[..most])?;
        sleep(SECOND * count as u32 / 50_000)?;
        Ok(count)
    }
}

impl Write for Slow {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        self.0.write(buf)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn http2(site: &OverTcp) -> Http2<Slow> {
    let (mut client, window) = (Http2::new(Slow::new(site)), (6_u32 << 20).to_be_bytes());
    client.send(SETTINGS, 0, 0, &[&[0, 4], &window[..]].concat());
    client.send(WINDOW_UPDATE, 0, 0, &window);
    client
}

#[test]
fn an_http1_client_gets_all_of_its_response_and_is_not_idle_until_then() {
    in_virtual_time(|| {
        let site = site();
        let mut client = Client::new(Slow::new(&site));
        for path in ["/6000000", "/6000000?streamed"] {
            assert_eq!(client.send(get(path)).reply().body.len(), 6_000_000);
        }
        assert_eq!(client.send(get("/1")).reply().said(), "200 x");
    });
}

#[test]
fn an_http2_client_gets_all_of_its_response_and_is_not_idle_until_then() {
    in_virtual_time(|| {
        let site = site();
        for path in ["/6000000", "/6000000?streamed"] {
            let mut client = http2(&site);
            client.get(1, path);
            assert_eq!(client.body().len(), 6_000_000);
            client.get(3, "/1");
            assert_eq!(client.body(), "x");
        }
    });
}

#[test]
fn input_that_comes_late_does_not_cost_a_client_its_last_response() {
    in_virtual_time(|| {
        let site = site();
        let mut client = Client::new(Slow::new(&site));
        client.send(post("/1000000", "Transfer-Encoding: chunked"));
        sleep(5 * SECOND).unwrap();
        assert_eq!(client.send("0\r\n\r\n").reply().body.len(), 1_000_000);
    });
}

#[test]
fn a_drain_waits_until_an_http2_client_has_its_response() {
    in_virtual_time(|| {
        let site = site();
        let mut client = http2(&site);
        client.get(1, "/1000000");
        let mut taken = 0;
        while taken < 1_000_000 {
            let length = client.next(crate::frames::DATA).payload.len();
            site.server.cancel();
            client.send(WINDOW_UPDATE, 0, 0, &(length as u32).to_be_bytes());
            taken += length;
        }
    });
}
