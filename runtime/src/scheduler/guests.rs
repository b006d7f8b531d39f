//! Who waits for each descriptor without owning it, so that its owner can wake them when it closes.
//!
//! A guest signs in and arms the descriptor under the lock that `evict` holds while the descriptor is
//! replaced. So a guest is either woken, or finds the replacement.

use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::sync::Arc;

use super::mailbox::Address;
use super::parker::Parker;
use crate::primitives::{Mutex, MutexGuard, lock};

pub(super) enum Guest {
    Worker(Address),
    Thread(Arc<Parker>),
}

/// By descriptor, and then by a number that tells one wait from every other.
type Book = BTreeMap<(RawFd, u64), Guest>;

fn book(sock: RawFd) -> MutexGuard<'static, Book> {
    /// Several, so that workers seldom meet.
    #[cfg(not(all(test, withy_loom)))]
    static BOOKS: [Mutex<Book>; 64] = [const { Mutex::new(BTreeMap::new()) }; 64];
    #[cfg(all(test, withy_loom))]
    loom::lazy_static! {
        static ref BOOKS: [Mutex<Book>; 1] = Default::default();
    }
    lock(&BOOKS[sock as usize % BOOKS.len()])
}

pub(super) fn sign_in<R>(sock: RawFd, wait: u64, guest: Guest, arm: impl FnOnce() -> R) -> R {
    let mut book = book(sock);
    book.insert((sock, wait), guest);
    arm()
}

pub(super) fn sign_out(sock: RawFd, wait: u64) {
    book(sock).remove(&(sock, wait));
}

/// Wakes the guests of `sock`, and takes it out of their pollers while its number still names it. Then
/// calls `replace`.
pub(crate) fn evict<R>(sock: RawFd, replace: impl FnOnce() -> R) -> R {
    let book = book(sock);
    for (_, guest) in book.range((sock, 0)..=(sock, u64::MAX)) {
        match guest {
            Guest::Worker(address) => address.forget(sock),
            Guest::Thread(parker) => parker.signal(false),
        }
    }
    replace()
}
