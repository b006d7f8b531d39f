//! Unmodified libraries, waiting side by side on one worker.

mod demo;
mod redis;
mod redis_server;
mod standard;
mod web;

/// Spawns a patched task.
#[allow(unsafe_code)]
fn spawn_patched<T: Send + 'static>(
    f: impl FnOnce() -> T + Send + 'static,
) -> withy::JoinHandle<T> {
    // SAFETY: the libraries under test hold no thread lock and no thread-local across a wait.
    withy::spawn(|| unsafe { withy_patch::patched(f) })
}
