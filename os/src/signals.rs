//! Signals as values that a task can wait for.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::fmt;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use signal_hook::consts::FORBIDDEN;
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;
use withy_runtime::io::{Wait, wait};

/// The numbers that signal-hook has room for. It panics at any other.
const NUMBERS: std::ops::Range<c_int> = 1..128;

/// Receives a set of signals, in a task or on a plain thread.
///
/// It holds two descriptors and no thread. Every `Signals` that names a signal receives it. Dropping
/// the last one does not bring the default action back: the signal is then ignored.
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
    delivery: SignalDelivery<UnixStream, SignalOnly>,
    /// All of these are returned before more are taken, so a flood of one cannot hide another.
    taken: BTreeSet<c_int>,
}

impl Signals {
    /// Starts to catch `signals`. Those that arrive from now on are kept for [`recv`](Self::recv).
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a number that is no signal, and for SIGKILL, SIGSTOP, SIGILL, SIGFPE and
    /// SIGSEGV.
    pub fn new(signals: &[c_int]) -> io::Result<Self> {
        if let Some(bad) = signals.iter().find(|s| !NUMBERS.contains(s) || FORBIDDEN.contains(s)) {
            let message = format!("signal {bad} cannot be caught");
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        let (reader, writer) = UnixStream::pair()?;
        let delivery = SignalDelivery::with_pipe(reader, writer, SignalOnly, signals)
            .map_err(|e| io::Error::new(e.kind(), format!("cannot catch {signals:?}: {e}")))?;
        Ok(Self { delivery, taken: BTreeSet::new() })
    }

    /// Waits for a signal. One that arrives several times between two calls counts once.
    ///
    /// # Cancelling
    ///
    /// A cancelled call loses no signal.
    pub fn recv(&mut self) -> io::Result<c_int> {
        loop {
            if self.taken.is_empty() {
                // A handler marks its signal and then writes a byte; `pending` takes the bytes and
                // then looks at the marks. So a mark that it misses leaves a byte to end the wait.
                self.taken.extend(self.delivery.pending());
            }
            if let Some(signal) = self.taken.pop_first() {
                return Ok(signal);
            }
            wait(Wait::Recv(self.delivery.get_read().as_fd()))?;
        }
    }
}

impl fmt::Debug for Signals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signals").finish_non_exhaustive()
    }
}
