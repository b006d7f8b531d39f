//! Naming the task in a panic's report, which std begins with the thread's name only.

use std::sync::Once;
use std::{fmt, panic, thread};

use crate::engine::thread_state::unwinding::{HOOK, Hook};
use crate::engine::worker::current;

/// Puts a hook in front of the one that is there, once for the process.
pub(crate) fn name_tasks_in_panics() {
    static INSTALL: Once = Once::new();
    // Hooks cannot be changed during a panic.
    if thread::panicking() {
        return;
    }
    INSTALL.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            HOOK.set(Hook::Running);
            if let Some(task) = current::header() {
                // Only the macro reaches libtest's capture. It panics if the text reports an error, such
                // as a closed pipe, and inside a hook that would abort.
                let line = format!("\n{task}, spawned at {}, panicked:", task.spawned_at);
                eprint!("{}", fmt::from_fn(|f| f.write_str(&line).or(Ok(()))));
            }
            report(info);
            HOOK.set(Hook::Returned);
        }));
    });
}
