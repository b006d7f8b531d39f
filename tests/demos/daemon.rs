//! `reverse start|stop|restart|status`.

use std::net::TcpListener;
use std::path::PathBuf;
use std::{fs, process, thread};

use rustix::process::{Pid, Signal, kill_process};
use withy_harness::wait_until;

use crate::driver::{Client, FIB, Finished, Process, REVERSE, command};

const START: &str = "start --listen 127.0.0.1:0";

/// The working directory of the verbs, so every path that they get is relative.
struct Home(PathBuf);

impl Home {
    fn new(name: &str) -> Self {
        let path =
            PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{}", process::id()));
        fs::create_dir_all(&path).unwrap();
        Self(path)
    }

    fn spawn(&self, verb: &str) -> Process {
        Process::spawn(command(&format!("reverse {verb} --pidfile pid")).current_dir(&self.0))
    }

    fn run(&self, verb: &str) -> Finished {
        self.spawn(verb).finish()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.join(name)).unwrap()
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.read("pid").trim().parse().unwrap()).unwrap()
    }

    fn runs(&self) -> bool {
        let status = self.run("status");
        assert!(matches!(status.code, Some(0 | 3)), "{status:#?}");
        status.code == Some(0)
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        self.run("stop");
        if !thread::panicking() {
            fs::remove_dir_all(&self.0).unwrap();
        }
    }
}

#[test]
fn a_daemon_starts_serves_logs_and_stops() {
    withy_harness::skip_if!(crate::driver::is_for_windows(), "Windows has no daemons");
    let home = Home::new("cycle");
    assert!(!home.runs());
    let started = home.run(&format!("{START} --log-file log --header-width 2"));
    started.assert_success();
    let mut client = Client::connect(started.address());
    client.send("02ab").expect("02ba");
    assert_eq!(
        home.run("status").stdout,
        format!("running as process {}\n", home.read("pid").trim())
    );

    Client::connect(started.address()).send("?!").expect_close();
    kill_process(home.pid(), Signal::USR1).unwrap();
    wait_until("the log has the cause and a dump", || {
        ["?!", "SIGUSR1"].iter().all(|text| home.read("log").contains(text))
    });

    home.run("stop").assert_success();
    assert!(!client.is_waiting() && !home.runs() && !home.0.join("pid").exists());
    home.run("stop").assert_success();
}

#[test]
fn start_fails_when_a_daemon_already_runs() {
    withy_harness::skip_if!(crate::driver::is_for_windows(), "Windows has no daemons");
    let home = Home::new("twice");
    let address = home.run(START).address();
    let pid = home.pid();
    home.run(START).assert_failure("already");
    assert_eq!(home.pid(), pid);
    REVERSE.ask(&mut Client::connect(address));
}

#[test]
fn of_starts_that_race_one_wins_and_its_pidfile_is_intact() {
    withy_harness::skip_if!(crate::driver::is_for_windows(), "Windows has no daemons");
    let home = Home::new("race");
    let starts = [(); 4].map(|()| home.spawn(START)).map(|mut start| start.finish());
    let (winners, losers): (Vec<_>, Vec<_>) =
        starts.iter().partition(|start| start.code == Some(0));
    assert_eq!(winners.len(), 1, "{starts:#?}");
    losers.iter().for_each(|loser| loser.assert_failure("already"));

    let mut client = Client::connect(winners[0].address());
    REVERSE.ask(&mut client);
    assert!(home.runs());
    kill_process(home.pid(), Signal::TERM).unwrap();
    client.expect_close();
}

#[test]
fn start_gives_the_cause_of_a_failure_and_leaves_no_daemon() {
    withy_harness::skip_if!(crate::driver::is_for_windows(), "Windows has no daemons");
    let home = Home::new("failure");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let on_taken_port = format!("start --listen {}", taken.local_addr().unwrap());
    home.run(&on_taken_port).assert_failure("Address already in use");
    home.run(&format!("{on_taken_port} --log-file log")).assert_failure("Address already in use");
    home.run(&format!("{START} --log-file missing/log")).assert_failure("missing/log");
    assert!(!home.runs());
}

#[test]
fn a_stale_pidfile_gets_nobody_signalled_and_does_not_stop_a_start() {
    withy_harness::skip_if!(crate::driver::is_for_windows(), "Windows has no daemons");
    let home = Home::new("stale");
    let bystander = FIB.start();
    let leave_stale_pidfile =
        || fs::write(home.0.join("pid"), format!("{}\n", bystander.id())).unwrap();
    leave_stale_pidfile();
    assert!(!home.runs());
    home.run("stop").assert_success();

    leave_stale_pidfile();
    REVERSE.ask(&mut Client::connect(home.run(START).address()));
    FIB.served_client(&bystander);
}

#[test]
fn restart_drains_its_clients_and_takes_the_same_port() {
    withy_harness::skip_if!(crate::driver::is_for_windows(), "Windows has no daemons");
    let home = Home::new("restart");
    // No other test uses this address, so none can take the port in between.
    let address = home.run("restart --listen 127.0.0.2:0").address();
    let old = home.pid();
    let (mut idle, mut busy) = (Client::connect(address), Client::connect(address));
    REVERSE.ask(&mut idle);
    let rest = REVERSE.begin_request(&mut busy);

    let mut restart = home.spawn(&format!("restart --listen {address}"));
    idle.expect_close();
    busy.send(rest).expect(REVERSE.reply).expect_close();
    assert_eq!(restart.finish().address(), address);
    assert_ne!(home.pid(), old);
    REVERSE.ask(&mut Client::connect(address));
}
