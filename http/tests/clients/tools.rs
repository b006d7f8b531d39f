//! The programs that these tests run, and what happens where one is not installed.

use std::env;
use std::process::Command;

use withy_harness::postgres::PostgresServer;

use crate::driver::{Finished, Process};

/// Skips the calling test unless these programs are there. With `WITHY_REQUIRE_TOOLS`, it fails instead.
macro_rules! need {
    ($($name:literal),*) => {$(
        withy_harness::skip_if!(!$crate::tools::has($name), concat!($name, " is not installed"));
    )*};
}
pub(crate) use need;

pub fn has(name: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let is_there = match name {
        "PostgreSQL" => PostgresServer::is_installed(),
        _ => env::split_paths(&path).any(|folder| folder.join(name).is_file()),
    };
    assert!(is_there || env::var_os("WITHY_REQUIRE_TOOLS").is_none(), "{name} is required");
    is_there
}

/// Starts a command line, whose words have no spaces.
pub fn start(line: &str) -> Process {
    let mut words = line.split_whitespace();
    Process::spawn(Command::new(words.next().unwrap()).args(words))
}

/// What a command line prints. It must succeed.
#[track_caller]
pub fn output(line: &str) -> String {
    let finished = start(line).finish();
    finished.assert_success();
    finished.stdout
}

/// curl, with no settings of the user's and no proxy.
pub const CURL: &str = "curl --disable --noproxy * --silent --show-error";

#[track_caller]
pub fn curl(arguments: &str) -> String {
    output(&format!("{CURL} {arguments}"))
}

/// The same, which may fail.
pub fn try_curl(arguments: &str) -> Finished {
    start(&format!("{CURL} {arguments}")).finish()
}

/// Has h2load make `count` requests, each of which must get a 2xx.
#[track_caller]
pub fn h2load(count: u32, arguments: &str) -> String {
    let report = output(&format!("h2load --requests {count} {arguments}"));
    let all_well = [format!("{count} succeeded, 0 failed"), format!("status codes: {count} 2xx")];
    assert!(all_well.iter().all(|part| report.contains(part)), "{report}");
    report
}
