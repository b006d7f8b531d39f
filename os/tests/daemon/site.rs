//! A directory for one test's daemon.

use std::path::PathBuf;
use std::process::{Child, Output, Stdio};
use std::time::Duration;
use std::{env, fs};

use tempfile::TempDir;
use withy::os::Daemon;

use crate::program::{PIDFILE, ROLE};

/// Dropping it stops the daemon.
pub struct Site(TempDir);

impl Site {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn daemon(&self) -> Daemon {
        Daemon::new(self.path(PIDFILE))
    }

    pub fn launch(&self, role: &str) -> Child {
        let mut command = withy_harness::command(env::current_exe().unwrap());
        command.env(ROLE, role).current_dir(&self.0).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.spawn().unwrap()
    }

    /// Starts a daemon, and gives its id.
    pub fn start(&self, role: &str) -> u32 {
        let output = self.try_start(role);
        assert!(output.status.success(), "{output:?}");
        self.daemon().status().unwrap().expect("it should run")
    }

    /// Expects the start to fail, and gives its stderr.
    pub fn refusal(&self, role: &str) -> String {
        let output = self.try_start(role);
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    pub fn try_start(&self, role: &str) -> Output {
        self.launch(role).wait_with_output().unwrap()
    }

    pub fn stop(&self) -> bool {
        self.daemon().stop(Duration::MAX).unwrap()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let _ = self.daemon().stop(Duration::ZERO);
    }
}
