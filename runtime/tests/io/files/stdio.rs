//! The standard streams, in processes whose descriptors 0 to 2 the tests replace.

use std::io::{self, BufRead, Read, Write};
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{OFlags, fcntl_getfl};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use withy::io::{stderr, stdin, stdout};
use withy::{Generator, with_timeout};
use withy_harness::probes::{SHORT, assert_timed_out, on_drop, start, waiting};
use withy_harness::{alone, everywhere, on_workers};

use super::{Scratch, pattern};

/// Runs `f` with stdout going to `target`, which is closed afterwards.
fn with_stdout<T>(target: impl AsFd, f: impl FnOnce() -> T) -> T {
    let before = io::stdout().as_fd().try_clone_to_owned().unwrap();
    let _restore = on_drop(|| dup2_stdout(before).unwrap());
    dup2_stdout(target).unwrap();
    f()
}

#[test]
fn a_read_of_stdin_holds_up_only_its_task_and_a_timeout_loses_nothing() {
    alone(|| {
        everywhere(|| {
            let (reader, mut writer) = io::pipe().unwrap();
            dup2_stdin(&reader).unwrap();
            writer.write_all(b"hal").unwrap();
            let mut line = String::new();
            assert_timed_out(with_timeout(SHORT, || stdin().read_line(&mut line)));
            let typist = start(move || writer.write_all(b"f\r\nsecond\nthird\nrest"));
            stdin().read_line(&mut line).unwrap();
            assert_eq!(stdin().lines().next().unwrap().unwrap(), "second");
            stdin().lock().read_line(&mut line).unwrap();
            stdin().read_to_string(&mut line).unwrap();
            assert_eq!(line, "half\r\nthird\nrest");
            assert!(
                !fcntl_getfl(reader).unwrap().contains(OFlags::NONBLOCK) && !stdin().is_terminal()
            );
            typist().unwrap();
        });
    });
}

#[test]
fn a_slow_reader_of_stdout_holds_up_only_the_writer_and_a_timeout_repeats_nothing() {
    alone(|| {
        everywhere(|| {
            let ((reader, writer), data) = (io::pipe().unwrap(), pattern(1 << 20));
            let receiver = with_stdout(writer, || {
                let mut sent = 0;
                while let Ok(count) = with_timeout(SHORT, || stdout().write(&data[sent..])) {
                    sent += count;
                }
                assert!(!fcntl_getfl(stdout()).unwrap().contains(OFlags::NONBLOCK));
                let mut reader = withy::fs::File::from(OwnedFd::from(reader));
                let receiver = start(move || {
                    let mut all = Vec::new();
                    reader.read_to_end(&mut all).map(|_| all)
                });
                stdout().write_all(&data[sent..]).unwrap();
                receiver
            });
            assert!(receiver().unwrap() == data);
        });
    });
}

#[test]
fn the_lock_of_stdout_lets_its_holder_in_again_and_keeps_its_neighbours_out() {
    alone(|| {
        let dir = Scratch::new();
        with_stdout(std::fs::File::create(dir.path("out")).unwrap(), || {
            on_workers(1, || {
                let mut held = stdout().lock();
                let neighbour = waiting(|| write!(stdout(), "{}", 3));
                let impatient = waiting(|| with_timeout(SHORT, || write!(stdout(), "never")));
                assert_timed_out(impatient.join().unwrap());
                write!(stdout().lock(), "1").unwrap();
                write!(held, "2").unwrap();
                drop(held);
                neighbour.join().unwrap().unwrap();
            });
        });
        assert_eq!(std::fs::read_to_string(dir.path("out")).unwrap(), "123");
    });
}

#[test]
fn a_stream_that_is_not_open_in_its_direction_answers_as_stds_does() {
    alone(|| {
        let (reader, writer) = io::pipe().unwrap();
        let before = io::stderr().as_fd().try_clone_to_owned().unwrap();
        dup2_stdin(writer).and(dup2_stderr(reader)).unwrap();
        let of_std = (io::stdin().read(&mut [0]), io::stderr().write(b"lost"));
        let of_withy = on_workers(1, || (stdin().read(&mut [0]), stderr().write(b"lost")));
        dup2_stderr(before).unwrap();
        assert_eq!(format!("{of_std:?}"), format!("{of_withy:?}"));
    });
}

#[test]
fn the_lock_of_stdout_lets_in_its_holders_generators_and_whoever_it_has_moved_to() {
    alone(|| {
        let dir = Scratch::new();
        let put = |text: &str| with_timeout(SHORT, || write!(stdout(), "{text}")).unwrap();
        with_stdout(std::fs::File::create(dir.path("out")).unwrap(), || {
            on_workers(1, move || {
                let mut held = stdout().lock();
                Generator::new(move |out| out.emit(()).map(|()| put("1"))).for_each(drop);
                withy::spawn_local(move || write!(held, "2").map(|()| put("3")))
                    .join()
                    .unwrap()
                    .unwrap();

                let mut holder = Generator::new(move |out| {
                    let _held = stdout().lock();
                    out.emit(()).map(|()| put("5"))
                });
                holder.next().inspect(|()| put("4"));
                withy::spawn_local(|| holder.count()).join().unwrap();
            });
            let _held = stdout().lock();
            withy::run(|| put("6"));
        });
        assert_eq!(std::fs::read_to_string(dir.path("out")).unwrap(), "123456");
    });
}

#[test]
fn a_timeout_in_the_middle_of_a_character_loses_none_of_stdin() {
    alone(|| {
        let (reader, mut writer) = io::pipe().unwrap();
        dup2_stdin(&reader).unwrap();
        let mut text = String::new();
        for byte in "é€".bytes() {
            writer.write_all(&[b'a', byte][usize::from(byte < 0xc0)..]).unwrap();
            assert_timed_out(with_timeout(SHORT, || match byte % 2 {
                0 => stdin().read_line(&mut text),
                _ => stdin().read_to_string(&mut text),
            }));
        }
        assert_eq!(text, "aéa€");
    });
}
