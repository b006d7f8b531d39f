//! A framed server whose logic is one line, and which can run as a daemon.

mod scaffold;

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::builder::RangedU64ValueParser;
use scaffold::Service;
use withy::Runtime;
use withy::net::framed::{self, Format};

/// Sends each frame back reversed: 00005abcde gives 00005edcba.
#[derive(clap::Parser)]
#[command(name = "reverse")]
struct Flags {
    /// Manage a daemon, instead of serving in the foreground
    #[arg(requires = "pidfile")]
    verb: Option<Verb>,

    #[command(flatten)]
    service: Service<9090>,

    /// How many bytes of a frame give its length
    #[arg(long, value_name = "N", default_value_t = 5)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=64))]
    header_width: usize,

    /// The longest body to accept
    #[arg(long, value_name = "BYTES", default_value_t = 16 << 20)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    max_len: usize,

    /// The daemon's pidfile
    #[arg(long, value_name = "FILE", requires = "verb")]
    pidfile: Option<PathBuf>,

    /// The file that the daemon appends its log to
    #[arg(long, value_name = "FILE", requires = "verb")]
    log_file: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Verb {
    /// Start the daemon, and return once it accepts connections
    Start,
    /// Stop the daemon if it runs, and wait for its end
    Stop,
    /// Stop, then start
    Restart,
    /// Exit with 0 if the daemon runs, else with 3
    Status,
}

fn main() -> ExitCode {
    scaffold::main(|flags: Flags| match (flags.verb, &flags.pidfile) {
        (Some(verb), Some(pidfile)) => manage(verb, pidfile, &flags),
        _ => serve(&flags, || ()).map(|()| ExitCode::SUCCESS),
    })
}

fn serve(flags: &Flags, on_listening: impl FnOnce()) -> io::Result<()> {
    let format = Format::new().header_width(flags.header_width).max_len(flags.max_len);
    flags.service.run(Runtime::new(), |server| {
        on_listening();
        framed::serve(server, format, |body| Ok(body.into_iter().rev().collect()))
    })
}

#[cfg(windows)]
fn manage(_: Verb, _: &Path, _: &Flags) -> io::Result<ExitCode> {
    Err(io::Error::other("a daemon needs Unix; leave out the verb to serve in the foreground"))
}

#[cfg(unix)]
fn manage(verb: Verb, pidfile: &Path, flags: &Flags) -> io::Result<ExitCode> {
    use std::io::Write;

    let mut daemon = withy::os::Daemon::new(pidfile);
    if let Some(path) = &flags.log_file {
        daemon = daemon.log_file(path);
    }
    if let Verb::Stop | Verb::Restart = verb {
        daemon.stop(2 * scaffold::DRAIN_TIMEOUT)?;
    }
    if let Verb::Start | Verb::Restart = verb {
        // The fork has to come before the runtime's threads. Only the daemon returns from it.
        let mut running = daemon.start()?;
        if let Err(error) = serve(flags, || running.ready()) {
            running.fail(format_args!("error: {error}"));
        }
    }
    if let Verb::Status = verb {
        let Some(pid) = daemon.status()? else {
            return writeln!(io::stdout(), "not running").map(|()| ExitCode::from(3));
        };
        writeln!(io::stdout(), "running as process {pid}")?;
    }
    Ok(ExitCode::SUCCESS)
}
