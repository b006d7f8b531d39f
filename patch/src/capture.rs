//! Lets virtual threads inherit a test's capture of its output.
//!
//! std keeps the capture in a thread-local, and passes it on only in the routine with which it starts a thread.
//! So the spawner asks std for a thread that does nothing, the hook on `pthread_create` takes the routine in
//! place of starting one, and the new virtual thread runs that routine before anything else.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::os::unix::thread::JoinHandleExt;
use std::sync::{Arc, Mutex};
use std::{io, thread};

use withy_runtime::internal::{NewBlock, TlsBlock};

type Routine = unsafe extern "C" fn(*mut c_void) -> *mut c_void;

struct Start(Routine, *mut c_void);

// SAFETY: std made it for another thread to run.
unsafe impl Send for Start {}

thread_local! {
    static IS_WANTED: Cell<bool> = const { Cell::new(false) };
    static IS_STARTING: Cell<bool> = const { Cell::new(false) };
    static TAKEN: Cell<Option<Start>> = const { Cell::new(None) };
}

/// For a `pthread_create` of std's. If it is [`inheriting`]'s, this gives its result, and it must start no thread.
pub(crate) fn take_start(routine: Routine, argument: *mut c_void) -> Option<c_int> {
    IS_WANTED.take().then(|| TAKEN.set(Some(Start(routine, argument)))).map(|()| 0)
}

/// Whether the caller is inside std's routine, which asks for the kernel's id of its thread only to print it.
pub(crate) fn is_starting() -> bool {
    IS_STARTING.get()
}

/// Makes the blocks inherit, if the caller can have a capture. std does not tell whether it has one, but each test
/// runs on a thread of its own. So a program that starts from its main thread is spared the cost.
pub(crate) fn passed_on(new_block: NewBlock) -> NewBlock {
    if thread::current().name() == Some("main") {
        return new_block;
    }
    Box::new(move || inheriting(new_block()?))
}

/// Makes `block` begin with the caller's capture.
fn inheriting(block: Arc<dyn TlsBlock>) -> io::Result<Arc<dyn TlsBlock>> {
    IS_WANTED.set(true);
    let spawned = thread::Builder::new().spawn(|| ());
    IS_WANTED.set(false);
    let (handle, start) = (spawned?, TAKEN.take());
    if start.is_some() {
        // Dropping the handle would detach a thread that does not exist.
        handle.into_pthread_t();
    }
    Ok(Arc::new(Inheriting { block, start: Mutex::new(start) }))
}

struct Inheriting {
    block: Arc<dyn TlsBlock>,
    start: Mutex<Option<Start>>,
}

// SAFETY: it is the block inside.
unsafe impl TlsBlock for Inheriting {
    fn thread_pointer(&self) -> usize {
        self.block.thread_pointer()
    }

    fn begin(&self, stack: Range<usize>) {
        self.block.begin(stack);
        if let Some(Start(routine, argument)) = self.start.lock().ok().and_then(|mut it| it.take())
        {
            IS_STARTING.set(true);
            // SAFETY: it runs once, and first on its thread-locals, as it would on a new thread.
            unsafe { routine(argument) };
            IS_STARTING.set(false);
        }
    }

    fn end(&self) {
        self.block.end();
    }
}
