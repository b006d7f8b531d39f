//! The demos' binaries, for the same profile and target as this test.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

/// If set, it names a folder of demos that were built for Windows, to be run under Wine instead.
const EXES: &str = "WITHY_TEST_EXES";

pub fn is_for_windows() -> bool {
    env::var_os(EXES).is_some()
}

/// `cargo test --test demos` builds no examples, so they may be missing or stale.
static EXAMPLES: LazyLock<PathBuf> = LazyLock::new(|| {
    // This test is TARGET_DIR/[TRIPLE/]PROFILE/deps/demos-HASH.
    let test = env::current_exe().unwrap();
    let profile_dir = test.ancestors().nth(2).unwrap();
    let examples = profile_dir.join("examples");

    // nextest gives each test a process of its own. One build for the whole run is enough.
    let (run, stamp) = (env::var("NEXTEST_RUN_ID").ok(), examples.join("built-for-run"));
    if run.is_none() || fs::read_to_string(&stamp).ok() != run {
        build(profile_dir);
        fs::write(stamp, run.unwrap_or_default()).unwrap();
    }
    examples
});

fn build(profile_dir: &Path) {
    let mut target_dir = profile_dir.parent().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).args(["build", "--quiet", "--examples"]);
    cargo.args(["--profile", if name(profile_dir) == "debug" { "dev" } else { name(profile_dir) }]);
    if name(target_dir).starts_with(env::consts::ARCH) && name(target_dir).contains("-linux-") {
        cargo.args(["--target", name(target_dir)]);
        target_dir = target_dir.parent().unwrap();
    }
    // What cargo has told this test about its package would make it run ring's build script again.
    let about_this =
        |name: &str| ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|start| name.starts_with(start));
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(about_this)) {
        cargo.env_remove(name);
    }
    let output = cargo.arg("--target-dir").arg(target_dir).output().unwrap();
    assert!(output.status.success(), "{cargo:?}: {}", String::from_utf8_lossy(&output.stderr));
}

fn name(dir: &Path) -> &str {
    dir.file_name().and_then(|name| name.to_str()).unwrap()
}

/// The command for a line such as `fib --workers 1`.
pub fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let name = words.next().unwrap();
    let mut command = match env::var_os(EXES) {
        None => withy_harness::command(EXAMPLES.join(name)),
        Some(folder) => {
            let mut wine = Command::new("wine");
            wine.arg(Path::new(&folder).join(name).with_extension("exe"));
            wine
        }
    };
    command.args(words);
    with_test_environment(command)
}

/// The same, after a shell command such as `ulimit -n 64`.
pub fn command_under(setup: &str, line: &str) -> Command {
    let demo = command(line);
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{setup} && exec \"$@\""), "sh"]);
    shell.arg(demo.get_program()).args(demo.get_args());
    with_test_environment(shell)
}

fn with_test_environment(mut command: Command) -> Command {
    // AddressSanitizer holds on to freed memory, which would look like a leak.
    let options = env::var("ASAN_OPTIONS").unwrap_or_default() + ":quarantine_size_mb=0";
    command.env("ASAN_OPTIONS", options).env_remove("RUST_LOG");
    command
}
