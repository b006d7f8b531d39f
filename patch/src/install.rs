//! Turning the patch on at its first use, and keeping it right across a fork.

use std::sync::Once;

use crate::{hooks, interpose, mode, watch};

/// Panics if calls do not reach the hooks. It succeeds only once, so the child of a task stays unarmed.
pub(crate) fn arm() {
    static FIRST_USE: Once = Once::new();
    FIRST_USE.call_once_force(|_| {
        if let Err(why) = interpose::check(hooks::HIDDEN) {
            panic!("{why}");
        }
        // SAFETY: the handler only reads and writes words, which is allowed after a fork.
        let code = unsafe { libc::pthread_atfork(None, None, Some(after_fork)) };
        assert_eq!(code, 0, "cannot register the patch's fork handler: out of memory");
        mode::set_armed(true);
    });
}

/// The child of a task shares its parent's poller, and must not run the parent's other tasks. The
/// child of a plain thread may be a daemon, which goes on to start a runtime of its own.
extern "C" fn after_fork() {
    watch::disown();
    if withy_runtime::internal::mode().is_some() {
        mode::set_armed(false);
    }
}
