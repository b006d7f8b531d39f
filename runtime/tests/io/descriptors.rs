//! `Green`, `wait` and `wait_any`, over pipes, terminals, files and sockets.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

#[cfg(unix)]
use rustix::fs::{OFlags, fcntl_getfl};
#[cfg(unix)]
use rustix::pty::{self, OpenptFlags};
use withy::io::{Green, Wait, wait, wait_any};
use withy::with_timeout;
#[cfg(windows)]
use withy_harness::portable::PairedStream;
use withy_harness::portable::{AsFd, OWN_TIMEOUT, OwnedFd, std_pair};
use withy_harness::probes::*;
use withy_harness::{assert_idle, everywhere, on_each_runtime};

/// The reading and the writing end of a pipe, a terminal and a socket.
#[cfg(unix)]
fn channels() -> [(File, File); 3] {
    fn files(reader: impl Into<OwnedFd>, writer: impl Into<OwnedFd>) -> (File, File) {
        (reader.into().into(), writer.into().into())
    }
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let keyboard = pty::openpt(flags).unwrap();
    pty::unlockpt(&keyboard).unwrap();
    let name = pty::ptsname(&keyboard, []).unwrap();
    let terminal = rustix::fs::open(name, flags.into(), rustix::fs::Mode::empty()).unwrap();
    let (pipe, socket) = (io::pipe().unwrap(), std_pair());
    [files(pipe.0, pipe.1), files(terminal, keyboard), files(socket.0, socket.1)]
}

#[cfg(unix)]
fn is_nonblocking(fd: impl AsFd) -> bool {
    fcntl_getfl(fd).unwrap().contains(OFlags::NONBLOCK)
}

/// Windows can wait only for sockets.
#[cfg(windows)]
fn channels() -> [(PairedStream, PairedStream); 3] {
    [(); 3].map(|()| std_pair())
}

#[test]
fn green_waits_for_input_and_times_out() {
    everywhere(|| {
        for (reader, mut writer) in channels() {
            let mut reader = Green::new(reader).unwrap();
            assert_timed_out(with_timeout(SHORT, || reader.read(&mut [0])));
            reader.set_read_timeout(Some(SHORT)).unwrap();
            assert_eq!(reader.read(&mut [0]).unwrap_err().kind(), OWN_TIMEOUT);
            reader.set_read_timeout(None).unwrap();

            let line = start_waiting(move || reader.read(&mut [0; 16]));
            writer.write_all(b"line\n").unwrap();
            assert_eq!(line().unwrap(), 5);
        }
    });
}

#[test]
#[cfg(unix)] // Windows cannot poll a pipe or a file.
fn a_green_pipe_carries_more_than_it_holds() {
    everywhere(|| {
        let (reader, writer) = io::pipe().unwrap();
        let (reader, mut writer) = (Green::new(reader).unwrap(), Green::new(writer).unwrap());
        let text = "0123456789".repeat(50_000);
        let received = start(|| io::read_to_string(reader));
        writer.write_all(text.as_bytes()).unwrap();
        drop(writer);
        assert!(received().unwrap() == text);
    });
}

#[test]
fn a_hang_up_alone_wakes_a_reader() {
    on_each_runtime(|| {
        for (reader, writer) in channels() {
            let reader = waiting(|| Green::new(reader)?.read(&mut [0]));
            drop(writer);
            // A terminal may report it as `EIO`.
            let result = reader.join().unwrap().map_err(|error| error.raw_os_error());
            assert!(matches!(result, Ok(0) | Err(Some(libc::EIO))), "{result:?}");
        }
    });
}

#[test]
#[cfg(unix)] // Windows cannot poll a pipe or a file.
fn an_error_alone_wakes_a_writer() {
    on_each_runtime(|| {
        let (reader, writer) = io::pipe().unwrap();
        let writer = waiting(|| Green::new(writer)?.write_all(&vec![0; 2 << 20]));
        drop(reader);
        assert_eq!(writer.join().unwrap().unwrap_err().kind(), ErrorKind::BrokenPipe);
    });
}

