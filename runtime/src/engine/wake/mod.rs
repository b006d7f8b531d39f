//! Ending a sleep from another thread: a worker's, a plain thread's, and that of a latch's watchers.
//!
//! Two signals end a wait. A *wake* is what `task::waker` does: it also makes the next `park` return.
//! A *nudge* ends only the present wait, so that the waiter looks again at what it watches.

mod latch;
mod mailbox;
mod parker;

pub(crate) use self::latch::{Latch, Reason};
pub(crate) use self::mailbox::{Mail, Mailbox};
pub(crate) use self::parker::{Nudger, Parker};
