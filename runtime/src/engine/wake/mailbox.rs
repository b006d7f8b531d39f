//! How other threads reach a worker.
//!
//! ```text
//!            try_sleep            notify, which interrupts the sleep
//!   AWAKE ─────────────▶ ASLEEP ─────────────────────────────▶ NOTIFIED
//!    ▲ │ ◀───────────── end_sleep                              ▲ │
//!    │ └──────────────────────── notify ───────────────────────┘ │
//!    └────────────────────── take_notification ──────────────────┘
//! ```
//!
//! A sender leaves its news and then notifies. The worker takes the notification and then reads the news,
//! and it cannot fall asleep while notified. So nothing is missed, and only a sleeper costs a system call.

use std::collections::HashSet;
use std::mem;
use std::task::Waker;

use crate::engine::base::Mutex;
use crate::engine::base::atomic::{AtomicU8, Ordering};

const AWAKE: u8 = 0;
const ASLEEP: u8 = 1;
const NOTIFIED: u8 = 2;

/// What has been posted. The worker reads the messages first.
pub(crate) struct Mail<M> {
    pub(crate) messages: Vec<M>,
    /// The keys of tasks to wake. Repeats may be dropped.
    pub(crate) wakes: Vec<u64>,
}

impl<M> Default for Mail<M> {
    fn default() -> Self {
        Self { messages: Vec::new(), wakes: Vec::new() }
    }
}

#[repr(align(128))]
pub(crate) struct Mailbox<M> {
    state: AtomicU8,
    /// The mail, and what ends the worker's sleep or its next one. `None` while there is no worker.
    inbox: Mutex<Option<(Mail<M>, Waker)>>,
}

impl<M> Default for Mailbox<M> {
    fn default() -> Self {
        Self { state: AtomicU8::new(AWAKE), inbox: Mutex::new(None) }
    }
}

impl<M> Mailbox<M> {
    /// A mailbox opens notified, for whatever happened before.
    pub(crate) fn open(&self, interrupt: Waker) {
        *self.inbox.lock() = Some((Mail::default(), interrupt));
        self.state.swap(NOTIFIED, Ordering::SeqCst);
    }

    pub(crate) fn close(&self) {
        let inbox = self.inbox.lock().take();
        drop(inbox);
    }

    /// Closes it unless it holds a message, and says whether it is closed.
    pub(crate) fn close_if_empty(&self) -> bool {
        let inbox = self.inbox.lock().take_if(|(mail, _)| mail.messages.is_empty());
        inbox.is_some()
    }

    /// Gives the message back if no worker is there.
    pub(crate) fn post(&self, message: M) -> Result<(), M> {
        let mut message = Some(message);
        self.post_with(|mail| mail.messages.extend(message.take()));
        message.map_or(Ok(()), Err)
    }

    pub(crate) fn post_wake(&self, key: u64) {
        self.post_with(|Mail { wakes, .. }| {
            // A stuck worker's mail must not grow with each repeated wake.
            if wakes.len() == wakes.capacity() && wakes.len() >= 1024 {
                let mut seen = HashSet::new();
                wakes.retain(|&key| seen.insert(key));
                wakes.reserve(wakes.len());
            }
            wakes.push(key);
        });
    }

    fn post_with(&self, add: impl FnOnce(&mut Mail<M>)) {
        if self.inbox.lock().as_mut().map(|(mail, _)| add(mail)).is_some() {
            self.notify();
        }
    }

    /// Says whether the worker was asleep.
    pub(crate) fn notify(&self) -> bool {
        let asleep = self.state.swap(NOTIFIED, Ordering::SeqCst) == ASLEEP;
        if asleep {
            // The worker may take this core at once, and must not find the lock held.
            let interrupt = self.inbox.lock().as_ref().map(|(_, interrupt)| interrupt.clone());
            interrupt.into_iter().for_each(Waker::wake);
        }
        asleep
    }

    #[inline]
    pub(crate) fn is_notified(&self) -> bool {
        self.state.load(Ordering::Relaxed) == NOTIFIED
    }

    #[inline]
    pub(crate) fn take_notification(&self) -> bool {
        self.is_notified() && self.state.swap(AWAKE, Ordering::SeqCst) == NOTIFIED
    }

    /// Gives the mail in exchange for `empty`, whose room the senders then use.
    pub(crate) fn take_mail(&self, empty: Mail<M>) -> Mail<M> {
        self.inbox.lock().as_mut().map(|(mail, _)| mem::replace(mail, empty)).unwrap_or_default()
    }

    /// Says whether the worker may now sleep until it is interrupted.
    #[inline]
    pub(crate) fn try_sleep(&self) -> bool {
        self.change(AWAKE, ASLEEP)
    }

    #[inline]
    pub(crate) fn end_sleep(&self) {
        self.change(ASLEEP, AWAKE);
    }

    fn change(&self, from: u8, to: u8) -> bool {
        self.state.compare_exchange(from, to, Ordering::SeqCst, Ordering::SeqCst).is_ok()
    }

    pub(crate) fn is_asleep(&self) -> bool {
        self.state.load(Ordering::SeqCst) == ASLEEP
    }
}
