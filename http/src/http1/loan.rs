//! A request's body that has yet to arrive. It borrows the connection's input, and gives that back when it
//! has ended or is dropped, in whichever task that happens.

use std::io;
use std::mem;
use std::sync::atomic::{
    AtomicBool,
    Ordering::{Relaxed, SeqCst},
};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use http_body::Frame;
use withy_runtime::{CancelToken, checkpoint, time, with_timeout};

use super::decoder::{Decoder, Step};
use super::head::Terms;
use super::input::Input;
use super::outbox::{Outbox, Output};
use crate::incoming::{Broken, Fault, Incoming, Source};
use crate::limits::Limits;
use crate::linger::Linger;

/// Up to this much of a body that nobody reads is skipped, so that the connection can go on.
const MOST_SKIPPED: u64 = 64 << 10;
/// Data of at least the first size bypasses the input's buffer, in reads of up to the second.
const DIRECT_READS: (u64, u64) = (4 << 10, 128 << 10);

/// The connection's side.
pub(super) struct Loan {
    shared: Arc<Shared>,
    fault: Option<Arc<OnceLock<Fault>>>,
    expects_continue: bool,
}

#[derive(Default)]
struct Shared {
    returned: Mutex<Option<(Input, Decoder)>>,
    /// Cancelled once `returned` is set.
    is_returned: CancelToken,
    /// The body has been read since this was last cleared.
    is_in_use: AtomicBool,
    /// The connection has taken to reading for itself, so what the body reads may have holes.
    is_recalled: AtomicBool,
}

/// The body's side.
struct Borrower {
    input: Input,
    decoder: Decoder,
    /// Zeroed memory for direct reads.
    room: BytesMut,
    must_send_continue: bool,
    outbox: Arc<Outbox>,
    shared: Arc<Shared>,
}

impl Loan {
    /// Gives the request's body, with a loan of `input` unless all of it has arrived.
    #[inline]
    pub(super) fn lend(
        input: &mut Input,
        decoder: Decoder,
        terms: Terms,
        output: &Output<'_, '_>,
        limits: &Limits,
    ) -> io::Result<(Incoming, Option<Self>)> {
        match decoder.remaining() {
            Some(0) => return Ok((Incoming::default(), None)),
            Some(length) if length <= input.unread().len() as u64 => {
                return Ok((Incoming::whole(input.take(length as usize)), None));
            }
            _ => {}
        }
        let Terms { expects_continue, .. } = terms;
        if expects_continue {
            output.outbox.lock()?.owes_continue = true;
        }
        let (shared, outbox) = (Arc::<Shared>::default(), output.outbox.clone());
        let borrower = Borrower {
            input: mem::take(input),
            decoder,
            room: BytesMut::new(),
            must_send_continue: expects_continue,
            outbox,
            shared: shared.clone(),
        };
        let body = Incoming::new(Box::new(borrower), limits);
        let loan = Self { shared, fault: body.fault(), expects_continue };
        Ok((body, Some(loan)))
    }

    /// Whether the body may still be read.
    pub(super) fn is_out(&self) -> bool {
        !self.shared.is_returned.is_cancelled()
    }

    /// Whether it is clear already that no request can follow this one.
    pub(super) fn is_hopeless(&self) -> bool {
        if self.fault.as_ref().is_some_and(|fault| fault.get().is_some()) {
            return true;
        }
        let Some((input, decoder)) = &mut *self.shared.lock() else { return false };
        // A client that waited to be told to continue may send the rest, or may not.
        let most = if self.expects_continue { 0 } else { MOST_SKIPPED };
        skip(input, decoder).is_none_or(|left| left > most)
    }

    /// Makes the body fail, since the connection is about to close.
    pub(super) fn recall(self) {
        self.shared.is_recalled.store(true, SeqCst);
    }

    /// Waits until the body is done with, and takes `input` back. Says whether that is at the next request.
    #[inline(never)]
    pub(super) fn reclaim(
        self,
        input: &mut Input,
        output: &mut Output<'_, '_>,
        limits: &Limits,
    ) -> io::Result<bool> {
        if self.is_out() {
            // The handler has passed the body to another task.
            output.flush()?;
            let is_returned = || self.shared.is_returned.cancelled().is_ok();
            while !with_timeout(limits.idle_timeout, is_returned) {
                if checkpoint().is_err() || !self.shared.is_in_use.swap(false, Relaxed) {
                    output.outbox.transport.socket.close()?;
                    return Err(io::Error::other("the request's body is kept, and not read"));
                }
            }
        }
        let is_hopeless = self.is_hopeless();
        let mut decoder;
        (*input, decoder) = self.shared.lock().take().expect("it has been returned");
        if is_hopeless {
            return Ok(false);
        }
        let mut deadline = None;
        while skip(input, &mut decoder) != Some(0) {
            output.flush()?;
            let now = time::now();
            let time_left = *deadline.get_or_insert(now + Linger::FULL.most) - now;
            if let None | Some(0) = input.read_within(time_left, &output.outbox.transport)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Throws away what has arrived of a body, and gives how much more is to come, if that is known.
fn skip(input: &mut Input, decoder: &mut Decoder) -> Option<u64> {
    while let Step::Frame(_) = decoder.step(input).ok()? {}
    decoder.remaining()
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Option<(Input, Decoder)>> {
        self.returned.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Source for Borrower {
    fn poll_frame(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, Broken>> {
        self.shared.is_in_use.store(true, Relaxed);
        if self.must_send_continue {
            // A failure shows in the reads, and after a cancel the next of those tries again.
            self.must_send_continue = self.outbox.send_continue().is_err();
        }
        loop {
            match self.decoder.step(&mut self.input).map_err(|_| Broken)? {
                Step::Frame(frame) => return Poll::Ready(Ok(Some(frame))),
                Step::End => return Poll::Ready(Ok(None)),
                Step::NeedInput => {}
            }
            let wanted = self.decoder.data_ahead().min(DIRECT_READS.1) as usize;
            let is_direct = wanted as u64 >= DIRECT_READS.0;
            if is_direct && self.room.len() < DIRECT_READS.0 as usize {
                self.room.clear();
                self.room.resize(wanted, 0);
            }
            let size = wanted.min(self.room.len());
            let room = if is_direct { &mut self.room[..size] } else { self.input.room() };
            let Ok(count @ 1..) = ready!(self.outbox.transport.poll_read(context, room)) else {
                return Poll::Ready(Err(Broken));
            };
            if self.shared.is_recalled.load(SeqCst) {
                return Poll::Ready(Err(Broken));
            } else if is_direct {
                self.decoder.note_data(count);
                return Poll::Ready(Ok(Some(Frame::data(self.room.split_to(count).freeze()))));
            }
            self.input.note_read(count);
        }
    }

    fn remaining(&self) -> Option<u64> {
        self.decoder.remaining()
    }

    fn has_ended(&self) -> bool {
        self.decoder.remaining() == Some(0)
    }
}

impl Drop for Borrower {
    fn drop(&mut self) {
        let decoder = mem::replace(&mut self.decoder, Decoder::of_length(0));
        *self.shared.lock() = Some((mem::take(&mut self.input), decoder));
        self.shared.is_returned.cancel();
    }
}
