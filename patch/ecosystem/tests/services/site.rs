//! A router as a server, and its client.

use std::io;
use std::net::SocketAddr;

use axum::Router;
use ureq::Agent;
use ureq::http::Response;
use withy::net::TcpListener;
use withy::{JoinHandle, Runtime, VirtualThreads};

pub const KINDS: [Kind; 2] = [Kind::Virtual, Kind::Kernel];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Virtual,
    Kernel,
}

/// Runs `f` as `#[withy::main]` would, on threads of this kind.
pub fn on<T: Send + 'static>(kind: Kind, f: impl FnOnce() -> T + Send + 'static) -> T {
    println!("on {kind:?} threads");
    let threads = VirtualThreads::new(Runtime::new().workers(2)).adopt_threads(true);
    withy_harness::within_limit(move || {
        threads.kernel_threads(kind == Kind::Kernel).run(f).unwrap()
    })
}

pub fn on_each_kind(f: impl FnOnce() + Clone + Send + 'static) {
    KINDS.into_iter().for_each(|kind| on(kind, f.clone()));
}

/// Dropping it drains the server.
pub struct Site {
    pub address: SocketAddr,
    pub agent: Agent,
    server: Option<JoinHandle<io::Result<()>>>,
}

impl Site {
    pub fn new(router: Router) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let server = withy::spawn(|| withy::http::Server::new(listener).serve_tower(router));
        let agent = Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
        Self { address, agent, server: Some(server) }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub fn get(&self, path: &str) -> String {
        said(self.agent.get(self.url(path)).call())
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let server = self.server.take().unwrap();
        server.cancel();
        if !std::thread::panicking() {
            server.join().unwrap().unwrap();
        }
    }
}

/// The status, a space and the body.
pub fn said(response: Result<Response<ureq::Body>, ureq::Error>) -> String {
    let mut response = response.unwrap();
    format!("{} {}", response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}
