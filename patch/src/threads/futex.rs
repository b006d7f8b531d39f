//! The futex calls that std, `parking_lot` and others make through `syscall`.
//!
//! A virtual thread waits in the table, and anyone else in the kernel. Every wake looks in both.
//! Arguments that the kernel refuses are passed to it, so that the error is its own.

use std::ffi::{c_int, c_long};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;
use std::{io, ptr};

use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, FUTEX_CLOCK_REALTIME, FUTEX_PRIVATE_FLAG};
use libc::{FUTEX_CMP_REQUEUE, FUTEX_REQUEUE, FUTEX_WAKE_OP, clockid_t, timespec};
use libc::{FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAKE, FUTEX_WAKE_BITSET};
use withy_runtime::{internal, task, time};

use super::process::{Process, may_suspend};
use super::table::{Outcome, Table};
use crate::descriptor::{check, fail, from_timespec};
use crate::interpose::report;

const ANY_BITS: u32 = u32::MAX;
const EVERYONE: u32 = i32::MAX as u32;

/// Another process cannot see the table, so a waiter on a shared futex reads the word this often.
const SHARED_INTERVAL: Duration = Duration::from_millis(10);

/// The arguments of futex(2).
#[derive(Clone, Copy)]
pub(super) struct Call {
    pub(super) address: usize,
    pub(super) operation: c_int,
    pub(super) value: u32,
    pub(super) time: usize,
    pub(super) other_address: usize,
    pub(super) bits: u32,
}

impl Call {
    /// Makes the call. `kernel` makes it there, with the `value` that it is given.
    ///
    /// # Safety
    ///
    /// As for futex(2).
    pub(super) unsafe fn make(self, process: &Process, kernel: impl Fn(u32) -> c_long) -> c_long {
        let table = &process.futexes;
        let command = self.operation & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME);
        let has_bits = matches!(command, FUTEX_WAIT_BITSET | FUTEX_WAKE_BITSET);
        let bits = if has_bits { self.bits } else { ANY_BITS };
        let uses_wall_clock = self.operation & FUTEX_CLOCK_REALTIME != 0;
        let is_valid = self.address != 0
            && self.address.is_multiple_of(4)
            && bits != 0
            && (!uses_wall_clock || command == FUTEX_WAIT_BITSET);
        match command {
            _ if !is_valid => kernel(self.value),
            FUTEX_WAIT | FUTEX_WAIT_BITSET if may_suspend() => {
                let clock = if uses_wall_clock { CLOCK_REALTIME } else { CLOCK_MONOTONIC };
                // SAFETY: the caller's time.
                let time = unsafe { ptr::with_exposed_provenance::<timespec>(self.time).as_ref() };
                let limit = time.map(|&time| match command {
                    FUTEX_WAIT => from_timespec(time),
                    _ => time_until(clock, time),
                });
                match limit {
                    Some(None) => kernel(self.value),
                    // SAFETY: the caller's word.
                    _ => report(-1, || unsafe { self.wait(table, bits, limit.flatten()) }),
                }
            }
            FUTEX_WAIT | FUTEX_WAIT_BITSET => {
                table.wait_in_kernel(self.address, || kernel(self.value))
            }
            FUTEX_WAKE | FUTEX_WAKE_BITSET => report(-1, || {
                // The kernel wakes one waiter even if it is asked for none.
                let limit = (self.value as i32).max(1) as u32;
                let in_kernel = |limit| kernel(limit).max(0) as u32;
                Ok(process.wake(self.address, bits, limit, in_kernel).into())
            }),
            // The table moves no waiter. It wakes all that these could concern, as a futex always may.
            FUTEX_REQUEUE | FUTEX_CMP_REQUEUE | FUTEX_WAKE_OP => report(-1, || {
                let wake_all = |address| process.wake(address, ANY_BITS, EVERYONE, |_| 0);
                let mut woken = check(kernel(self.value))? as u32 + wake_all(self.address);
                if command == FUTEX_WAKE_OP {
                    woken += wake_all(self.other_address);
                }
                Ok(woken.into())
            }),
            _ => kernel(self.value),
        }
    }

    unsafe fn wait(self, table: &Table, bits: u32, limit: Option<Duration>) -> io::Result<c_long> {
        // SAFETY: the caller's word, which is aligned.
        let word = unsafe { AtomicU32::from_ptr(ptr::with_exposed_provenance_mut(self.address)) };
        let deadline = limit.and_then(|limit| time::now().checked_add(limit));
        let is_shared = self.operation & FUTEX_PRIVATE_FLAG == 0;
        let has_changed = || is_shared && word.load(Relaxed) != self.value;
        let park = || {
            let next_read = is_shared.then(|| time::now() + SHARED_INTERVAL);
            internal::park_uncancellable(self.address, deadline.into_iter().chain(next_read).min());
            deadline.is_none_or(|deadline| time::now() < deadline) && !has_changed()
        };
        // SAFETY: parking does not panic.
        match unsafe { table.wait(word, self.value, bits, task::waker(), park) } {
            Outcome::Changed => fail(libc::EAGAIN),
            Outcome::TimedOut if !has_changed() => fail(libc::ETIMEDOUT),
            Outcome::TimedOut | Outcome::Woken => Ok(0),
        }
    }
}

/// How long it is until `deadline` on `clock`. `None` if either is invalid.
pub(super) fn time_until(clock: clockid_t, deadline: timespec) -> Option<Duration> {
    let mut now = timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec`.
    check(unsafe { libc::clock_gettime(clock, &mut now) }).ok()?;
    Some(from_timespec(deadline)?.saturating_sub(from_timespec(now)?))
}
