//! A real PostgreSQL server on a Unix socket, for the length of one test.

use std::io::{self, BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};
use std::{env, fs, thread};

pub struct PostgresServer {
    process: Child,
    folder: PathBuf,
    /// The connection string.
    pub config: String,
}

impl PostgresServer {
    /// Call it from a real thread, once in a process. The server ends with that thread at the latest.
    pub fn start() -> Self {
        let folder = env::temp_dir().join(format!("withy-postgres-{}", process::id()));
        let options = ["--no-sync", "--auth=trust", "--username=test", "--no-locale"];
        let made = program("initdb").args(options).arg(&folder).output().unwrap();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));

        let mut server = program("postgres");
        server.arg("-D").arg(&folder).arg("-k").arg(&folder).args(["-h", "", "-F"]);
        let mut process = server.stderr(Stdio::piped()).spawn().unwrap();
        let (mut output, mut log) = (BufReader::new(process.stderr.take().unwrap()), String::new());
        while !log.contains("ready to accept connections") {
            assert!(output.read_line(&mut log).unwrap() > 0, "postgres did not start:\n{log}");
        }
        thread::spawn(move || io::copy(&mut output, &mut io::sink()));
        let config = format!("host={} user=test dbname=postgres", folder.display());
        Self { process, folder, config }
    }
}

/// One of PostgreSQL's programs, from where Debian keeps them. They refuse to run as root.
fn program(name: &str) -> Command {
    const NOBODY: u32 = 65534;
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let found = versions.map(|it| it.path().join("bin").join(name)).find(|path| path.exists());
    let mut command = Command::new(found.expect("this test needs Debian's package postgresql"));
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
        // SAFETY: the process is a child that has not been waited for. This asks it to end at once.
        unsafe { libc::kill(self.process.id() as _, libc::SIGQUIT) };
        self.process.wait().unwrap();
        fs::remove_dir_all(&self.folder).unwrap();
    }
}
