//! A demo as a child process, which ends with the test that started it.

use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use withy_harness::wait_until;

use super::{Client, command, is_for_windows};

/// Runs a command line to its end.
pub fn run(line: &str) -> Finished {
    Process::spawn(&mut command(line)).finish()
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn assert_success(&self) {
        assert_eq!(self.code, Some(0), "{self:#?}");
    }

    /// It failed with no panic, and the first line of stderr names `cause`.
    #[track_caller]
    pub fn assert_failure(&self, cause: &str) {
        assert!(matches!(self.code, Some(1 | 2)), "{self:#?}");
        assert!(self.stderr.lines().next().is_some_and(|line| line.contains(cause)), "{self:#?}");
        assert!(!self.stdout.contains("listening on"), "{self:#?}");
    }

    /// The address after `listening on`.
    #[track_caller]
    pub fn address(&self) -> SocketAddr {
        announced(&self.stdout).unwrap_or_else(|| panic!("no address: {self:#?}"))
    }
}

fn announced(stdout: &str) -> Option<SocketAddr> {
    stdout.strip_prefix("listening on ")?.strip_suffix('\n')?.parse().ok()
}

/// What a pipe has given so far. A thread keeps it drained, so that the demo never blocks on it.
struct Transcript {
    text: Arc<Mutex<String>>,
    reader: JoinHandle<()>,
}

impl Transcript {
    fn of(pipe: impl Read + Send + 'static) -> Self {
        let text = Arc::new(Mutex::new(String::new()));
        let shared = text.clone();
        let reader = thread::spawn(move || {
            for line in BufReader::new(pipe).split(b'\n') {
                *shared.lock().unwrap() +=
                    &format!("{}\n", String::from_utf8_lossy(&line.unwrap()));
            }
        });
        Self { text, reader }
    }

    fn text(&self) -> String {
        self.text.lock().unwrap().clone()
    }

    fn has_ended(&self) -> bool {
        self.reader.is_finished()
    }
}

pub struct Process {
    child: Child,
    stdout: Transcript,
    stderr: Transcript,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let stdout = Transcript::of(child.stdout.take().unwrap());
        let stderr = Transcript::of(child.stderr.take().unwrap());
        Self { child, stdout, stderr }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Windows has no SIGTERM, and Wine makes SIGINT a Ctrl-C.
    pub fn signal(&self, signal: Signal) {
        let signal = if signal == Signal::TERM && is_for_windows() { Signal::INT } else { signal };
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub fn log(&self) -> String {
        self.stderr.text()
    }

    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the log says {text:?}"), || self.log().contains(text));
    }

    /// Waits for its end, and for the end of its pipes, which a daemon must not keep.
    pub fn finish(&mut self) -> Finished {
        wait_until("the demo has ended", || self.child.try_wait().unwrap().is_some());
        wait_until("its pipes are closed", || self.stdout.has_ended() && self.stderr.has_ended());
        Finished {
            code: self.child.wait().unwrap().code(),
            stdout: self.stdout(),
            stderr: self.log(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Wine 8 keeps the sockets of a program that is killed while it polls, and spins on them.
        let mut is_running = || self.child.try_wait().unwrap().is_none();
        if is_for_windows() && is_running() {
            self.signal(Signal::INT);
            let deadline = Instant::now() + Duration::from_millis(500);
            let has_ended =
                || self.child.try_wait().unwrap().is_some() || Instant::now() > deadline;
            wait_until("the demo has had its time", has_ended);
        }
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
        let log = self.log();
        if thread::panicking() {
            eprintln!("the log of process {}:\n{:.4000}", self.id(), log);
        } else {
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}

/// A demo that has printed `listening on`.
pub struct Server {
    process: Process,
    pub address: SocketAddr,
}

impl Server {
    /// Starts a line such as `fib --workers 1` on a free port.
    pub fn start(line: &str) -> Self {
        Self::from_command(&mut command(line))
    }

    pub fn from_command(command: &mut Command) -> Self {
        let process = Process::spawn(command.args(["--listen", "127.0.0.1:0"]));
        wait_until("the server prints a line", || {
            process.stdout.has_ended() || !process.stdout().is_empty()
        });
        let stdout = process.stdout();
        let address =
            announced(&stdout).unwrap_or_else(|| panic!("{command:?} printed {stdout:?}"));
        Self { process, address }
    }

    pub fn connect(&self) -> Client {
        Client::connect(self.address)
    }
}

impl Deref for Server {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Server {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
