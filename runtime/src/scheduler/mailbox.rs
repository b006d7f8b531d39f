//! How other threads reach a worker.
//!
//! ```text
//!            try_sleep            ring, which sounds the bell
//!   AWAKE ─────────────▶ ASLEEP ───────────────────────────▶ RUNG
//!    ▲ │ ◀───────────── end_sleep                            ▲ │
//!    │ └──────────────────────── ring ───────────────────────┘ │
//!    └───────────────────────── take_ring ─────────────────────┘
//! ```
//!
//! A sender leaves its news and then rings. The worker takes the ring and then reads the news, and it
//! cannot fall asleep while rung. So nothing is missed, and only a sleeper costs a system call.

use std::collections::HashSet;
use std::ops::Deref;
use std::os::fd::RawFd;
use std::sync::{Arc, OnceLock, PoisonError};
use std::{io, mem};

use super::poller::Registry;
use super::wake::Key;
use crate::primitives::atomic::{AtomicU8, Ordering};
use crate::primitives::{Mutex, lock};

const AWAKE: u8 = 0;
const ASLEEP: u8 = 1;
const RUNG: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Letter {
    Wake(Key),
    Nudge(Key),
    /// This socket has left the worker's poller.
    Forget(RawFd),
}

/// What ends a worker's sleep, or its next one.
pub(crate) trait Bell {
    fn sound(&self);
}

#[repr(align(128))]
pub(crate) struct Mailbox<B = Registry> {
    state: AtomicU8,
    inbox: Mutex<Inbox<B>>,
}

struct Inbox<B> {
    letters: Vec<Letter>,
    /// There while a worker is. Used only under the lock, so that `close` really lets go of it.
    bell: Option<Arc<B>>,
}

impl<B: Bell> Mailbox<B> {
    pub(super) fn new() -> Self {
        let inbox = Inbox { letters: Vec::new(), bell: None };
        Self { state: AtomicU8::new(AWAKE), inbox: Mutex::new(inbox) }
    }

    /// A mailbox opens rung, for whatever happened before.
    pub(super) fn open(&self, bell: Arc<B>) {
        lock(&self.inbox).bell = Some(bell);
        self.state.swap(RUNG, Ordering::SeqCst);
    }

    pub(super) fn close(&self) {
        *lock(&self.inbox) = Inbox { letters: Vec::new(), bell: None };
    }

    pub(super) fn post(&self, letter: Letter) {
        self.post_after(|_| (), letter);
    }

    /// Does `act` to the worker's bell and then posts `letter`, if the worker is still there.
    pub(super) fn post_after(&self, act: impl FnOnce(&B), letter: Letter) {
        let mut inbox = lock(&self.inbox);
        let Inbox { letters, bell: Some(bell) } = &mut *inbox else { return };
        act(bell);
        // A stuck worker's mail must not grow with each repeated wake.
        if letters.len() == letters.capacity() && letters.len() >= 1024 {
            let mut seen = HashSet::new();
            letters.retain(|&letter| seen.insert(letter));
            letters.reserve(letters.len());
        }
        letters.push(letter);
        drop(inbox);
        self.ring();
    }

    /// Says whether that woke the worker.
    pub(crate) fn ring(&self) -> bool {
        let asleep = self.state.swap(RUNG, Ordering::SeqCst) == ASLEEP;
        if asleep && let Some(bell) = &lock(&self.inbox).bell {
            bell.sound();
        }
        asleep
    }

    #[inline]
    pub(super) fn take_ring(&self) -> bool {
        self.state.load(Ordering::Relaxed) == RUNG
            && self.state.swap(AWAKE, Ordering::SeqCst) == RUNG
    }

    pub(super) fn take_letters(&self) -> Vec<Letter> {
        mem::take(&mut lock(&self.inbox).letters)
    }

    /// Says whether the worker may now wait for its bell.
    #[inline]
    pub(super) fn try_sleep(&self) -> bool {
        self.change(AWAKE, ASLEEP)
    }

    #[inline]
    pub(super) fn end_sleep(&self) {
        self.change(ASLEEP, AWAKE);
    }

    #[inline]
    fn change(&self, from: u8, to: u8) -> bool {
        self.state.compare_exchange(from, to, Ordering::SeqCst, Ordering::SeqCst).is_ok()
    }

    pub(crate) fn is_asleep(&self) -> bool {
        self.state.load(Ordering::SeqCst) == ASLEEP
    }
}

/// Which of the process's mailboxes. They are reused and never freed, so an address cannot dangle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Address(pub(super) u16);

impl Address {
    pub(super) fn mailbox(self) -> &'static Mailbox {
        const STREET: usize = 64;
        const STREETS: usize = (u16::MAX as usize + 1) / STREET;
        #[cfg(not(all(test, withy_loom)))]
        static TOWN: [OnceLock<Box<[Mailbox]>>; STREETS] = [const { OnceLock::new() }; STREETS];
        #[cfg(all(test, withy_loom))]
        loom::lazy_static! {
            static ref TOWN: Vec<OnceLock<Box<[Mailbox]>>> = (0..STREETS).map(|_| OnceLock::new()).collect();
        }
        let (street, house) = (usize::from(self.0) / STREET, usize::from(self.0) % STREET);
        &TOWN[street].get_or_init(|| (0..STREET).map(|_| Mailbox::new()).collect())[house]
    }
}

static LEASED: std::sync::Mutex<slab::Slab<()>> = std::sync::Mutex::new(slab::Slab::new());

/// One worker's use of a mailbox.
pub(crate) struct Lease {
    address: Address,
    mailbox: &'static Mailbox,
}

impl Lease {
    pub(super) fn new() -> io::Result<Self> {
        let mut leased = LEASED.lock().unwrap_or_else(PoisonError::into_inner);
        let address = u16::try_from(leased.vacant_key())
            .map(Address)
            .map_err(|_| io::Error::other("a process can have 65,536 workers at most"))?;
        leased.insert(());
        Ok(Self { address, mailbox: address.mailbox() })
    }

    #[inline]
    pub(super) fn address(&self) -> Address {
        self.address
    }
}

impl Deref for Lease {
    type Target = Mailbox;

    #[inline]
    fn deref(&self) -> &Mailbox {
        self.mailbox
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        LEASED.lock().unwrap_or_else(PoisonError::into_inner).remove(self.address.0.into());
    }
}
