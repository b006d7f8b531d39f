//! Starting tasks and waiting for them: handles, scopes and task-locals.

mod body;
pub(crate) mod builder;
mod handle;
pub(crate) mod join;
mod launch;
mod local;
mod nursery;
mod panics;
pub(crate) mod parking;
pub(crate) mod scope;
mod stacks;

pub(crate) use self::body::{Options, new_task};
pub use self::builder::Builder;
pub use self::handle::{Task, current, rename};
pub use self::join::JoinHandle;
pub(crate) use self::launch::{Place, runtime_has_ended, spawned, start};
pub use self::local::LocalKey;
pub(crate) use self::local::drop_locals;
pub(crate) use self::panics::{catch, log_panic, resume_panic};
pub use self::parking::{park, waker};
pub(crate) use self::stacks::{report_overflows, take_stack};
pub use crate::engine::task::TaskId;
