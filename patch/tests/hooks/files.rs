//! `read` and `write` on pipes, devices and regular files.

use std::fs::File;
use std::io::Seek;
use std::ptr::{null, null_mut};

use libc::{EAGAIN, EBADF, PIPE_BUF};

use crate::stage::*;

#[test]
fn a_pipe_waits_for_bytes_for_room_and_for_the_end() {
    both(|| {
        let bytes = pattern(PLENTY);
        for (read, write) in READS.into_iter().zip(WRITES) {
            let (reader, writer) = pipe();
            assert_eq!(
                meanwhile(|| read(fd(&reader), &mut [0; 8], 0), || put(&writer, b"abc")).0,
                Ok(3)
            );
            let (sent, got) =
                meanwhile(|| write(fd(&{ writer }), &bytes, 0), || read_to_end(&reader));
            assert_eq!(sent, Ok(PLENTY));
            assert!(got == bytes);
        }
    });
}

#[test]
fn a_non_blocking_pipe_takes_what_fits() {
    both(|| {
        for (read, write) in READS.into_iter().zip(WRITES) {
            let (reader, writer) = pipe();
            set_nonblocking(&reader, true);
            set_nonblocking(&writer, true);
            assert_eq!(read(fd(&reader), &mut [0; 8], 0), Err(EAGAIN));
            assert_eq!(
                write(fd(&writer), &pattern(4 * PLENTY), 0),
                c!(fcntl(fd(&writer), libc::F_GETPIPE_SZ))
            );
            assert_eq!(write(fd(&writer), b"more", 0), Err(EAGAIN));
        }
    });
}

#[test]
fn a_reader_that_leaves_cuts_a_write_short() {
    // A child that another test forks would hold the reading end open for a moment.
    alone(|| {
        both(|| {
            for write in WRITES {
                let (reader, writer) = pipe();
                let leave = || READS[0](fd(&{ reader }), &mut [0], 0);
                assert!(
                    meanwhile(|| write(fd(&writer), &pattern(PLENTY), 0), leave).0.unwrap()
                        < PLENTY
                );
                assert_eq!(write(fd(&writer), b"more", 0), Err(libc::EPIPE));
            }
        });
    });
}

#[test]
fn an_empty_read_or_write_does_not_wait() {
    both(|| {
        for (read, write) in READS.into_iter().zip(WRITES) {
            for (reader, writer) in pairs() {
                assert_eq!(read(fd(&reader), &mut [], 0), Ok(0));
                fill(&writer);
                assert_eq!(write(fd(&writer), &[], 0), Ok(0));
            }
        }
    });
}

#[test]
fn a_negative_length_is_refused_and_moves_nothing() {
    both(|| {
        for (reader, writer) in pairs() {
            let mut buf = [0_u8; 8];
            let whole = libc::iovec { iov_base: buf.as_mut_ptr().cast(), iov_len: usize::MAX };
            put(&writer, b"x");
            assert_eq!(c!(read(fd(&reader), whole.iov_base, whole.iov_len)), Err(libc::EFAULT));
            assert_eq!(c!(write(fd(&writer), whole.iov_base, whole.iov_len)), Err(libc::EFAULT));
            assert_eq!(c!(writev(fd(&writer), &whole, 1)), Err(libc::EINVAL));
            drop(writer);
            assert_eq!(read_to_end(&reader), b"x");
        }
    });
}

#[test]
fn the_wrong_end_of_a_pipe_is_refused_at_once() {
    both(|| {
        for (read, write) in READS.into_iter().zip(WRITES) {
            let (reader, writer) = pipe();
            assert_eq!(read(fd(&writer), &mut [0; 8], 0), Err(EBADF));
            assert_eq!(write(fd(&reader), b"abc", 0), Err(EBADF));
        }
    });
}

