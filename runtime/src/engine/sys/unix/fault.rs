//! Catching SIGSEGV and SIGBUS, to tell a stack overflow from every other fault.

use std::io::{self, Cursor, Write};
use std::sync::OnceLock;
use std::{fmt, mem, process, ptr};

use libc::{c_int, c_void, siginfo_t};

use super::memory::{Mapping, page_size};

const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];

struct Handlers {
    first: fn(usize),
    /// The actions that were there before, in the order of `SIGNALS`.
    previous: [libc::sigaction; 2],
}

static HANDLERS: OnceLock<Handlers> = OnceLock::new();

/// Has each fault call `first` with its address, in a signal handler. If that returns, the fault goes
/// to the handler that was there before. Only the process's first call counts.
pub(crate) fn handle_faults(first: fn(usize)) {
    // SAFETY: all zeros is a valid `sigaction`, and `on_fault` fits `SA_SIGINFO`.
    let install = |signal| unsafe {
        let mut previous: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut previous);
        // With its mask and these of its flags, the earlier handler runs as the kernel would run it.
        let mut ours = previous;
        ours.sa_sigaction = on_fault as *const () as usize;
        ours.sa_flags &= libc::SA_NODEFER | libc::SA_RESTART;
        ours.sa_flags |= libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(signal, &ours, ptr::null_mut());
        previous
    };
    HANDLERS.get_or_init(|| Handlers { first, previous: SIGNALS.map(install) });
}

extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // Until `HANDLERS` is set, returning makes the fault come again.
    let Some(Handlers { first, previous }) = HANDLERS.get() else { return };
    // SAFETY: the kernel passes a valid `siginfo_t`, with an address for these signals.
    first(unsafe { (*info).si_addr() }.addr());

    let previous = &previous[usize::from(signal == SIGNALS[1])];
    // SAFETY: a handler is called in the form that its flags declare.
    unsafe {
        if previous.sa_flags & libc::SA_RESETHAND != 0 {
            libc::signal(signal, libc::SIG_DFL);
        }
        match previous.sa_sigaction {
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::sigaction(signal, previous, ptr::null_mut());
                libc::raise(signal);
            }
            handler if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);
                mem::transmute::<usize, Handler>(handler)(signal, info, context);
            }
            handler => mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
        }
    }
}

/// Prints a line to stderr and aborts, with no lock and no allocation. A very long line is cut short.
pub(crate) fn abort_with(line: fmt::Arguments<'_>) -> ! {
    let mut buffer = Cursor::new([0; 512]);
    let _ = writeln!(buffer, "{line}");
    let _ =
        rustix::io::write(rustix::stdio::stderr(), &buffer.get_ref()[..buffer.position() as usize]);
    process::abort()
}

/// Where the handler runs on this thread, since the stack that overflowed has no room.
pub(crate) struct SignalStack {
    previous: libc::stack_t,
    _memory: Mapping,
}

impl SignalStack {
    const SIZE: usize = 128 << 10;

    pub(crate) fn map() -> io::Result<Mapping> {
        let mut memory = Mapping::new(page_size() + Self::SIZE, 0)?;
        memory.guard(0).map(|()| memory)
    }

    /// Gives this thread the stack that `map` made. A thread that std did not start has none.
    pub(crate) fn install(memory: Mapping) -> Self {
        assert_eq!(memory.len(), page_size() + Self::SIZE);
        let ss_sp = ptr::with_exposed_provenance_mut(memory.start() + page_size());
        let ours = libc::stack_t { ss_sp, ss_flags: 0, ss_size: Self::SIZE };
        let mut previous = libc::stack_t { ss_flags: libc::SS_DISABLE, ..ours };
        // SAFETY: the memory stays mapped until `drop` has put the previous stack back.
        unsafe { libc::sigaltstack(&ours, &mut previous) };
        Self { previous, _memory: memory }
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        // macOS checks the size even of a stack that is switched off.
        if self.previous.ss_flags & libc::SS_DISABLE != 0 {
            self.previous.ss_size = Self::SIZE;
        }
        // SAFETY: this is the thread that it came from, as the raw pointer makes `self` not `Send`.
        unsafe { libc::sigaltstack(&self.previous, ptr::null_mut()) };
    }
}
