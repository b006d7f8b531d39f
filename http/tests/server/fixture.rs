//! A server as a task, and its clients.

use std::io;
use std::time::Duration;

use withy::net::{SocketAddr, TcpListener, TcpStream};
use withy::{JoinHandle, time};
use withy_harness::portable::LocalStream;
use withy_harness::probes::Journal;
use withy_http::{Body, Connection, Incoming, Request, Response, Result, Server};

use crate::client::Client;
use crate::frames::Http2;
use crate::place::{Listener, Place};

pub struct Site {
    place: Place,
    server: Option<JoinHandle<io::Result<()>>>,
    /// What the handlers of `routes` have noted.
    pub journal: Journal,
}

impl Site {
    pub fn serving(
        serve: impl FnOnce(Server<Listener>) -> io::Result<()> + Send + 'static,
    ) -> Self {
        let (listener, place) = Place::listen();
        let server = Server::new(listener);
        Self { place, server: Some(withy::spawn(|| serve(server))), journal: Journal::default() }
    }

    pub fn of(
        handler: impl Fn(Request<Incoming>, &Connection) -> Result<Response<Body>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self::serving(|server| server.serve(handler))
    }

    /// Serves `routes`, with these settings.
    pub fn with(set: impl FnOnce(Server<Listener>) -> Server<Listener> + Send + 'static) -> Self {
        let journal = Journal::default();
        let theirs = journal.clone();
        let mut site = Self::serving(move |server| {
            set(server).serve(|request, connection| routes(request, connection, &theirs))
        });
        site.journal = journal;
        site
    }

    pub fn new() -> Self {
        Self::with(|server| server)
    }

    pub fn socket(&self) -> LocalStream {
        self.place.connect()
    }

    pub fn connect(&self) -> Client {
        Client::new(self.socket())
    }

    pub fn http2(&self) -> Http2 {
        Http2::new(self.socket())
    }

    /// Sends `request` on a new connection.
    pub fn send(&self, request: impl AsRef<[u8]>) -> Client {
        let mut client = self.connect();
        client.send(request);
        client
    }

    pub fn drain(&self) {
        self.server.as_ref().unwrap().cancel();
    }

    /// Waits until the server has returned.
    pub fn join(&mut self) {
        self.server.take().unwrap().join().unwrap().unwrap();
    }

    #[track_caller]
    pub fn wait_for(&self, event: &str) {
        withy_harness::wait_until(event, || self.journal.events().iter().any(|it| it == event));
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if self.server.is_some() && !std::thread::panicking() {
            self.drain();
            self.join();
        }
    }
}

/// A server on TCP, for what a Unix socket does not show.
pub struct OverTcp {
    address: SocketAddr,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub server: JoinHandle<io::Result<()>>,
}

impl OverTcp {
    pub fn serving(
        serve: impl FnOnce(Server<TcpListener>) -> io::Result<()> + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        Self {
            address: listener.local_addr().unwrap(),
            server: withy::spawn(|| serve(Server::new(listener))),
        }
    }

    pub fn socket(&self) -> TcpStream {
        TcpStream::connect(self.address).unwrap()
    }

    pub fn send(&self, request: impl AsRef<[u8]>) -> Client<TcpStream> {
        let mut client = Client::new(self.socket());
        client.send(request);
        client
    }
}

fn routes(
    request: Request<Incoming>,
    connection: &Connection,
    journal: &Journal,
) -> Result<Response<Body>> {
    let journal = journal.clone();
    let body = match request.uri().path() {
        "/" => "hello".into(),
        "/echo" => Body::from_reader(request.into_body()),
        "/count" => {
            journal.note("counting");
            io::copy(&mut request.into_body(), &mut io::sink())?.to_string().into()
        }
        "/large" => vec![b'x'; 4 << 20].into(),
        "/endless" => Body::from_writer(move |out| {
            let error = io::copy(&mut io::repeat(b'x'), out).unwrap_err();
            journal.note("stopped writing");
            Err(error.into())
        }),
        "/hang" => {
            journal.note("hanging");
            let cancelled = connection.gone().run(|| withy::sleep(Duration::MAX)).unwrap_err();
            journal.note("cancelled");
            return Err(cancelled.into());
        }
        "/hang-in-body" => {
            let connection = connection.clone();
            Body::from_writer(move |_| {
                let cancelled = connection.gone().run(|| withy::sleep(Duration::MAX));
                journal.note("cancelled");
                Ok(cancelled?)
            })
        }
        path => {
            journal.note("sleeping");
            withy::sleep(Duration::from_secs(path.trim_start_matches("/sleep/").parse()?))?;
            journal.note("rested");
            "rested".into()
        }
    };
    Ok(Response::new(body))
}

pub fn get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n")
}

/// The head of a `POST` with this header.
pub fn post(path: &str, header: &str) -> String {
    format!("POST {path} HTTP/1.1\r\nHost: a\r\n{header}\r\n\r\n")
}

/// Runs `f` under virtual time, and fails unless it takes this many whole seconds.
#[track_caller]
pub fn taking<T>(seconds: u64, f: impl FnOnce() -> T) -> T {
    let start = time::now();
    let value = f();
    assert_eq!((time::now() - start).as_secs(), seconds, "seconds taken");
    value
}
