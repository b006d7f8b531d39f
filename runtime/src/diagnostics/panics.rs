//! Naming the task in a panic's report, which std begins with the thread's name only.

use std::io::Write;
use std::sync::Once;
use std::{io, panic, thread};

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
            if let Some(task) = crate::task::current() {
                // Not `eprint!`: its panic at a closed pipe would abort, inside a hook.
                let line = format!("\n{task}, spawned at {}, panicked:", task.0.spawned_at);
                let _ = io::stderr().write_all(line.as_bytes());
            }
            report(info);
        }));
    });
}
