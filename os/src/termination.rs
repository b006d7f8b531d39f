//! The process's one token for SIGINT and SIGTERM.

use std::ffi::c_int;
use std::io::{self, PipeWriter, Read};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, thread};

use libc::{SIGINT, SIGTERM, pid_t};
use withy_runtime::CancelToken;
use withy_runtime::internal::unpatched;

use crate::handler::{self, Delivery, this_process};
use crate::signals;

/// timeout(1) leads its command's process group, and sends its one signal both to the command and to
/// that group. The copy comes within this time, even if the first signal takes the sender's core.
const COPY_WITHIN: Duration = Duration::from_millis(250);

/// The process that has the token. In a forked child it is another, until that asks for its own.
static OWNER: AtomicI32 = AtomicI32::new(0);

/// A token that the first SIGINT or SIGTERM cancels. A second one ends the process, as it would
/// have with no handler, even if every worker is stuck. Process 1, which such a signal cannot end,
/// exits with 128 plus its number. The two copies that `timeout(1)` sends count as one.
///
/// Every call returns the same token, inside a runtime or outside. The first call installs the
/// handlers for good, and takes two descriptors and a thread that sleeps until the signal comes.
/// So call it after [`Daemon::start`](crate::Daemon::start), which allows no second thread.
///
/// A forked child's signals never reach its parent's token. They end the child, unless it has a
/// [`Signals`](crate::Signals) for them, or has called this for a token of its own.
///
/// # Errors
///
/// Fails if the system refuses the descriptors or the thread. The signals are then left as they were.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// let termination = withy::os::termination()?;
/// # signal_hook::low_level::raise(libc::SIGTERM)?;
/// withy::run(|| {
///     termination.run(|| while withy::sleep(Duration::from_secs(1)).is_ok() {});
///     println!("shutting down");
/// });
/// # std::io::Result::Ok(())
/// ```
pub fn termination() -> io::Result<CancelToken> {
    static TOKEN: Mutex<Option<CancelToken>> = Mutex::new(None);

    let mut installed = TOKEN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(token) = &*installed
        && OWNER.load(SeqCst) == this_process()
    {
        return Ok(token.clone());
    }
    let token = CancelToken::new();
    unpatched(|| cancel_on_signal(token.clone())).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot watch for SIGINT and SIGTERM: {error}"))
    })?;
    OWNER.store(this_process(), SeqCst);
    Ok(installed.insert(token).clone())
}

/// Cancelling takes locks, which a signal handler must not, so the handler wakes a thread to do it.
fn cancel_on_signal(token: CancelToken) -> io::Result<()> {
    // Whatever can run out comes first, since these handlers are never taken back.
    let (mut reader, writer) = io::pipe()?;
    let started = Arc::new(Barrier::new(2));
    let has_started = started.clone();
    thread::Builder::new().name("withy-signals".to_owned()).spawn(move || {
        has_started.wait();
        if reader.read_exact(&mut [0]).is_ok() {
            token.cancel();
        }
    })?;
    // A thread takes locks of std's as it starts. A child that is forked meanwhile would find them held.
    started.wait();

    let watch = Arc::new(Watch { process: this_process(), writer, tally: Tally::default() });
    let start = Instant::now();
    for signal in [SIGINT, SIGTERM] {
        let watch = watch.clone();
        #[allow(unsafe_code)]
        // SAFETY: the action uses atomics, the clock and system calls that are async-signal-safe.
        let action =
            unsafe { handler::install(signal, move |it| watch.on_signal(it, start.elapsed())) };
        mem::forget(action?);
    }
    Ok(())
}

/// What the handlers of one process share.
struct Watch {
    process: pid_t,
    writer: PipeWriter,
    tally: Tally,
}

impl Watch {
    fn on_signal(&self, Delivery { signal, receiver, sender }: Delivery, time: Duration) {
        if receiver != self.process {
            if receiver != OWNER.load(SeqCst) && !signals::has_receiver(signal) {
                handler::die_of(signal);
            }
            return;
        }
        #[allow(unsafe_code)]
        // SAFETY: it has no precondition. rustix's cannot give the 0 of a group in another namespace.
        let leader = unsafe { libc::getpgrp() };
        let is_from_leader = sender == leader && sender != receiver && sender != 0;
        match self.tally.count(signal, is_from_leader, time) {
            Count::First => drop(rustix::io::write(&self.writer, &[0])),
            Count::Copy => {}
            Count::Second => handler::die_of(signal),
        }
    }
}

#[derive(Debug, PartialEq)]
enum Count {
    First,
    Copy,
    Second,
}

/// The signals so far. Two handlers may use it at once, on different threads.
#[derive(Default)]
struct Tally {
    /// Zero until a signal has come. Then its time in milliseconds, shifted up by a byte. That byte
    /// is its number if the group's leader sent it, and otherwise `u8::MAX`.
    first: AtomicU64,
    has_copy: AtomicBool,
}

impl Tally {
    fn count(&self, signal: c_int, is_from_leader: bool, time: Duration) -> Count {
        let tag = if is_from_leader { signal as u8 } else { u8::MAX };
        let this = (time.as_millis() as u64) << 8 | u64::from(tag);
        let Err(first) = self.first.compare_exchange(0, this, SeqCst, SeqCst) else {
            return Count::First;
        };
        let is_soon = time < Duration::from_millis(first >> 8) + COPY_WITHIN;
        if is_from_leader && first as u8 == tag && is_soon && !self.has_copy.swap(true, SeqCst) {
            Count::Copy
        } else {
            Count::Second
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_prompt_repeat_from_the_groups_leader_is_a_copy() {
        let last = |signals: &[(c_int, bool, u64)]| {
            let tally = Tally::default();
            let count =
                |&(signal, leader, at)| tally.count(signal, leader, Duration::from_millis(at));
            signals.iter().map(count).reduce(|_, later| later).unwrap()
        };
        let first = (SIGTERM, true, 0);
        assert_eq!(last(&[first]), Count::First);
        assert_eq!(last(&[first, (SIGTERM, true, 249)]), Count::Copy);
        assert_eq!(last(&[(SIGINT, true, 9000), (SIGINT, true, 8999)]), Count::Copy);
        assert_eq!(last(&[first, (SIGTERM, true, 250)]), Count::Second);
        assert_eq!(last(&[first, (SIGINT, true, 0)]), Count::Second);
        assert_eq!(last(&[first, (SIGTERM, false, 0)]), Count::Second);
        assert_eq!(last(&[(SIGTERM, false, 0); 2]), Count::Second);
        assert_eq!(last(&[first; 3]), Count::Second);
    }
}
