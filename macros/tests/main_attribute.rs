//! `#[withy::main]`. This program starts itself once for each case, with the case's name in a variable.
#![forbid(unsafe_code)]

use std::error::Error;
use std::io::{self, BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use withy::Handle;

const CASE: &str = "WITHY_TEST_CASE";

#[withy::main]
fn main() -> Result<(), Box<dyn Error>> {
    match env::var(CASE).as_deref() {
        Ok(case) => return play(case),
        // Tools that list tests before they run them find none.
        _ if env::args().any(|it| it == "--list") => {}
        _ => check(),
    }
    Ok(())
}

/// A task's panic that nobody joins, which withy logs as an error.
fn lose_a_panic(message: &'static str) {
    withy::spawn(move || std::panic::resume_unwind(Box::new(message))).wait().unwrap();
}

fn play(case: &str) -> Result<(), Box<dyn Error>> {
    match case {
        "error" => return Err("on purpose".into()),
        "panic" => panic!("on purpose"),
        "leftovers" => {
            withy::spawn(|| println!("{}", withy::sleep(Duration::MAX).unwrap_err()));
            thread::spawn(|| thread::sleep(Duration::MAX));
        }
        "logger" => {
            lose_a_panic("before");
            env_logger::Builder::new()
                .filter_level(log::LevelFilter::Info)
                .format_timestamp(None)
                .init();
            lose_a_panic("after");
        }
        "deadlock" => {
            let _never_cancelled = withy::CancelToken::new().cancelled();
        }
        "dump" => {
            let idle = withy::task::Builder::new().name("idler".to_owned());
            idle.spawn(|| withy::sleep(Duration::MAX))?;
            eprintln!("ready");
            io::stdin().read_to_end(&mut Vec::new())?;
        }
        #[cfg(target_os = "linux")]
        "limit" => {
            let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
            assert!(limit.current > Some(100), "{limit:?}");
        }
        _ => unreachable!(),
    }
    Ok(())
}

fn case(name: &str, kernel_threads: &str) -> Command {
    let mut command = withy_harness::command(env::current_exe().unwrap());
    command.env(CASE, name).env("WITHY_KERNEL_THREADS", kernel_threads);
    command
}

/// Its exit code, and all that it has printed.
fn outcome(mut command: Command) -> (Option<i32>, String) {
    let output = command.output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn assert_ends(command: Command, code: i32, parts: &[&str]) {
    let (ended, text) = outcome(command);
    assert_eq!(ended, Some(code), "{text}");
    withy_harness::probes::assert_says(text, parts);
}

#[track_caller]
fn read_until(lines: &mut impl BufRead, part: &str) {
    assert!(lines.lines().any(|line| line.unwrap().contains(part)), "no line has {part:?}");
}

fn check() {
    assert_eq!(
        Handle::current().unwrap().metrics().workers,
        thread::available_parallelism().unwrap().get()
    );
    withy_harness::within_limit(|| {
        for mode in ["0", "1"] {
            it_ends_as_any_main_does(mode);
            warnings_go_to_stderr_until_there_is_a_logger(mode);
            #[cfg(unix)]
            sigquit_writes_a_dump_and_the_program_goes_on(mode);
        }
        the_variable_is_read_leniently_and_the_log_says_why_tasks_get_kernel_threads();
        #[cfg(target_os = "linux")]
        the_limit_on_descriptors_is_raised();
    });
}

fn it_ends_as_any_main_does(mode: &str) {
    assert_ends(case("error", mode), 1, &["Error: \"on purpose\""]);
    assert_ends(case("panic", mode), 101, &["on purpose"]);
    assert_ends(case("leftovers", mode), 0, &["the root task has returned"]);
}

fn warnings_go_to_stderr_until_there_is_a_logger(mode: &str) {
    let (_, text) = outcome(case("logger", mode));
    let lines_with = |part| text.lines().filter(|line| line.ends_with(part)).collect::<Vec<_>>();
    assert!(
        matches!(lines_with("before")[..], [line] if line.starts_with("[ERROR withy] ")),
        "{text}"
    );
    assert!(
        matches!(lines_with("after")[..], [line] if line.starts_with("[ERROR withy_runtime")),
        "{text}"
    );

    // This one comes from the watchdog.
    let mut child = case("deadlock", mode).stderr(Stdio::piped()).spawn().unwrap();
    read_until(
        &mut BufReader::new(child.stderr.as_mut().unwrap()),
        "[WARN withy] possible deadlock",
    );
    child.kill().unwrap();
    child.wait().unwrap();
}

#[cfg(unix)]
fn sigquit_writes_a_dump_and_the_program_goes_on(mode: &str) {
    use rustix::process::{Pid, Signal, kill_process};
    let mut child =
        case("dump", mode).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut errors = BufReader::new(child.stderr.take().unwrap());
    read_until(&mut errors, "ready");
    for _ in 0..2 {
        kill_process(Pid::from_child(&child), Signal::QUIT).unwrap();
        read_until(&mut errors, "SIGQUIT");
        read_until(&mut errors, "idler");
    }
    drop(child.stdin.take());
    io::copy(&mut errors, &mut io::sink()).unwrap();
    assert!(child.wait().unwrap().success());
}

fn the_variable_is_read_leniently_and_the_log_says_why_tasks_get_kernel_threads() {
    for value in ["1", " True "] {
        assert_ends(
            case("logger", value),
            0,
            &["INFO", "each task gets a kernel thread: WITHY_KERNEL_THREADS"],
        );
    }
    assert!(!outcome(case("logger", "")).1.contains("WITHY_KERNEL_THREADS"));
    assert_ends(
        case("logger", "maybe"),
        1,
        &["WITHY_KERNEL_THREADS is \"maybe\"; set it to 1 or 0"],
    );
}

#[cfg(target_os = "linux")]
fn the_limit_on_descriptors_is_raised() {
    use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};
    setrlimit(Nofile, Rlimit { current: Some(100), ..getrlimit(Nofile) }).unwrap();
    assert_ends(case("limit", "0"), 0, &[]);
}