#[test]
fn close_wakes_a_reader_of_any_descriptor() {
    everywhere(|| {
        for (reader, _writer) in channels() {
            let reader = Arc::new(Green::new(reader).unwrap());
            let clone = reader.clone();
            let read = start_waiting(move || (&*clone).read(&mut [0]));
            reader.close().unwrap();
            assert_closed(read());
        }
    });
}

#[test]
#[cfg(unix)] // Windows does not tell the mode.
fn into_inner_gives_back_a_blocking_descriptor() {
    for (reader, _writer) in channels() {
        let reader = Green::new(reader).unwrap();
        assert!(is_nonblocking(&reader));
        assert!(!is_nonblocking(reader.into_inner().unwrap()));
    }
}

#[test]
fn a_descriptor_is_wrapped_again_straight_after_another_thread_has_dropped_its_wrapper() {
    on_each_runtime(|| {
        let (socket, _peer) = std_pair();
        for _ in 0..2 {
            let green = Green::new(&socket).unwrap();
            let read = || green.recv_with(|socket| (&**socket).read(&mut [0]));
            assert_timed_out(with_timeout(SHORT, read));
            // The join holds up the worker, which so has not yet heard of the drop.
            thread::scope(|threads| drop(threads.spawn(move || drop(green))));
        }
    });
}

/// This test and the next run alone, since a leaked registration stays with its number in the process.
#[test]
#[cfg(unix)] // Windows has no `dup2`.
fn a_leaked_wrapper_does_not_make_a_close_last_for_the_next_file_with_its_number() {
    withy_harness::alone(|| {
        everywhere(|| {
            let (reader, _writer) = io::pipe().unwrap();
            let mut number = OwnedFd::from(reader.try_clone().unwrap());
            let green = Green::new(&number).unwrap();
            green.close().unwrap();
            std::mem::forget(green);
            rustix::io::dup3(&reader, &mut number, rustix::io::DupFlags::CLOEXEC).unwrap();
            assert_timed_out(with_timeout(SHORT, || wait(Wait::Recv(number.as_fd()))));
        });
    });
}

#[test]
#[cfg(unix)] // Windows has no `dup2`.
fn a_leaked_wrapper_does_not_spoil_its_number_for_later_waits() {
    withy_harness::alone(|| {
        on_each_runtime(|| {
            let ((first, _writer), (second, _other_writer)) =
                (io::pipe().unwrap(), io::pipe().unwrap());
            let mut number = OwnedFd::from(first.try_clone().unwrap());
            let green = Green::new(&number).unwrap();
            let read = || green.recv_with(|_| (&first).read(&mut [0]));
            assert_timed_out(with_timeout(SHORT, read));
            std::mem::forget(green);
            // epoll keeps its entry for the first pipe while the number names the second.
            for pipe in [second, first] {
                rustix::io::dup3(&pipe, &mut number, rustix::io::DupFlags::CLOEXEC).unwrap();
                assert_timed_out(with_timeout(SHORT, || wait(Wait::Recv(number.as_fd()))));
            }
        });
    });
}

#[test]
#[cfg(unix)] // Windows cannot poll a pipe or a file.
fn files_are_always_ready() {
    everywhere(|| {
        let (silent, _writer) = io::pipe().unwrap();
        for file in [tempfile::tempfile().unwrap(), File::open("/dev/null").unwrap()] {
            wait(Wait::Recv(file.as_fd())).unwrap();
            wait(Wait::Send(file.as_fd())).unwrap();
            assert_eq!(
                wait_any(&[Wait::Recv(silent.as_fd()), Wait::Recv(file.as_fd())]).unwrap(),
                1
            );
            assert_eq!(io::read_to_string(Green::new(file).unwrap()).unwrap(), "");
        }
    });
}

