//! Starting tasks and waiting for them: handles, scopes and task-locals.

mod handle;
mod nursery;
mod panics;
pub(crate) mod park;
mod stacks;

mod local;

mod body;

pub(crate) mod join;

mod launch;

pub(crate) mod scope;

pub(crate) mod builder;

pub(crate) use self::body::{Options, new_task};
pub use self::builder::Builder;
pub use self::handle::{Task, current, rename};
pub use self::join::JoinHandle;
pub(crate) use self::launch::{Place, runtime_has_ended, spawned, start};
pub use self::local::LocalKey;
pub(crate) use self::local::drop_locals;
pub(crate) use self::panics::{catch, log_panic, resume_panic};
pub use self::park::{park, waker};
pub(crate) use self::stacks::{report_overflows, take_stack};
pub use crate::engine::task::TaskId;
