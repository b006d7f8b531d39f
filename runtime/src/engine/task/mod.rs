//! What a task or a generator is made of, whoever schedules it. `status` has a task's states.

mod ambient;
mod coroutine;
mod header;
mod held;
mod origin;
mod regions;
mod status;
mod switch;

pub(crate) use self::ambient::{Ambient, Local, Slice};
pub use self::ambient::{Grace, Mode, in_mode, unpatched};
pub(crate) use self::coroutine::{Coroutine, CoroutineResult, Yielder};
pub use self::header::TaskId;
pub(crate) use self::header::{Body, Header, Role, Runnable};
pub(crate) use self::held::HeldLocks;
pub(crate) use self::origin::Origin;
pub(crate) use self::regions::{Links, Regions, Shield, View};
pub(crate) use self::status::{Activity, Cause, State, Status, Waiting};
pub(crate) use self::switch::TaskStack;