#[test]
fn wait_returns_once_there_is_input_and_leaves_it_there() {
    everywhere(|| {
        for (mut reader, mut writer) in channels() {
            wait(Wait::Send(writer.as_fd())).unwrap();
            assert_timed_out(with_timeout(SHORT, || wait(Wait::Recv(reader.as_fd()))));
            let write = || writer.write_all(b"line\n").unwrap();
            woken_by_thread(write, || wait(Wait::Recv(reader.as_fd()))).unwrap();
            wait(Wait::Recv(reader.as_fd())).unwrap();
            #[cfg(unix)]
            assert!(!is_nonblocking(&reader));
            assert_eq!(reader.read(&mut [0; 16]).unwrap(), 5);
        }
    });
}

#[test]
fn a_wait_that_need_not_wait_goes_through_when_cancelled() {
    everywhere(|| {
        let (_reader, writer) = std_pair();
        with_timeout(Duration::ZERO, || wait(Wait::Send(writer.as_fd()))).unwrap();
    });
}

#[test]
fn wait_any_names_the_one_that_is_ready() {
    everywhere(|| {
        let channels = channels();
        let waits = channels.each_ref().map(|(reader, _)| Wait::Recv(reader.as_fd()));
        assert_timed_out(with_timeout(SHORT, || wait_any(&waits)));
        for index in [2, 0, 1] {
            let write = || (&channels[index].1).write_all(b"\n").unwrap();
            assert_eq!(woken_by_thread(write, || wait_any(&waits)).unwrap(), index);
            (&channels[index].0).read_exact(&mut [0]).unwrap();
        }
    });
}

#[test]
fn wait_any_takes_a_descriptor_twice_and_in_both_directions() {
    everywhere(|| {
        let (socket, mut peer) = std_pair();
        let fd = socket.as_fd();
        assert_eq!(wait_any(&[Wait::Recv(fd), Wait::Recv(fd), Wait::Send(fd)]).unwrap(), 2);
        assert_timed_out(with_timeout(SHORT, || wait_any(&[Wait::Recv(fd), Wait::Recv(fd)])));
        let write = || peer.write_all(b"x").unwrap();
        assert!(
            woken_by_thread(write, || wait_any(&[Wait::Recv(fd), Wait::Recv(fd)])).unwrap() < 2
        );
    });
}

#[test]
fn one_event_wakes_every_waiter_in_every_runtime_and_thread() {
    on_each_runtime(|| {
        for (reader, mut writer) in channels() {
            let waiters = Waiters::default();
            let ready = || waiters.call(|| wait(Wait::Recv(reader.as_fd())).unwrap());
            thread::scope(|threads| {
                threads.spawn(ready);
                threads.spawn(|| withy::run(ready));
                withy::scope(|tasks| {
                    (0..100).for_each(|_| drop(tasks.spawn(ready)));
                    waiters.wait_for(102);
                    writer.write_all(b"\n").unwrap();
                });
            });
        }
    });
}

#[test]
#[cfg(unix)] // Windows cannot poll a pipe or a file.
fn wait_leaves_no_registration_behind() {
    on_each_runtime(|| {
        let (reader, mut writer) = io::pipe().unwrap();
        let _duplicate = reader.try_clone().unwrap();
        assert_timed_out(with_timeout(SHORT, || wait(Wait::Recv(reader.as_fd()))));
        drop(reader);
        writer.write_all(b"x").unwrap();
        assert_idle();
    });
}

#[test]
#[cfg(unix)] // The type implements `AsFd`. The code under test is the same on Windows.
fn green_waits_for_the_descriptor_that_its_source_gives_now() {
    struct Either([Green<std::os::unix::net::UnixStream>; 2], std::cell::Cell<usize>);
    impl AsFd for Either {
        fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
            self.0[self.1.get()].as_fd()
        }
    }
    everywhere(|| {
        let ((first, _silent), (second, peer)) = (socket_pair(), socket_pair());
        let green = Green::new(Either([first, second], 0.into())).unwrap();
        green.get_ref().1.set(1);
        let read = || green.recv_with(|it| it.0[1].get_ref().read(&mut [0]));
        let write = || (&peer).write_all(b"!").unwrap();
        assert_eq!(woken(|| woken_by_thread(write, read)).unwrap(), 1);
    });
}