#[test]
fn regular_files_directories_and_null_pass_through() {
    both(|| {
        let bytes = pattern(PLENTY);
        for (read, write) in READS.into_iter().zip(WRITES) {
            let (mut file, mut buf) = (regular_file(b""), vec![0; PLENTY + 1]);
            assert_eq!(write(fd(&file), &bytes, 0), Ok(PLENTY));
            file.rewind().unwrap();
            assert_eq!(read(fd(&file), &mut buf, 0), Ok(PLENTY));
            assert!(buf[..PLENTY] == bytes);
            assert_eq!(read(fd(&file), &mut buf, 0), Ok(0));
            assert_eq!(read(fd(&File::open("/").unwrap()), &mut buf, 0), Err(libc::EISDIR));

            let null = File::options().read(true).write(true).open("/dev/null").unwrap();
            assert_eq!(
                (write(fd(&null), &bytes, 0), read(fd(&null), &mut buf, 0)),
                (Ok(PLENTY), Ok(0))
            );
        }
    });
}

#[test]
fn an_eventfd_waits_for_its_count() {
    both(|| {
        let (counter, mut buf) = (own(c!(eventfd(0, libc::EFD_CLOEXEC))), [0; 8]);
        let add = || put(&counter, &7u64.to_ne_bytes());
        assert_eq!(meanwhile(|| READS[0](fd(&counter), &mut buf, 0), add).0, Ok(8));
        assert_eq!(u64::from_ne_bytes(buf), 7);
    });
}

#[test]
fn a_terminal_waits_for_a_line_unless_it_is_set_not_to() {
    both(|| {
        let (mut keyboard, mut terminal) = (0, 0);
        c!(openpty(&mut keyboard, &mut terminal, null_mut(), null(), null())).unwrap();
        let [keyboard, terminal] = [keyboard, terminal].map(|fd| own(Ok(fd as usize)));
        let read = || READS[0](fd(&terminal), &mut [0; 8], 0);
        assert_eq!(meanwhile(read, || put(&keyboard, b"yes\n")).0, Ok(4));

        let mut modes: libc::termios = zeroed();
        c!(tcgetattr(fd(&terminal), &mut modes)).unwrap();
        modes.c_lflag &= !libc::ICANON;
        (modes.c_cc[libc::VMIN], modes.c_cc[libc::VTIME]) = (0, 0);
        c!(tcsetattr(fd(&terminal), libc::TCSANOW, &modes)).unwrap();
        assert_eq!(read(), Ok(0));
    });
}

#[test]
fn short_writes_to_one_pipe_from_many_workers_stay_whole() {
    on_workers(3, || {
        let (reader, writer) = pipe();
        let got = withy::scope(|scope| {
            for letter in 0..6 {
                let writer = writer.try_clone().unwrap();
                let write =
                    move |turn: usize| WRITES[turn % 2](fd(&writer), &[letter; PIPE_BUF], 0);
                scope.spawn(move || {
                    patched(|| (0..20).for_each(|turn| assert_eq!(write(turn), Ok(PIPE_BUF))))
                });
            }
            drop(writer);
            patched(|| read_to_end(&reader))
        });
        assert_eq!(got.len(), 6 * 20 * PIPE_BUF);
        assert!(got.chunks(PIPE_BUF).all(|record| record == [record[0]; PIPE_BUF]));
    });
}

#[test]
fn a_fifo_that_has_no_writer_yet_is_at_its_end_and_one_that_has_is_waited_for() {
    both(|| {
        let path = format!("{}/fifo-{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
        let name = std::ffi::CString::new(&*path).unwrap();
        c!(mkfifo(name.as_ptr(), 0o600)).unwrap();
        let reader =
            own(c!(open(name.as_ptr(), libc::O_RDONLY | libc::O_NONBLOCK | libc::O_CLOEXEC)));
        set_nonblocking(&reader, false);
        let read = || withy::with_timeout(500 * BRIEF, || READS[0](fd(&reader), &mut [0], 0));
        assert_eq!(read(), Ok(0));
        let writer = File::create(&path).unwrap();
        std::fs::remove_file(path).unwrap();
        assert_eq!(meanwhile(read, || put(&writer, b"x")).0, Ok(1));
    });
}
