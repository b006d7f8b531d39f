//! The trace of a connection's steps.

/// Logs a step under the current task's name, which tells one connection from another.
macro_rules! step {
    ($($message:tt)+) => {
        if log::log_enabled!(log::Level::Trace) {
            match withy_runtime::task::current() {
                Some(task) => log::trace!("{task}: {}", format_args!($($message)+)),
                None => log::trace!($($message)+),
            }
        }
    };
}

pub(crate) use step;
