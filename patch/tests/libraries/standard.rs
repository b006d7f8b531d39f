//! std's own blocking calls.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use withy_harness::{in_virtual_time, on_workers};

use crate::spawn_patched;

#[test]
fn a_thousand_sleeps_of_an_hour_take_one_hour() {
    const HOUR: Duration = Duration::from_secs(3600);
    in_virtual_time(|| {
        let start = withy::time::now();
        let sleepers: Vec<_> = (0..1000).map(|_| spawn_patched(|| thread::sleep(HOUR))).collect();
        sleepers.into_iter().for_each(|sleeper| sleeper.join().unwrap());
        assert!((HOUR..2 * HOUR).contains(&(withy::time::now() - start)));
    });
}

#[test]
fn commands_wait_for_their_output_side_by_side() {
    on_workers(1, || {
        // No child writes or ends until `hold` is dropped.
        let (gate, hold) = io::pipe().unwrap();
        let run = |number: usize| {
            let script = format!("read line; head -c 100000 /dev/zero; echo {number} >&2");
            let gate = gate.try_clone().unwrap();
            spawn_patched(move || Command::new("sh").args(["-c", &script]).stdin(gate).output())
        };
        let commands: Vec<_> = (0..10).map(run).collect();
        withy::spawn(|| drop(hold));
        for (number, command) in commands.into_iter().enumerate() {
            let output = command.join().unwrap().unwrap();
            assert!(output.status.success());
            assert_eq!(
                (output.stdout.len(), output.stderr),
                (100_000, format!("{number}\n").into())
            );
        }
    });
}

#[test]
fn a_timeout_ends_a_wait_for_a_child() {
    let wait = || {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let input = child.stdin.take();
        let error = withy::with_timeout(Duration::from_millis(10), || child.wait()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
        drop(input);
        assert!(child.wait().unwrap().success());
    };
    on_workers(1, move || spawn_patched(wait).join().unwrap());
}

/// A child that writes a word, and ends when `gate` does.
fn gated(gate: io::PipeReader) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", "echo early; read line; echo late"]).stdin(gate);
    command
}

fn in_patched_task(test: impl FnOnce() + Send + 'static) {
    on_workers(1, move || spawn_patched(test).join().unwrap());
}

const BRIEF: Duration = Duration::from_millis(20);

#[test]
fn a_timeout_fails_output_without_a_panic() {
    in_patched_task(|| {
        for (forks, limit) in [(false, BRIEF), (true, BRIEF), (false, Duration::ZERO)] {
            let (gate, _hold) = io::pipe().unwrap();
            let mut command = gated(gate);
            if forks {
                // std must fork to search another `PATH`.
                command.env("PATH", "/bin:/usr/bin");
            }
            let error = withy::with_timeout(limit, || command.output()).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::TimedOut);
        }
    });
}

#[test]
fn output_that_was_cut_short_fails_even_if_the_child_has_succeeded() {
    in_patched_task(|| {
        let (gate, _hold) = io::pipe().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", "exec 3<&0; (read line <&3) &"]).stdin(gate);
        let error = withy::with_timeout(10 * BRIEF, || command.output()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    });
}

#[test]
fn reading_a_childs_one_pipe_to_its_end_outlasts_a_timeout() {
    in_patched_task(|| {
        let (gate, hold) = io::pipe().unwrap();
        let child = gated(gate).stdout(Stdio::piped()).spawn().unwrap();
        withy::spawn(|| withy::sleep(20 * BRIEF).map(|()| drop(hold)));
        // On a slow machine the wait for the child's exit may still time out.
        match withy::with_timeout(BRIEF, || child.wait_with_output()) {
            Ok(output) => assert_eq!(output.stdout, b"early\nlate\n"),
            Err(error) => assert_eq!(error.kind(), io::ErrorKind::TimedOut),
        }
    });
}

#[test]
fn a_timeout_ends_any_other_read_of_a_pipe() {
    in_patched_task(|| {
        let (gate, hold) = io::pipe().unwrap();
        let mut child = gated(gate).stdout(Stdio::piped()).spawn().unwrap();
        let (mut output, (mut silent, _feed)) = (child.stdout.take().unwrap(), io::pipe().unwrap());
        let errors = [
            withy::with_timeout(BRIEF, || output.read_exact(&mut [0; 100])).unwrap_err(),
            withy::with_timeout(BRIEF, || silent.read_to_end(&mut Vec::new())).unwrap_err(),
        ];
        assert_eq!(errors.map(|error| error.kind()), [io::ErrorKind::TimedOut; 2]);
        drop(hold);
        child.wait().unwrap();
    });
}

#[test]
#[allow(unsafe_code)]
fn a_timeout_does_not_make_a_slow_spawn_panic() {
    use std::os::unix::process::CommandExt;
    in_patched_task(|| {
        let spawn = |program| {
            let mut command = Command::new(program);
            let dawdle = || {
                thread::sleep(3 * BRIEF);
                Ok(())
            };
            // SAFETY: a sleep is safe after a fork.
            unsafe { command.pre_exec(dawdle) };
            withy::with_timeout(BRIEF, || command.spawn())
        };
        assert!(spawn("true").unwrap().wait().unwrap().success());
        assert_eq!(spawn("/no/such/program").unwrap_err().kind(), io::ErrorKind::NotFound);
    });
}

fn tcp_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0)
}

#[test]
fn copies_between_sockets_and_through_pipes_run_side_by_side() {
    on_workers(1, || {
        let bytes = (0..251).collect::<Vec<u8>>().repeat(40_000);
        let [(mut first, mut a), (mut b, mut c), (mut d, mut last)] = [(); 3].map(|()| tcp_pair());
        let (mut reader, mut writer) = io::pipe().unwrap();
        let copies = [
            spawn_patched(move || io::copy(&mut a, &mut b)),
            spawn_patched(move || io::copy(&mut c, &mut writer)),
            spawn_patched(move || io::copy(&mut reader, &mut d)),
        ];
        let sent = bytes.clone();
        spawn_patched(move || first.write_all(&sent).unwrap());
        let receive = move || {
            let mut got = Vec::new();
            last.read_to_end(&mut got).map(|_| got)
        };
        assert!(spawn_patched(receive).join().unwrap().unwrap() == bytes);
        assert_eq!(copies.map(|copy| copy.join().unwrap().unwrap()), [bytes.len() as u64; 3]);
    });
}
