//! A worker's poller, as other threads use it.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::{io, mem};

use crate::engine::base::Mutex;
use crate::engine::sys::{Poller, Sock};

/// As a waker, it interrupts the worker's sleep.
pub(crate) struct RemotePoller {
    pub(super) poller: Poller,
    /// The descriptors that a close has taken out of the poller, whose waiters the worker must wake.
    closed: Mutex<Vec<Sock>>,
    /// Has the worker read `closed`, before it next sleeps.
    notify: Waker,
}

impl RemotePoller {
    pub(crate) fn new(notify: Waker) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { poller: Poller::new()?, closed: Mutex::default(), notify }))
    }

    pub(super) fn report_closed(&self, sock: Sock) {
        self.closed.lock().push(sock);
        self.notify.wake_by_ref();
    }

    pub(super) fn take_closed(&self) -> Vec<Sock> {
        mem::take(&mut self.closed.lock())
    }
}

impl Wake for RemotePoller {
    fn wake(self: Arc<Self>) {
        self.poller.notify();
    }
}
