//! Saying what a runtime is doing, and what is stuck.

mod metrics;
mod panics;
mod runaways;
mod short_stalls;
mod trace;

mod dump;

mod watchdog;

pub use self::dump::Dump;
pub use self::metrics::{Metrics, WorkerMetrics};
pub(crate) use self::panics::name_tasks_in_panics;
pub(crate) use self::watchdog::Watchdog;
