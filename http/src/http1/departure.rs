//! Watches an HTTP/1 connection for its client's leaving, once a handler has asked for `Connection::gone`.
//!
//! The connection's own task is busy with the handler, so that takes a task of its own. It runs only while
//! the connection has a task too: an idle connection finds out by itself.

use std::future::poll_fn;
use std::sync::{Arc, OnceLock, PoisonError, Weak};
use std::time::Duration;

use withy_runtime::internal::log;
use withy_runtime::sync::{Mutex, MutexGuard};
use withy_runtime::{CancelToken, Cancelled, Handle, JoinHandle, block_on, shield, sleep, task};

use crate::connection::Presence;
use crate::transport::Transport;

/// Input that nobody has read keeps the socket ready, so the watcher then looks this often.
const LOOK: Duration = Duration::from_millis(100);

pub(super) struct Departure {
    /// Made at first need.
    token: OnceLock<CancelToken>,
    /// A handler may keep its `Connection`, which must not keep the socket open.
    transport: Weak<Transport>,
    runtime: Handle,
    watcher: Mutex<Watcher>,
}

enum Watcher {
    /// The connection has no task.
    Paused,
    Unneeded,
    /// With the token that stops it.
    Running(CancelToken, JoinHandle<()>),
    Closed,
}

/// The watcher may run for as long as this lives.
pub(super) struct Watching<'a>(&'a Departure);

impl Departure {
    pub(super) fn new(transport: &Arc<Transport>, runtime: Handle) -> Self {
        let (transport, watcher) = (Arc::downgrade(transport), Mutex::new(Watcher::Paused));
        Self { token: OnceLock::new(), transport, runtime, watcher }
    }

    pub(super) fn allow_watching(self: &Arc<Self>) -> Watching<'_> {
        *self.lock() = Watcher::Unneeded;
        if self.token.get().is_some() {
            self.clone().watch();
        }
        Watching(self)
    }

    pub(super) fn note_close(&self) {
        *self.lock() = Watcher::Closed;
        self.token.get().into_iter().for_each(CancelToken::cancel);
    }

    fn wait_for_the_end(&self) -> Result<(), Cancelled> {
        let Some(transport) = self.transport.upgrade() else { return Ok(()) };
        loop {
            block_on(poll_fn(|context| transport.socket.poll_input(context)))?;
            if transport.socket.has_ended() {
                return Ok(());
            }
            sleep(LOOK)?;
        }
    }

    fn lock(&self) -> MutexGuard<'_, Watcher> {
        self.watcher.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Presence for Departure {
    fn watch(self: Arc<Self>) {
        let mut watcher = self.lock();
        match *watcher {
            Watcher::Paused | Watcher::Running(..) => {}
            Watcher::Closed => self.token().cancel(),
            Watcher::Unneeded => {
                let stop = CancelToken::new();
                let (this, theirs) = (self.clone(), stop.clone());
                // The shield lets it outlast the root, as a server that drains does.
                let watch = move || {
                    task::rename("HTTP client's departure");
                    if shield(|| theirs.run(|| this.wait_for_the_end())).is_ok() {
                        this.token().cancel();
                    }
                };
                match self.runtime.spawn(watch) {
                    Ok(task) => *watcher = Watcher::Running(stop, task),
                    Err(error) => log::warn!("cannot watch for a client's leaving: {error}"),
                }
            }
        }
    }

    fn token(&self) -> &CancelToken {
        self.token.get_or_init(CancelToken::new)
    }

    fn is_gone(self: Arc<Self>) -> bool {
        self.transport.upgrade().is_none_or(|transport| transport.socket.has_ended())
    }
}

impl Drop for Watching<'_> {
    fn drop(&mut self) {
        let watcher = std::mem::replace(&mut *self.0.lock(), Watcher::Paused);
        if let Watcher::Running(stop, task) = watcher {
            stop.cancel();
            let _ = task.join();
        }
    }
}
