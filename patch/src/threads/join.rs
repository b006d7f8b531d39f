//! `pthread_join` and `pthread_detach`, for an adopted thread.
//!
//! The right to join keeps the thread's block in use, so that its `pthread_t` names no other thread.
//! The lock and the condition variable are std's, which serve real and virtual joiners alike.

use std::ffi::c_int;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use withy_runtime::internal::TlsBlock;

#[derive(Default)]
pub(super) struct Joinable {
    state: Mutex<State>,
    finished: Condvar,
}

#[derive(Default)]
struct State {
    /// The thread itself, from its creation until it is joined or detached.
    handle: Option<Handle>,
    has_finished: bool,
    is_awaited: bool,
}

/// Keeps a thread, and so its `Joinable`, alive. Drop it only when that is no longer borrowed.
pub(super) type Handle = Arc<dyn TlsBlock>;

impl Joinable {
    pub(super) fn set_handle(&self, handle: Handle) {
        self.lock().handle = Some(handle);
    }

    pub(super) fn has_handle(&self) -> bool {
        self.lock().handle.is_some()
    }

    /// The thread has returned, and its destructors have run.
    pub(super) fn finish(&self) {
        let mut state = self.lock();
        state.has_finished = true;
        if state.is_awaited {
            drop(state);
            self.finished.notify_one();
        }
    }

    /// Gives up the right to join.
    pub(super) fn detach(&self) -> Result<Handle, c_int> {
        self.lock().handle.take().ok_or(libc::EINVAL)
    }

    /// Waits for the thread to finish, for at most `limit`.
    pub(super) fn join(&self, limit: Option<Duration>) -> Result<Handle, c_int> {
        let mut state = self.lock();
        if state.handle.is_none() || state.is_awaited {
            return Err(libc::EINVAL);
        }
        state.is_awaited = true;
        let is_running = |state: &mut State| !state.has_finished;
        let finished = &self.finished;
        let mut state = match limit {
            None => finished.wait_while(state, is_running).unwrap_or_else(PoisonError::into_inner),
            Some(limit) => {
                let waited = finished.wait_timeout_while(state, limit, is_running);
                waited.unwrap_or_else(PoisonError::into_inner).0
            }
        };
        state.is_awaited = false;
        if !state.has_finished {
            return Err(libc::ETIMEDOUT);
        }
        state.handle.take().ok_or(libc::EINVAL)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
