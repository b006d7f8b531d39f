//! How a waker or another thread reaches a worker, and what the worker does about it.

use std::io;
use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::task::Wake;

use slab::Slab;

use super::census::Census;
use super::key::{Address, Key};
use super::run::Worker;
use crate::engine::base::{Mutex, Sparse, shared_static};
use crate::engine::driver::RemotePoller;
use crate::engine::virtual_threads;
use crate::engine::wake::Mailbox;

/// What another thread asks of a worker, apart from waking a task.
pub(crate) enum Message {
    /// List your tasks, if the asker still waits.
    Census(Weak<Census>),
    /// Give up the stacks that you have cached, and then drop this.
    FreeStacks(Arc<()>),
    VirtualThreads(virtual_threads::Message),
}

impl Worker {
    /// Wakes the task with this key, on whichever worker it is.
    #[inline(always)]
    pub(super) fn wake_key(&self, key: Key) {
        if key.address() == self.tasks.address {
            self.wake_own(key, self.tasks.address)
        } else {
            self.wake_elsewhere(key)
        }
    }

    #[inline(never)]
    fn wake_elsewhere(&self, key: Key) {
        match self.virtual_threads.key_after_move(key) {
            Some(key) => self.wake_own(key, self.tasks.address),
            None => post_wake(key, self.tasks.address),
        }
    }

    /// Wakes one of this worker's tasks, for the worker at `sender`.
    #[inline]
    fn wake_own(&self, key: Key, sender: Address) {
        let Some(task) = self.tasks.get(key.with_nudge(false)) else {
            return self.virtual_threads.forward_wake(key);
        };
        if task.is_virtual() {
            return self.wake_virtual(task, key.is_nudge(), sender);
        }
        task.woken.update(|woken| woken || !key.is_nudge());
        self.wake(task);
    }

    #[inline(always)]
    pub(crate) fn read_mail(&self) {
        if self.remote.mailbox.take_notification() {
            self.answer_mail();
        }
    }

    /// Sees to everything that a notification may be about.
    fn answer_mail(&self) {
        if self.remote.placed.len() > 0 {
            self.ready.push_placed(&self.remote.placed);
        }
        let mut mail = self.remote.mailbox.take_mail(self.spare_mail.take());
        for message in mail.messages.drain(..) {
            match message {
                Message::Census(census) => _ = census.upgrade().map(|it| self.take_census(&it)),
                Message::FreeStacks(_done) => self.free_stacks(),
                Message::VirtualThreads(message) => self.answer_virtual(message),
            }
        }
        for wake in mail.wakes.drain(..).map(Key) {
            self.wake_own(wake.with_address(self.tasks.address), wake.address());
        }
        mail.wakes.shrink_to(1024);
        self.spare_mail.set(mail);
        self.driver.wake_closed(|task| self.wake(task));
        if self.shared.shutdown.is_closing() {
            self.begin_closing();
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.remote.mailbox.close();
    }
}

/// Mails a wake for the task with `key` to its worker.
///
/// The receiver knows its own address. So in the mail, those bits of the key hold `sender` instead: the
/// address of the worker that wakes the task, or the receiver's own if no worker does.
pub(super) fn post_wake(key: Key, sender: Address) {
    mailbox(key.address()).post_wake(key.with_address(sender).0);
}

shared_static! {
    /// The process's mailboxes. They are reused and never freed, so an address cannot dangle.
    static MAILBOXES: Sparse<Mailbox<Message>> = Sparse::new();
}

shared_static! {
    static LEASED: Mutex<Slab<()>> = Mutex::new(Slab::new());
}

pub(crate) fn mailbox(address: Address) -> &'static Mailbox<Message> {
    MAILBOXES.get(address.0.into())
}

/// Makes a worker's poller, and ties it to the worker's mailbox: mail interrupts a sleep in the poller,
/// and the close of a descriptor in the poller notifies the mailbox.
pub(super) fn open_mailbox(lease: &Lease) -> io::Result<Arc<RemotePoller>> {
    struct Notify(Address);
    impl Wake for Notify {
        fn wake(self: Arc<Self>) {
            mailbox(self.0).notify();
        }
    }
    let poller = RemotePoller::new(Arc::new(Notify(lease.address)).into())?;
    lease.open(poller.clone().into());
    Ok(poller)
}

/// One worker's use of a mailbox.
pub(crate) struct Lease {
    pub(crate) address: Address,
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
