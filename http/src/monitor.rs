//! A handler that shows the inside of a running service.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{Request, Response};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use withy_net::ServerMetrics;
use withy_runtime::{Handle, Metrics};

use crate::Result;
use crate::body::Body;
use crate::connection::Connection;
use crate::counts::Counts;

const LONGEST_TIMELINE: Duration = Duration::from_secs(30);
const TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Reading = (&'static str, &'static str, Arc<dyn Fn() -> u64 + Send + Sync>);

/// A handler for operators, from [`Server::monitor`](crate::Server::monitor). It goes by the last part of the path:
///
/// | Page | Gives |
/// |---|---|
/// | `metrics` | The runtime's and the server's metrics, for Prometheus |
/// | `dump` | [`Handle::dump`], as text |
/// | `timeline?seconds=N` | [`Handle::record`], as JSON for Perfetto: 1 second by default, and 30 at most. While one is recorded or sent, another gets a 429. |
///
/// A dump and a timeline show the paths that clients have asked for, and take time and memory. So mount them where
/// strangers cannot reach: on another listener, or behind your authentication.
///
/// With the feature `axum`, it is a handler as it stands: `router.route("/debug/{page}", get(monitor))`.
///
/// ```no_run
/// use withy::net::TcpListener;
/// use withy_http::{Response, Server};
///
/// withy::run(|| {
///     let server = Server::new(TcpListener::bind("127.0.0.1:8080")?);
///     let (monitor, private) = (server.monitor(), Server::new(TcpListener::bind("127.0.0.1:9090")?));
///     withy::spawn(move || private.serve(|request, connection| monitor.handle(&request, connection)));
///     server.serve(|_, _| Ok(Response::new("Hello, world!\n".into())))
/// })?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct Monitor {
    connections: ServerMetrics,
    requests: Arc<Counts>,
    gauges: Vec<Reading>,
    is_recording: Arc<AtomicBool>,
}

impl Monitor {
    pub(crate) fn new(connections: ServerMetrics, requests: Arc<Counts>) -> Self {
        Self { connections, requests, gauges: Vec::new(), is_recording: Arc::default() }
    }

    /// Adds a metric of the program's own, which `read` gives at each scrape.
    ///
    /// # Panics
    ///
    /// Unless `name` is of letters, digits and `_`, with no digit first.
    #[must_use]
    #[track_caller]
    pub fn gauge(
        mut self,
        name: &'static str,
        help: &'static str,
        read: impl Fn() -> u64 + Send + Sync + 'static,
    ) -> Self {
        let is_valid = name.starts_with(|it: char| !it.is_ascii_digit())
            && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
        assert!(is_valid, "{name:?} is no name for a metric: use letters, digits and `_`");
        self.gauges.push((name, help, Arc::new(read)));
        self
    }

    /// Answers `request`, about the caller's runtime. It fails outside one, and if a drain ends a recording.
    pub fn handle<B>(
        &self,
        request: &Request<B>,
        connection: &Connection,
    ) -> Result<Response<Body>> {
        let runtime = Handle::current().ok_or("a monitor works only inside a runtime")?;
        match request.uri().path().trim_end_matches('/').rsplit('/').next() {
            Some("metrics") => page(200, OPEN_METRICS, self.report(&runtime.metrics())?),
            Some("dump") => page(200, TEXT, runtime.dump().to_string()),
            Some("timeline") => self.record(&runtime, request.uri().query(), connection),
            _ => page(404, TEXT, "the pages are metrics, dump and timeline?seconds=N\n"),
        }
    }

    fn record(
        &self,
        runtime: &Handle,
        query: Option<&str>,
        connection: &Connection,
    ) -> Result<Response<Body>> {
        let seconds =
            query.unwrap_or_default().split('&').find_map(|it| it.strip_prefix("seconds="));
        let time =
            seconds.unwrap_or("1").parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
        let Some(time) = time.filter(|time| !time.is_zero() && *time <= LONGEST_TIMELINE) else {
            let most = LONGEST_TIMELINE.as_secs();
            return page(
                400,
                TEXT,
                format!("seconds must be a number above 0, and at most {most}\n"),
            );
        };
        if self.is_recording.swap(true, Relaxed) {
            return page(429, TEXT, "another timeline is being recorded or sent\n");
        }
        let recording = Recording(self.is_recording.clone());
        let timeline = connection.draining().run(|| runtime.record(time))?;
        let json = Body::from_writer(move |out| {
            let _recording = recording;
            Ok(timeline.write_json(out)?)
        });
        page(200, "application/json", json)
    }

    fn report(&self, runtime: &Metrics) -> Result<String> {
        let mut registry = Registry::default();
        self.register_server(&mut registry);
        register_runtime(runtime, registry.sub_registry_with_prefix("withy"));
        for (name, help, read) in &self.gauges {
            registry.register(*name, *help, ConstGauge::new(read()));
        }
        let mut text = String::new();
        encode(&mut text, &registry)?;
        Ok(text)
    }

