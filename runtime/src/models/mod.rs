//! loom models of the wake-ups that cross threads, run on the real code:
//!
//! ```sh
//! RUSTFLAGS="--cfg withy_loom" cargo test -p withy-runtime --lib
//! ```
//!
//! Each party is a plain thread, since loom cannot follow a switch of stacks. A lost wake-up shows as
//! a deadlock, and a missing ordering as a race on a [`Data`]. The scheduler's own protocols are
//! modelled in `scheduler::models`, where their private parts can be reached.
//!
//! Some things are beyond loom, and are left to the tests that use real threads:
//!
//! - A task's side of a wait, such as suspending on a socket or answering a nudge, is a switch of
//!   stacks. The models end where the letter is in the worker's mailbox.
//! - A call that blocks in the kernel would stop every party. So poll(2) is asked without waiting, turn
//!   by turn, and what a blocked one does when its descriptor is replaced is not modelled.
//! - loom has no clock. The pool's keep-alive always runs out, and the watchdog's loop of timed parks
//!   is not run: its model ends at the flag that decides whether it is unparked.

mod channels;
mod locks;
mod tasks;

use std::sync::Arc;

use loom::cell::Cell;
pub(crate) use loom::thread::{JoinHandle, spawn};

use crate::CancelToken;
use crate::scheduler::Runnable;
use crate::task::{Identity, new_task};

/// Runs `scenario` in every interleaving with at most that many pre-emptions.
pub(crate) fn check(preemptions: usize, scenario: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.check(scenario);
}

/// Runs `f` on another thread, with a share of `shared`.
pub(crate) fn spawn_with<S: 'static, T: 'static>(
    shared: &Arc<S>,
    f: impl FnOnce(&S) -> T + 'static,
) -> JoinHandle<T> {
    let shared = Arc::clone(shared);
    spawn(move || f(&shared))
}

/// Runs `f` on another thread, in a region that the token cancels.
fn spawn_cancellable<T: 'static>(f: impl FnOnce() -> T + 'static) -> (CancelToken, JoinHandle<T>) {
    let token = CancelToken::new();
    (token.clone(), spawn(move || token.run(f)))
}

/// A task that nobody joins.
#[allow(unsafe_code)]
pub(crate) fn runnable(identity: Identity, f: impl FnOnce() + Send + 'static) -> Runnable {
    // SAFETY: it borrows nothing, and is `Send`.
    unsafe { new_task(identity, f) }.0
}

/// Plain memory: loom fails the model if the protocol does not order two accesses to it.
pub(crate) type Data = Cell<u8>;
