//! What `#[withy::main]` and `#[withy::test]` expand to. It is not for programs, and may change in any release.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError::Timeout};
use std::thread;
use std::time::Duration;

use withy_runtime::Runtime;
use withy_runtime::internal::log;

use crate::deaf::spawn_deaf;
use crate::virtual_threads::{VirtualThreads, log_fall_back};

/// Runs a program's `main`.
#[track_caller]
pub fn main(runtime: Runtime, root: impl FnOnce() -> ExitCode + Send) -> ExitCode {
    log::fall_back_on_stderr();
    // Each connection takes a descriptor, and the soft limit is often only 1,024. Children inherit the limit,
    // and some close every number below it, so it stops short of the billion that containers may allow.
    if let Err(error) = rlimit::increase_nofile_limit(1 << 20) {
        log::warn!("cannot raise the limit on descriptors: {error}");
    }
    let threads = VirtualThreads::new(runtime).adopt_threads(true);
    let ran = match threads.choose() {
        Ok(tasks) => {
            let _notice =
                tasks.reason_for_kernel_threads().map(str::to_owned).and_then(notify_logger);
            #[cfg(unix)]
            let root = crate::dumps::at_sigquit(root);
            threads.run_as(tasks, root)
        }
        Err(error) => Err(error),
    };
    ran.unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "error: {error}");
        ExitCode::FAILURE
    })
}

/// Runs a test.
#[track_caller]
pub fn test(runtime: Runtime, root: impl FnOnce() -> ExitCode + Send) -> ExitCode {
    match VirtualThreads::new(runtime).adopt_threads(true).run(root) {
        Ok(code) => code,
        Err(error) => panic!("{error}"),
    }
}

/// A thread that waits for a logger. Dropping this makes it look a last time.
struct Notice(Option<(mpsc::Sender<()>, thread::JoinHandle<()>)>);

/// Logs why tasks get kernel threads. The program installs its logger only inside `main`, and nothing announces
/// that, so a thread looks for it during the first half minute.
fn notify_logger(why: String) -> Option<Notice> {
    let (running, ended) = mpsc::channel();
    let watch = move || {
        let mut pauses = (0..15).map(|doublings| Duration::from_millis(1 << doublings));
        while log::max_level() == log::LevelFilter::Off
            && pauses.next().is_some_and(|pause| ended.recv_timeout(pause) == Err(Timeout))
        {
        }
        log_fall_back(&why);
    };
    let thread = spawn_deaf("withy-notice", watch).ok()?;
    Some(Notice(Some((running, thread))))
}

impl Drop for Notice {
    fn drop(&mut self) {
        if let Some((running, thread)) = self.0.take() {
            drop(running);
            let _ = thread.join();
        }
    }
}
