//! What other threads ask of a worker, and the process's mailboxes that they ask through.

use std::io;
use std::ops::Deref;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::task::Wake;

use slab::Slab;

use super::fiber::Parcel;
use super::key::{Address, Key};
use super::placed::Unstarted;
use crate::engine::base::{LeanArc, Mutex, Sparse, shared_static};
use crate::engine::sys::Sock;
use crate::engine::task::{Activity, Header};
use crate::engine::wake::Mailbox;

pub(crate) enum Message {
    /// List your tasks, if the asker still waits.
    Census(Weak<Census>),
    /// Give up the stacks that you have cached, and then drop this.
    FreeStacks(Arc<()>),
    /// A task that you left behind has suspended, or ended.
    CameBack { task: Parcel, has_ended: bool },
    /// A task that you left behind has spawned this one locally.
    Spawned(Unstarted),
    /// A task that you left behind has used this socket. See `Driver::note_used`.
    Used(Sock),
    /// This task has moved to you.
    Arrived(Parcel),
    /// The task that had this key before it moved has ended.
    FreeSlot(Key),
}

/// One task in a census, with its backtrace.
pub(crate) type Sighting = (LeanArc<Header>, Activity, Vec<usize>);

pub(crate) struct Census {
    /// Called on the stack of each suspended task, to take its backtrace.
    pub(crate) trace: Mutex<Box<dyn FnMut() -> Vec<usize> + Send>>,
    /// How many tasks are done, which shows that the worker is not stuck.
    pub(crate) progress: AtomicU64,
    pub(crate) answer: Mutex<Option<Vec<Sighting>>>,
}

shared_static! {
    /// They are reused and never freed, so an address cannot dangle.
    static MAILBOXES: Sparse<Mailbox<Message>> = Sparse::new();
}

shared_static! {
    static LEASED: Mutex<Slab<()>> = Mutex::new(Slab::new());
}

pub(super) fn mailbox(address: Address) -> &'static Mailbox<Message> {
    MAILBOXES.get(address.0.into())
}

/// As a waker, it rings the mailbox at that address.
pub(super) struct Ring(pub(super) Address);

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        mailbox(self.0).ring();
    }
}

/// One worker's use of a mailbox.
pub(crate) struct Lease {
    pub(super) address: Address,
    mailbox: &'static Mailbox<Message>,
}

impl Lease {
    pub(super) fn new() -> io::Result<Self> {
        let mut leased = LEASED.lock();
        let address = u16::try_from(leased.vacant_key())
            .map(Address)
            .map_err(|_| io::Error::other("a process can have 65,536 workers at most"))?;
        leased.insert(());
        Ok(Self { address, mailbox: mailbox(address) })
    }
}

impl Deref for Lease {
    type Target = Mailbox<Message>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        self.mailbox
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        LEASED.lock().remove(self.address.0.into());
    }
}
