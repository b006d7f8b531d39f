//! The engine: the scheduler, and all that it stands on.

pub(crate) mod sys;

pub(crate) mod base;

pub(crate) mod stack;
pub(crate) mod wake;

pub(crate) mod driver;
pub(crate) mod task;

pub(crate) mod log_queue;
pub(crate) mod pool;

pub(crate) mod batch;
pub(crate) mod thread_state;
pub(crate) mod virtual_threads;
pub(crate) mod virtual_time;
pub(crate) mod worker;

pub(crate) mod wait;

pub(crate) mod spawn;

pub(crate) mod monitor;

pub(crate) mod start;
