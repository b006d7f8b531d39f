//! Two settings with which the shared test suites run in another mode.

use crate::Runtime;

/// [`Runtime::batch_io`], even for a call that has no company.
pub fn batch_every_call(mut runtime: Runtime) -> Runtime {
    runtime.least_batch = Some(1);
    runtime
}

/// A worker waits for the end of each turn, however long and on whatever thread.
pub fn in_order(mut runtime: Runtime) -> Runtime {
    runtime.in_order = true;
    runtime
}
