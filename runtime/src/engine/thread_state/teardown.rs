//! The end of a thread's thread-locals, which a suspended stack may have borrowed.

use std::cell::Cell;

use crate::engine::sys;
use crate::engine::worker::current;

thread_local! {
    static DESTROYED: Cell<u32> = const { Cell::new(0) };
}

/// A number that grows whenever some of this thread's thread-locals may have been destroyed. A
/// coroutine that was suspended at another number may borrow one of those, and must not be resumed.
pub(crate) fn destroyed_locals() -> u32 {
    DESTROYED.get()
}

pub(crate) fn note_destroyed_locals() {
    DESTROYED.set(DESTROYED.get() + 1);
}

/// Makes sure that nothing which is suspended now is resumed once this thread's thread-locals are going.
#[inline]
pub(crate) fn guard_thread_locals() {
    // glibc does not run the destructors of a TLS block: its last task and the hook on `exit` do.
    if !current::is_on_tls_block() {
        sys::before_thread_locals_end(before_thread_locals_end);
    }
}

pub(crate) fn before_thread_locals_end() {
    // A task with thread-locals of its own destroys nobody else's, and may still wait meanwhile.
    if !current::has_own_locals() {
        current::leave_runtime();
    }
    note_destroyed_locals();
}
