//! `Task`: a reference to a task.

use std::fmt;
use std::sync::Arc;

use crate::engine::base::LeanArc;
use crate::engine::task::{Header, TaskId};
use crate::engine::wake::Reason;

/// A reference to a task, for any thread. It keeps neither the task's closure nor its result alive.
///
/// It displays as logs and dumps name the task: `task 7 "db"`.
#[derive(Clone)]
pub struct Task(pub(crate) LeanArc<Header>);

/// The task that is calling, or `None` on a plain thread.
#[inline]
pub fn current() -> Option<Task> {
    crate::engine::worker::current::header().map(Task)
}

/// Has logs, warnings, panics and dumps call the caller's task `name` from now on, so that they say
/// what it is working on. [`Task::name`] stays as it was. On a plain thread this does nothing.
///
/// ```
/// withy::run(|| {
///     withy::task::rename("GET /users");
///     assert!(withy::task::current().unwrap().to_string().ends_with("\"GET /users\""));
/// });
/// ```
pub fn rename(name: impl AsRef<str>) {
    if let Some(Task(task)) = current() {
        let name = Arc::from(name.as_ref());
        let old = task.new_name.lock().replace(name);
        drop(old);
    }
}

impl Task {
    /// Its id.
    pub fn id(&self) -> TaskId {
        self.0.id
    }

    /// The name that [`Builder::name`](crate::task::Builder::name) gave it.
    pub fn name(&self) -> Option<&str> {
        self.0.name.as_deref()
    }

    /// Makes the task's waits fail from now on, except inside a [`shield`](crate::shield).
    ///
    /// It does not wait for the task to end. A task that has not started still runs.
    pub fn cancel(&self) {
        self.0.cancelled.set(Reason::Task);
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").field("id", &self.id()).field("name", &self.name()).finish()
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