    fn register_server(&self, registry: &mut Registry) {
        let Self { connections, requests, .. } = self;
        let responses = Family::<_, Counter>::default();
        for (digit, count) in (1..).zip(requests.responses.iter().map(|it| it.load(Relaxed))) {
            if digit <= 5 || count > 0 {
                responses.get_or_create(&[("status", format!("{digit}xx"))]).inc_by(count);
            }
        }
        registry.register("http_responses", "Responses to well-formed requests", responses);
        let open = ConstGauge::new(connections.open());
        registry.register("http_connections_open", "Connections that are open", open);
        for (name, help, count) in [
            (
                "http_failures",
                "Handlers that panicked, or failed through no fault of the client",
                requests.failures.load(Relaxed),
            ),
            ("http_connections_accepted", "Connections accepted", connections.accepted()),
            ("http_connections_failed", "Connections that ended in an error", connections.failed()),
        ] {
            registry.register(name, help, ConstCounter::new(count));
        }
    }
}

fn register_runtime(runtime: &Metrics, registry: &mut Registry) {
    for (name, help, value) in [
        ("workers", "Workers", runtime.workers),
        ("tasks_alive", "Tasks that have not ended", runtime.tasks_alive),
        ("tasks_ready", "Tasks that wait for their turn", runtime.tasks_ready),
        ("tasks_left_behind", "Virtual threads away from their worker", runtime.tasks_left_behind),
        ("recv_wait", "Tasks that wait to receive", runtime.recv_wait),
        ("send_wait", "Tasks that wait to send", runtime.send_wait),
        ("timers", "Timer entries", runtime.timers),
        ("pool_threads", "Threads of the blocking pool", runtime.pool_threads),
        ("pool_queue", "Jobs that wait for the blocking pool", runtime.pool_queue),
        ("stack_bytes", "Address space of tasks' stacks", runtime.stack_bytes),
        ("mapped_stack_bytes", "Address space mapped for stacks", runtime.mapped_stack_bytes),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
    for (name, help, count) in [
        ("switches", "Turns of tasks", runtime.switches),
        ("polls", "Calls of a poller", runtime.polls),
        ("steals", "Tasks stolen before they started", runtime.steals),
        ("moves", "Moves of virtual threads between workers", runtime.moves),
        ("hand_offs", "Times that a worker left a virtual thread behind", runtime.hand_offs),
        ("batched_calls", "Socket calls through io_uring", runtime.batched_calls),
    ] {
        registry.register(name, help, ConstCounter::new(count));
    }
    let busy = Family::<_, Counter<f64>>::default();
    let recent = [
        ("worker_longest_turn_seconds", "The longest recent turn"),
        ("worker_mean_delay_seconds", "The mean recent wait for a turn"),
        ("worker_longest_delay_seconds", "The longest recent time between polls"),
    ]
    .map(|(name, help)| {
        let family = Family::<_, Gauge<f64, std::sync::atomic::AtomicU64>>::default();
        registry.register(name, help, family.clone());
        family
    });
    for (index, worker) in runtime.by_worker.iter().enumerate() {
        let label = [("worker", index)];
        busy.get_or_create(&label).inc_by(worker.busy.as_secs_f64());
        let times = [worker.longest_turn, worker.mean_delay, worker.longest_delay];
        for (family, time) in recent.iter().zip(times) {
            family.get_or_create(&label).set(time.as_secs_f64());
        }
    }
    registry.register("worker_busy_seconds", "Time with tasks to run", busy);
}

/// A browser must take none of these pages for HTML, since they quote clients.
fn page(status: u16, kind: &str, body: impl Into<Body>) -> Result<Response<Body>> {
    let head = Response::builder().status(status).header(CONTENT_TYPE, kind);
    let head = head.header(X_CONTENT_TYPE_OPTIONS, "nosniff").header(CACHE_CONTROL, "no-store");
    Ok(head.body(body.into())?)
}

/// Keeps to one timeline at a time, and so bounds their memory.
struct Recording(Arc<AtomicBool>);

impl Drop for Recording {
    fn drop(&mut self) {
        self.0.store(false, Relaxed);
    }
}

#[cfg(feature = "axum")]
impl<S: Send + Sync + 'static> axum::handler::Handler<Monitor, S> for Monitor {
    type Future = std::pin::Pin<Box<dyn Future<Output = axum::response::Response> + Send>>;

    fn call(self, request: axum::extract::Request, state: S) -> Self::Future {
        let handle = move |connection: Connection, request: axum::extract::Request| {
            self.handle(&request, &connection)
        };
        Box::pin(crate::blocking(handle).call(request, state))
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor").finish_non_exhaustive()
    }
}
