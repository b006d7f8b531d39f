//! HTTP/2 request bodies that nobody reads to their end.
//!
//! Dropping one would reset its stream right behind the response. That is allowed, but clients such as
//! curl 7 then report the reset and lose the response. So the connection's task takes such a body over, and
//! throws it away for a while.

use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use futures_util::task::AtomicWaker;
use http_body::Body as _;
use hyper::body::Incoming;
use withy_runtime::future::sleep;

use crate::limits::LINGER;

/// Those of one connection, on their way from any thread to its task.
#[derive(Default)]
pub(crate) struct Leftovers {
    bodies: Mutex<Vec<Incoming>>,
    connection: AtomicWaker,
}

impl Leftovers {
    pub(crate) fn put(&self, body: Incoming) {
        self.lock().push(body);
        self.connection.wake();
    }

    /// Gives a future for each body that has come, and has the next one wake the caller.
    pub(crate) fn take(
        &self,
        context: &Context<'_>,
    ) -> impl Iterator<Item = impl Future<Output = ()> + use<>> + use<> {
        self.connection.register(context.waker());
        mem::take(&mut *self.lock()).into_iter().map(discard)
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Incoming>> {
        self.bodies.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn discard(mut body: Incoming) -> impl Future<Output = ()> {
    let mut patience = sleep(LINGER);
    poll_fn(move |context| {
        if Pin::new(&mut patience).poll(context).is_pending() {
            while let Some(Ok(_)) = ready!(Pin::new(&mut body).poll_frame(context)) {}
        }
        Poll::Ready(())
    })
}
