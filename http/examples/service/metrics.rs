//! The service's counts and the runtime's, in Prometheus's text format.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use withy::Handle;
use withy_http::StatusCode;

use crate::database::Database;
use crate::live::Room;

#[derive(Default)]
pub struct Metrics {
    /// By the first digit of the status, from 1 to 5.
    responses: [AtomicU64; 5],
    /// Requests whose handler failed, and whose status was left to the server.
    failures: AtomicU64,
}

impl Metrics {
    pub fn count(&self, status: StatusCode) {
        self.responses[usize::from(status.as_u16() / 100 - 1)].fetch_add(1, Relaxed);
    }

    pub fn count_failure(&self) {
        self.failures.fetch_add(1, Relaxed);
    }

    pub fn report(&self, database: &Database, room: &Room) -> String {
        let mut text = "# TYPE http_responses_total counter\n".to_owned();
        for (digit, count) in (1..).zip(&self.responses) {
            text +=
                &format!("http_responses_total{{status=\"{digit}xx\"}} {}\n", count.load(Relaxed));
        }
        let runtime = Handle::current().expect("a handler is a task").metrics();
        for (name, value) in [
            ("http_failures_total", self.failures.load(Relaxed)),
            ("websocket_clients", room.clients() as u64),
            ("database_connections", database.connections().into()),
            ("withy_tasks_alive", runtime.tasks_alive as u64),
            ("withy_tasks_ready", runtime.tasks_ready as u64),
            ("withy_switches_total", runtime.switches),
            ("withy_hand_offs_total", runtime.hand_offs),
        ] {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            text += &format!("# TYPE {name} {kind}\n{name} {value}\n");
        }
        text
    }
}
