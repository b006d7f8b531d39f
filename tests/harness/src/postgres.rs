//! A real PostgreSQL server on a Unix socket, for the length of one test.

use std::io::{self, BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, kill_process};

/// Use it from a real thread. The server ends with that thread at the latest.
#[derive(Debug)]
pub struct PostgresServer {
    process: Option<Child>,
    folder: PathBuf,
    /// The connection string.
    pub config: String,
}

impl PostgresServer {
    /// Whether the programs are there that [`start`](Self::start) needs.
    pub fn is_installed() -> bool {
        find("initdb").is_some()
    }

    /// Makes an empty database, and serves it.
    pub fn start() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("withy-postgres-{}-{}", process::id(), COUNT.fetch_add(1, Relaxed));
        let folder = env::temp_dir().join(name);
        let options = ["--no-sync", "--auth=trust", "--username=test", "--no-locale"];
        let made = program("initdb").args(options).arg(&folder).output().unwrap();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));

        let config = format!("host={} user=test dbname=postgres", folder.display());
        let mut this = Self { process: None, folder, config };
        this.restart();
        this
    }

    /// Ends the server at once, as a crash would. Its data stays.
    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            kill_process(Pid::from_child(&process), Signal::QUIT).unwrap();
            process.wait().unwrap();
        }
    }

    /// Serves the same data again, on the same socket.
    pub fn restart(&mut self) {
        self.stop();
        let mut server = program("postgres");
        server.arg("-D").arg(&self.folder).arg("-k").arg(&self.folder).args(["-h", "", "-F"]);
        let process = self.process.insert(server.stderr(Stdio::piped()).spawn().unwrap());
        let (mut output, mut log) = (BufReader::new(process.stderr.take().unwrap()), String::new());
        while !log.contains("is ready to accept connections") {
            assert!(output.read_line(&mut log).unwrap() > 0, "postgres did not start:\n{log}");
        }
        thread::spawn(move || io::copy(&mut output, &mut io::sink()));
    }
}

/// One of PostgreSQL's programs, from where Debian keeps them.
fn find(name: &str) -> Option<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    versions.map(|it| it.path().join("bin").join(name)).find(|path| path.exists())
}

/// They refuse to run as root.
#[allow(unsafe_code)]
fn program(name: &str) -> Command {
    const NOBODY: u32 = 65534;
    let mut command =
        Command::new(find(name).expect("this test needs Debian's package postgresql"));
    command.current_dir(Path::new("/"));
    // SAFETY: neither call takes memory, and the second is allowed after a fork.
    unsafe {
        if libc::geteuid() == 0 {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGQUIT as libc::c_ulong);
            Ok(())
        });
    }
    command
}

impl Drop for PostgresServer {
    fn drop(&mut self) {
        self.stop();
        fs::remove_dir_all(&self.folder).unwrap();
    }
}
