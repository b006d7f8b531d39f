//! A dump of every task at SIGQUIT.

use std::io::{self, Write};
use std::sync::{Arc, OnceLock};

use withy_os::Signals;
use withy_runtime::Handle;
use withy_runtime::internal::log;

use crate::deaf::spawn_deaf;

/// Gives a root that does what `root` does, and whose runtime is dumped to stderr at each SIGQUIT.
///
/// A real thread listens, since a dump is most wanted when the workers are stuck. It stays until the process
/// ends, so it also shows which tasks hold up the shutdown.
pub(crate) fn at_sigquit<T>(root: impl FnOnce() -> T + Send) -> impl FnOnce() -> T + Send {
    let runtime = Arc::new(OnceLock::<Handle>::new());
    let started = runtime.clone();
    let listening = Signals::new(&[libc::SIGQUIT]).and_then(|mut signals| {
        spawn_deaf("withy-dumps", move || {
            while signals.recv().is_ok() {
                let dump = format!("SIGQUIT: {}\n", started.wait().dump());
                let _ = io::stderr().write_all(dump.as_bytes());
            }
        })
    });
    if let Err(error) = listening {
        log::warn!("SIGQUIT will write no dump: {error}");
    }
    move || {
        runtime.get_or_init(|| Handle::current().expect("the root is a task"));
        root()
    }
}
