//! What a switch does for the state that std and other libraries keep for each thread.

mod spans;
pub(crate) mod unwinding;

pub(crate) use self::spans::Spans;
