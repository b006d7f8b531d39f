//! Turns a fault in a stack's guard page into a message that names the task, and an abort.
#![allow(unsafe_code)]

use std::io::{self, Cursor, Write};
use std::sync::OnceLock;
use std::{mem, process, ptr};

use libc::{c_int, c_void, siginfo_t};

use super::caller::GENERATOR;
use super::fiber::Fiber;
use crate::stack::{Mapping, page_size};

const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];

/// The handlers that were there before, which get every other fault.
static PREVIOUS: OnceLock<[libc::sigaction; 2]> = OnceLock::new();

/// Installs the handler, once for the process.
pub(crate) fn report_overflows() {
    PREVIOUS.get_or_init(|| {
        // The first call reads the page size from the system, which the handler must not do.
        page_size();
        // SAFETY: all zeros is a valid `sigaction`, and `on_fault` fits `SA_SIGINFO`.
        SIGNALS.map(|signal| unsafe {
            let [mut ours, mut previous]: [libc::sigaction; 2] = mem::zeroed();
            ours.sa_sigaction = on_fault as *const () as usize;
            ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(signal, &ours, &mut previous);
            previous
        })
    });
}

/// Reads only `const` thread-locals, and neither locks nor allocates.
extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`, with an address for these signals.
    let address = unsafe { (*info).si_addr() }.addr();
    let hit = |guard: usize| guard != 0 && address.wrapping_sub(guard) < page_size();
    Fiber::with_running(|task| match task {
        Some(task) if hit(task.guard) || hit(task.generator.get()) => {
            let (header, part) =
                (task.header(), if hit(task.guard) { "" } else { "a generator in " });
            abort(format_args!("{part}{header}, spawned at {},", header.spawned_at));
        }
        None if hit(GENERATOR.get()) => abort(format_args!("a generator")),
        _ => {}
    });

    // Until `PREVIOUS` is set, returning makes the fault come again.
    let Some(previous) = PREVIOUS.get() else { return };
    let previous = &previous[usize::from(signal == SIGNALS[1])];
    // SAFETY: a handler is called in the form that its flags declare.
    unsafe {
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

fn abort(who: std::fmt::Arguments<'_>) -> ! {
    let mut message = Cursor::new([0; 512]);
    let advice = "recurse less, or raise `stack_size` on the `Runtime` or the `task::Builder`";
    // A very long name only cuts the message short.
    let _ = writeln!(message, "withy: stack overflow: {who} has overflowed its stack; {advice}");
    let message = &message.get_ref()[..message.position() as usize];
    let _ = rustix::io::write(rustix::stdio::stderr(), message);
    process::abort()
}

/// Where the handler runs on this thread, since the stack that overflowed has no room.
pub(super) struct SignalStack {
    previous: libc::stack_t,
    _memory: Mapping,
}

impl SignalStack {
    const SIZE: usize = 128 << 10;

    pub(super) fn map() -> io::Result<Mapping> {
        let memory = Mapping::new(page_size() + Self::SIZE)?;
        memory.guard(0).map(|()| memory)
    }

    /// Gives this thread the stack that `map` made. A thread that std did not start has none.
    pub(super) fn install(memory: Mapping) -> Self {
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
