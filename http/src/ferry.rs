//! Carries a request's body to a task of another executor, which cannot poll withy's sockets.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::{io, mem};

use bytes::Bytes;
use http_body::{Body, Frame};
use tokio::sync::mpsc::{Receiver, Sender, channel};
use withy_runtime::{CancelToken, Handle, block_on, shield};

use crate::incoming::{Broken, Fault, Incoming, Source};

/// `None` follows the last frame. A channel that closes without it has lost the rest.
type Load = Option<Frame<Bytes>>;

/// The runtime that can read a body.
pub(crate) struct Home {
    runtime: Handle,
    /// Is cancelled when the server has ended.
    served: CancelToken,
}

/// Ends a server's ferries when it is dropped.
#[derive(Default)]
pub(crate) struct Serving(CancelToken);

impl Serving {
    pub(crate) fn home(&self) -> Option<Home> {
        Some(Home { runtime: Handle::current()?, served: self.0.clone() })
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// Has a task of `home` read `body`, and leaves in its place one that follows a frame behind. If that task cannot
/// start, the new body is broken.
pub(crate) fn start(home: Home, body: &mut Incoming) -> io::Result<()> {
    let (sender, loads) = channel(1);
    let ferry = Ferry { loads, remaining: body.size_hint().exact(), fault: body.fault() };
    let body = mem::replace(body, Incoming::unlimited(Box::new(ferry)));
    // The end of the runtime's root cancels this task and a server together, and the server then drains.
    let task = move || shield(|| home.served.run(|| block_on(carry(body, &sender))));
    home.runtime.spawn(task).map(drop)
}

async fn carry(mut body: Incoming, sender: &Sender<Load>) -> Option<()> {
    let mut closed = pin!(sender.closed());
    loop {
        let room = sender.reserve().await.ok()?;
        let load = poll_fn(|context| match closed.as_mut().poll(context) {
            Poll::Ready(()) => Poll::Ready(None),
            Poll::Pending => Pin::new(&mut body).poll_frame(context).map(|it| it.transpose().ok()),
        })
        .await?;
        let goes_on = load.is_some();
        room.send(load);
        goes_on.then_some(())?;
    }
}

struct Ferry {
    loads: Receiver<Load>,
    remaining: Option<u64>,
    fault: Option<Arc<OnceLock<Fault>>>,
}

impl Source for Ferry {
    fn poll_frame(&mut self, context: &mut Context<'_>) -> Poll<Result<Load, Broken>> {
        let load = ready!(self.loads.poll_recv(context)).ok_or(Broken)?;
        let size = load.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len);
        self.remaining = self.remaining.map(|left| left.saturating_sub(size as u64));
        Poll::Ready(Ok(load))
    }

    fn remaining(&self) -> Option<u64> {
        self.remaining
    }

    fn has_ended(&self) -> bool {
        false
    }

    fn take_fault(&mut self) -> Option<Fault> {
        self.fault.as_ref()?.get().cloned()
    }
}
