//! A runtime's threads that are no workers: the blocking pool, and the one that writes the log.

mod log;
mod pool;

pub(crate) use self::log::LogQueue;
pub(crate) use self::pool::{Job, Pool};
