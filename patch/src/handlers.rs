//! Makes every signal handler run unpatched.
//!
//! A handler may call `write`, `poll` or `sleep`, and it may have interrupted its task anywhere, even inside
//! `malloc`. No other task may run on the thread then. So the kernel is given a wrapper in place of each handler.
//! That holds from the start of the process, since a handler may be installed before the patch is first used.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use libc::{SIG_DFL, SIG_ERR, SIG_IGN, sighandler_t};

use crate::interpose::hooks;
use crate::mode;

/// A handler with one argument ignores the other two. C++ may throw from one.
type Handler = unsafe extern "C-unwind" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// The program's handlers: those without `SA_SIGINFO` and those with it, each by its signal. With one table,
/// a signal that came during a change could reach a handler without the information that it expects.
static HANDLERS: [[AtomicUsize; 65]; 2] = [const { [const { AtomicUsize::new(0) }; 65] }; 2];
static WRAPPERS: [Handler; 2] = [wrapper::<0>, wrapper::<1>];

unsafe extern "C-unwind" fn wrapper<const TABLE: usize>(
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) {
    let handler = HANDLERS[TABLE][signal as usize].load(SeqCst);
    let _restore = Restore(IS_RUNNING.replace(true));
    // SAFETY: the kernel has this wrapper only after the program's handler was stored.
    mode::unpatched(|| unsafe { mem::transmute::<usize, Handler>(handler)(signal, info, context) });
}

thread_local! {
    static IS_RUNNING: Cell<bool> = const { Cell::new(false) };
}

struct Restore(bool);

impl Drop for Restore {
    fn drop(&mut self) {
        IS_RUNNING.set(self.0);
    }
}

/// Whether the caller is in a handler that has a wrapper.
#[cfg(withy_blocks)]
pub(crate) fn is_running() -> bool {
    IS_RUNNING.get()
}

/// One change of a signal's handler.
struct Change {
    signal: usize,
    /// What the tables held before it.
    before: [sighandler_t; 2],
}

impl Change {
    /// `None` for a signal that is left alone. A fault's handler runs at a place that its own library chose,
    /// and may never return.
    fn begin(signal: c_int) -> Option<Self> {
        use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
        let is_fault = matches!(signal, SIGSEGV | SIGBUS | SIGILL | SIGFPE | SIGTRAP | SIGSYS);
        let signal =
            usize::try_from(signal).ok().filter(|&it| it < HANDLERS[0].len() && !is_fault)?;
        Some(Self { signal, before: HANDLERS.each_ref().map(|table| table[signal].load(SeqCst)) })
    }

    /// What to give the kernel for `handler`.
    fn wrap(&self, handler: sighandler_t, has_info: bool) -> sighandler_t {
        if matches!(handler, SIG_DFL | SIG_IGN | SIG_ERR) || table_of(handler).is_some() {
            return handler;
        }
        HANDLERS[usize::from(has_info)][self.signal].store(handler, SeqCst);
        WRAPPERS[usize::from(has_info)] as sighandler_t
    }

    /// What to tell the program, given the handler that the kernel had.
    fn unwrap(&self, old: sighandler_t) -> sighandler_t {
        table_of(old).map_or(old, |table| self.before[table])
    }
}

fn table_of(handler: sighandler_t) -> Option<usize> {
    WRAPPERS.iter().position(|&wrapper| wrapper as sighandler_t == handler)
}

unsafe fn set_action(
    change: Change,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    type Real = unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;
    // SAFETY: the caller's arguments, and libc's function.
    unsafe {
        let mut action = new.as_ref().copied();
        if let Some(action) = &mut action {
            action.sa_sigaction =
                change.wrap(action.sa_sigaction, action.sa_flags & libc::SA_SIGINFO != 0);
        }
        let real = mem::transmute::<*mut c_void, Real>(real::sigaction.address());
        let code =
            real(change.signal as c_int, action.as_ref().map_or(new, std::ptr::from_ref), old);
        if code == 0 && !old.is_null() {
            (*old).sa_sigaction = change.unwrap((*old).sa_sigaction);
        }
        code
    }
}

unsafe fn set_handler(change: Change, handler: sighandler_t) -> sighandler_t {
    type Real = unsafe extern "C" fn(c_int, sighandler_t) -> sighandler_t;
    // SAFETY: the caller's arguments, and libc's function.
    unsafe {
        let real = mem::transmute::<*mut c_void, Real>(real::signal.address());
        change.unwrap(real(change.signal as c_int, change.wrap(handler, false)))
    }
}

macro_rules! applies {
    ($($row:tt)*) => {
        true
    };
}

macro_rules! body {
    ($real:ident, $result:ty, $signal:ident => $call:ident($($argument:ident),*)) => {
        match Change::begin($signal) {
            // SAFETY: it asks of its arguments what libc's function does.
            Some(change) => unsafe { $call(change, $($argument),*) },
            None => $real(),
        }
    };
}

hooks! {
    fn sigaction(number: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
        number => set_action(new, old)
    }
    fn signal(number: c_int, handler: sighandler_t) -> sighandler_t { number => set_handler(handler) }
}
