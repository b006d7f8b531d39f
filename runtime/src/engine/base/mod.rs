//! Small parts that know nothing of tasks.

mod abort;
mod backoff;
mod count;
mod deadline;
mod lean_arc;
pub mod log;
mod loom;
mod sparse;
mod spin;
mod wait_list;

mod mutex;

pub(crate) use self::abort::without_unwinding;
pub use self::backoff::Backoff;
pub(crate) use self::count::Count;
pub(crate) use self::deadline::{earlier, time_left};
pub(crate) use self::lean_arc::{Counted, LeanArc, Owners};
pub(crate) use self::loom::{
    atomic, const_unless_loom, per_thread, shared_static, thread, thread_local,
};
pub(crate) use self::mutex::{Mutex, MutexGuard, holds_inner_lock};
pub(crate) use self::sparse::Sparse;
pub(crate) use self::spin::Spin;
pub(crate) use self::wait_list::{Ticket, WaitList};
