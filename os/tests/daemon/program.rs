//! The daemon under test. It names its files by relative paths.

use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use withy::os::{self, Daemon};

pub const ROLE: &str = "WITHY_DAEMON_ROLE";
pub const PIDFILE: &str = "daemon.pid";
pub const LOG: &str = "daemon.log";
pub const HELPER: &str = "helper.pid";

/// No daemon outlives a failed test for longer than this.
const LIFE: Duration = Duration::from_secs(120);

pub fn play(role: &str) -> io::Result<()> {
    let home = env::current_dir()?;
    let daemon = Daemon::new(PIDFILE).log_file(LOG);
    match role {
        "in a runtime" => return withy::run(|| daemon.start().map(drop)),
        "with a thread" => drop(thread::spawn(|| thread::sleep(LIFE))),
        "with no umask" => drop(rustix::process::umask(rustix::fs::Mode::empty())),
        _ => {}
    }
    print!("starting, ");
    let mut running = daemon.start()?;
    match role {
        "fails" => running.fail("the port is taken"),
        "returns an error" => return Err(io::Error::other("no configuration")),
        "vanishes" => std::process::exit(0),
        "reads its pidfile" => {
            assert_eq!(Daemon::new(home.join(PIDFILE)).status()?, Some(std::process::id()))
        }
        "with no umask" => fs::write(home.join("data"), "")?,
        "has a helper" => {
            let mut sleep = Command::new("sleep");
            let helper = sleep.arg("120").stdout(Stdio::null()).stderr(Stdio::null()).spawn()?.id();
            fs::write(home.join(HELPER), helper.to_string())?;
        }
        _ => {}
    }
    let termination = os::termination()?;
    print!("in {}", env::current_dir()?.display());
    running.ready();

    println!("serving");
    if role == "is deaf" {
        thread::sleep(LIFE);
    }
    withy::run(|| termination.run(|| withy::sleep(LIFE))).unwrap_err();
    drop(running);
    // Long enough that a `stop` which waited only for the pidfile to go would miss the last line.
    thread::sleep(Duration::from_millis(20));
    eprintln!("stopped");
    Ok(())
}
