//! Tests that need a process to themselves.

use std::ffi::OsStr;
use std::process::{Command, Output};
use std::{env, thread};

#[cfg(unix)]
use rustix::process::{Resource, Rlimit, setrlimit};

const CHILD: &str = "WITHY_TEST_CHILD";

/// A command for a program that was built for the target. `WITHY_TEST_RUNNER` names its emulator, if any.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let Some(runner) = env::var_os("WITHY_TEST_RUNNER") else { return Command::new(program) };
    let mut command = Command::new(runner);
    command.arg(program);
    command
}

/// Runs the calling test again in a new process, where this calls `f` and gives `None`.
///
/// In the first process it gives that one's output. Call it once, from the test's own thread.
pub fn in_child(f: impl FnOnce() + Send + 'static) -> Option<Output> {
    in_child_with("--nocapture", f)
}

/// [`in_child`], with a flag that tells the child's libtest what to do with the test's output.
pub fn in_child_with(flag: &str, f: impl FnOnce() + Send + 'static) -> Option<Output> {
    if env::var_os(CHILD).is_some() {
        #[cfg(unix)]
        setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
        crate::within_limit(f);
        return None;
    }
    let test = thread::current().name().expect("a test's thread has its name").to_owned();
    let mut child = command(env::current_exe().unwrap());
    child.args([&test, "--exact", flag]).env(CHILD, "1").env_remove("RUST_TEST_NOCAPTURE");
    let output = child.output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(stdout.contains("running 1 test"), "no test is named {test}: {output:?}");
    Some(output)
}

/// Runs `f` in a process of its own, as [`in_child`] does, and fails if it fails.
#[track_caller]
pub fn alone(f: impl FnOnce() + Send + 'static) {
    if let Some(Output { status, stdout, stderr }) = in_child(f) {
        let [stdout, stderr] = [&stdout, &stderr].map(|text| String::from_utf8_lossy(text));
        assert!(status.success(), "the child ended with {status}\n{stdout}\n{stderr}");
    }
}
