//! Signals as values that a task can wait for.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::fmt;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst};

use libc::pid_t;
use rustix::net::{self, RecvFlags, SendFlags};
use signal_hook::consts::FORBIDDEN;
use withy_runtime::internal::spend_budget;
use withy_runtime::io::{Wait, wait};

use crate::handler::{self, Delivery, Installed, this_process};

/// Every signal's number is below this.
const LIMIT: usize = 128;

/// For each signal, how many `Signals` name it.
static RECEIVERS: [AtomicUsize; LIMIT] = [const { AtomicUsize::new(0) }; LIMIT];

/// Whether some `Signals` names `signal`. It is async-signal-safe.
pub(crate) fn has_receiver(signal: c_int) -> bool {
    RECEIVERS[signal as usize].load(SeqCst) > 0
}

/// Receives a set of signals, in a task or on a plain thread.
///
/// It holds two descriptors and no thread. Every `Signals` that names a signal receives it. Dropping
/// the last one brings back what the signal did before, which for most is to end the process. A handler
/// that was there before is called all along, and one that is installed later stays.
///
/// After a `fork`, the parent and the child can each use their copy, and get only their own signals.
///
/// # Examples
///
/// ```
/// let mut signals = withy::os::Signals::new(&[libc::SIGHUP])?;
/// # signal_hook::low_level::raise(libc::SIGHUP)?;
/// withy::run(|| {
///     assert_eq!(signals.recv()?, libc::SIGHUP);
///     println!("reloading the configuration");
///     std::io::Result::Ok(())
/// })?;
/// # std::io::Result::Ok(())
/// ```
pub struct Signals {
    marks: Vec<Arc<Mark>>,
    wakes: Wakes,
    /// All of these are returned before more are taken, so a flood of one cannot hide another.
    taken: BTreeSet<c_int>,
}

// The handlers inside are closures, which only set marks and write a byte.
impl UnwindSafe for Signals {}
impl RefUnwindSafe for Signals {}

/// Says that a signal has come.
struct Mark {
    signal: c_int,
    /// The process that it came to, or 0. A forked child thus passes over its parent's.
    receiver: AtomicI32,
}

/// The handlers that set the marks, and the socket through which they wake one process.
struct Wakes {
    process: pid_t,
    handlers: Vec<Installed>,
    reader: UnixStream,
    /// With no handler to hold it, the reader would be at its end, and so always ready.
    _writer: Arc<UnixStream>,
}

impl Signals {
    /// Starts to catch `signals`. Those that arrive from now on are kept for [`recv`](Self::recv).
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a number that is no signal, and for SIGKILL, SIGSTOP, SIGILL, SIGFPE and
    /// SIGSEGV.
    pub fn new(signals: &[c_int]) -> io::Result<Self> {
        let is_bad = |signal| !(1..LIMIT as c_int).contains(signal) || FORBIDDEN.contains(signal);
        if let Some(bad) = signals.iter().find(|&signal| is_bad(signal)) {
            let message = format!("signal {bad} cannot be caught");
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        let mark = |&signal| Arc::new(Mark { signal, receiver: AtomicI32::new(0) });
        let marks: Vec<_> = BTreeSet::from_iter(signals).into_iter().map(mark).collect();
        let wakes = Wakes::install(&marks)
            .map_err(|e| io::Error::new(e.kind(), format!("cannot catch {signals:?}: {e}")))?;
        Ok(Self { marks, wakes, taken: BTreeSet::new() })
    }

    /// Waits for a signal. One that arrives several times between two calls counts once.
    ///
    /// # Cancelling
    ///
    /// A cancelled call loses no signal.
    pub fn recv(&mut self) -> io::Result<c_int> {
        spend_budget()?;
        if self.wakes.process != this_process() {
            // This is a forked child, and the bytes in the old socket are its parent's.
            self.wakes = Wakes::install(&self.marks)?;
            self.taken.clear();
        }
        loop {
            if self.taken.is_empty() {
                // A handler sets its mark and then sends a byte; this takes the bytes and then looks
                // at the marks. So a mark that it misses leaves a byte to end the wait.
                let _ = net::recv(&self.wakes.reader, &mut [0; 256], RecvFlags::DONTWAIT);
                let is_set =
                    |mark: &&Arc<Mark>| mark.receiver.swap(0, SeqCst) == self.wakes.process;
                self.taken.extend(self.marks.iter().filter(is_set).map(|mark| mark.signal));
            }
            if let Some(signal) = self.taken.pop_first() {
                return Ok(signal);
            }
            wait(Wait::Recv(self.wakes.reader.as_fd()))?;
        }
    }
}

impl Wakes {
    fn install(marks: &[Arc<Mark>]) -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        // Only Linux is known to honour `MSG_DONTWAIT` in a send. A full socket is readable anyway.
        writer.set_nonblocking(true)?;
        let (process, writer) = (this_process(), Arc::new(writer));
        let mut wakes = Self { process, handlers: Vec::new(), reader, _writer: writer.clone() };
        for mark in marks {
            let (signal, mark, writer) = (mark.signal, mark.clone(), writer.clone());
            let action = move |Delivery { receiver, .. }| {
                mark.receiver.store(receiver, SeqCst);
                if receiver == process {
                    let _ = net::send(&writer, &[0], SendFlags::empty());
                }
            };
            #[allow(unsafe_code)]
            // SAFETY: the action makes an atomic store and one system call.
            wakes.handlers.push(unsafe { handler::install(signal, action) }?);
            RECEIVERS[signal as usize].fetch_add(1, SeqCst);
        }
        Ok(wakes)
    }
}

impl Drop for Wakes {
    fn drop(&mut self) {
        for handler in &self.handlers {
            RECEIVERS[handler.signal as usize].fetch_sub(1, SeqCst);
        }
    }
}

impl fmt::Debug for Signals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signals").finish_non_exhaustive()
    }
}
