//! The start and the end of a demo: flags, logging, the descriptor limit and the exit status.

use std::io::{self, Write};
use std::process::{ExitCode, Termination};
use std::time::Duration;

use super::system::raise_descriptor_limit;

/// Runs `demo` with the parsed flags. The cause of a failure is the first line of stderr.
pub fn main<F: clap::Parser, T: Termination>(demo: impl FnOnce(F) -> io::Result<T>) -> ExitCode {
    let flags = match F::try_parse() {
        Ok(flags) => flags,
        Err(help) if !help.use_stderr() => help.exit(),
        // clap would name a missing flag only on the second line.
        Err(error) => return fail(2, error.to_string().replacen(":\n  ", ": ", 1).trim_end()),
    };
    env_logger::init_from_env(env_logger::Env::new().default_filter_or("info"));
    raise_descriptor_limit();
    demo(flags).map_or_else(|error| fail(1, &format!("error: {error}")), T::report)
}

/// Parses the value of a flag that is a time, such as `30` or `0.5`.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero()).ok_or("expected a number of seconds above 0")
}

fn fail(status: u8, message: &str) -> ExitCode {
    let _ = writeln!(io::stderr(), "{message}");
    ExitCode::from(status)
}
