//! `splice` and `sendfile`.

use std::ffi::{c_int, c_uint};
use std::ptr::null_mut;

use libc::{EAGAIN, EBADF, EINVAL, SPLICE_F_NONBLOCK};

use crate::stage::*;

type Sendfile = fn(c_int, c_int, *mut i64, usize) -> Seen;

const SENDFILES: [Sendfile; 2] = [
    |to, from, offset, len| c!(sendfile(to, from, offset, len)),
    |to, from, offset, len| c!(sendfile64(to, from, offset, len)),
];

pub fn splice(from: c_int, to: c_int, flags: c_uint) -> Seen {
    c!(splice(from, null_mut(), to, null_mut(), PLENTY, flags))
}

#[test]
fn splice_waits_for_its_source() {
    both(|| {
        let routes = pairs().into_iter().map(|source| (source, pipe()));
        for ((from, feed), (drain, to)) in routes.chain(pairs().map(|sink| (pipe(), sink))) {
            assert_eq!(meanwhile(|| splice(fd(&from), fd(&to), 0), || put(&feed, b"abc")).0, Ok(3));
            assert_eq!(meanwhile(|| splice(fd(&from), fd(&to), 0), || drop(feed)).0, Ok(0));
            drop(to);
            assert_eq!(read_to_end(&drain), b"abc");
        }
    });
}

#[test]
fn splice_waits_for_room_and_a_socket_takes_all_that_the_pipe_holds() {
    both(|| {
        let bytes = pattern(60_000);
        for (drain, to) in socket_pairs() {
            let (from, feed) = pipe();
            put(&feed, &bytes);
            fill(&to);
            let (moved, got) =
                meanwhile(|| splice(fd(&from), fd(&{ to }), 0), || read_to_end(&drain));
            assert_eq!(moved, Ok(bytes.len()));
            assert!(got.ends_with(&bytes));
        }
        for (from, feed) in pairs() {
            let (drain, to) = pipe();
            put(&feed, b"abc");
            fill(&to);
            assert_eq!(
                meanwhile(|| splice(fd(&from), fd(&{ to }), 0), || read_to_end(&drain)).0,
                Ok(3)
            );
        }
    });
}

#[test]
fn splice_honours_its_flag_the_modes_and_the_timeouts() {
    both(|| {
        let ((empty, feed), (socket, _far)) = (pipe(), unix_pair());
        assert_eq!(splice(fd(&empty), fd(&socket), SPLICE_F_NONBLOCK), Err(EAGAIN));
        set_nonblocking(&empty, true);
        assert_eq!(splice(fd(&empty), fd(&socket), 0), Err(EAGAIN));
        set_nonblocking(&empty, false);

        let (silent, _far) = tcp_pair();
        time_out_briefly(&silent, libc::SO_RCVTIMEO);
        assert_eq!(splice(fd(&silent), fd(&feed), 0), Err(EAGAIN));
        set_nonblocking(&silent, true);
        assert_eq!(splice(fd(&silent), fd(&feed), 0), Err(EAGAIN));

        put(&feed, b"abc");
        fill(&socket);
        time_out_briefly(&socket, libc::SO_SNDTIMEO);
        assert_eq!(splice(fd(&empty), fd(&socket), 0), Err(EAGAIN));
    });
}

#[test]
fn splice_moves_between_a_pipe_and_a_regular_file() {
    both(|| {
        let ((reader, writer), copy) = (pipe(), regular_file(b""));
        let feed = || splice(fd(&regular_file(b"abc")), fd(&writer), 0);
        assert_eq!(meanwhile(|| splice(fd(&reader), fd(&copy), 0), feed), (Ok(3), Ok(3)));
    });
}

#[test]
fn sendfile_sends_the_whole_file_from_its_offset() {
    both(|| {
        let bytes = pattern(PLENTY);
        for (sendfile, (drain, to)) in SENDFILES.into_iter().zip(socket_pairs()) {
            let (source, mut offset) = (regular_file(&bytes), 7);
            let send = || sendfile(fd(&{ to }), fd(&source), &mut offset, 2 * PLENTY);
            let (sent, got) = meanwhile(send, || read_to_end(&drain));
            assert_eq!((sent, offset), (Ok(PLENTY - 7), PLENTY as i64));
            assert!(got == bytes[7..]);
        }
    });
}

#[test]
fn sendfile_waits_for_room_in_a_pipe_and_passes_through_to_a_file() {
    both(|| {
        for sendfile in SENDFILES {
            let ((drain, to), source) = (pipe(), regular_file(b"abc"));
            assert_eq!(sendfile(fd(&regular_file(b"")), fd(&source), &mut 0, 9), Ok(3));
            fill(&to);
            let send = || sendfile(fd(&{ to }), fd(&source), null_mut(), 9);
            assert_eq!(meanwhile(send, || read_to_end(&drain)).0, Ok(3));
        }
    });
}

#[test]
fn sendfile_gives_the_part_that_went_when_it_may_wait_no_longer() {
    both(|| {
        for (sendfile, hurried) in SENDFILES.into_iter().zip([true, false]) {
            let ((_drain, to), source) = (unix_pair(), regular_file(&pattern(PLENTY)));
            set_nonblocking(&to, hurried);
            time_out_briefly(&to, libc::SO_SNDTIMEO);
            assert!(sendfile(fd(&to), fd(&source), null_mut(), PLENTY).unwrap() < PLENTY);
            assert_eq!(sendfile(fd(&to), fd(&source), null_mut(), PLENTY), Err(EAGAIN));
        }
    });
}

#[test]
fn bad_arguments_get_the_kernels_error_at_once() {
    both(|| {
        let ((reader, writer), (near, far)) = (pipe(), unix_pair());
        assert_eq!(splice(fd(&near), fd(&far), 0), Err(EINVAL));
        assert_eq!(splice(fd(&reader), fd(&writer), 0), Err(EINVAL));
        assert_eq!(splice(fd(&writer), fd(&near), 0), Err(EBADF));
        assert_eq!(splice(fd(&reader), BAD, 0), Err(EBADF));
        assert_eq!(c!(splice(fd(&reader), &mut 0, fd(&near), null_mut(), 1, 0)), Err(libc::ESPIPE));
        assert_eq!(c!(splice(fd(&reader), null_mut(), fd(&near), null_mut(), 0, 0)), Ok(0));
        for sendfile in SENDFILES {
            assert_eq!(sendfile(fd(&far), fd(&near), null_mut(), 1), Err(EINVAL));
            assert_eq!(sendfile(fd(&far), BAD, null_mut(), 1), Err(EBADF));
        }
    });
}

#[test]
fn a_copy_to_a_socket_that_limits_its_unsent_bytes_waits_for_the_reader() {
    both(|| {
        for limit in [1, 16 << 10] {
            let limited_pair = || {
                let (drain, to) = tcp_pair();
                set_option(&to, libc::SO_SNDBUF, 1 << 20);
                let (name, limit) = (libc::TCP_NOTSENT_LOWAT, std::ptr::from_ref::<c_int>(&limit));
                c!(setsockopt(fd(&to), libc::IPPROTO_TCP, name, limit.cast(), 4)).unwrap();
                (drain, to)
            };
            let bytes = pattern(PLENTY);
            let ((drain, to), source) = (limited_pair(), regular_file(&bytes));
            let send = || SENDFILES[0](fd(&{ to }), fd(&source), null_mut(), PLENTY);
            assert!(meanwhile(send, || read_to_end(&drain)) == (Ok(PLENTY), bytes.clone()));

            let ((drain, to), (from, feed)) = (limited_pair(), pipe());
            c!(fcntl(fd(&feed), libc::F_SETPIPE_SZ, 1 << 20)).unwrap();
            put(&feed, &bytes);
            let send = || splice(fd(&from), fd(&{ to }), 0);
            assert!(meanwhile(send, || read_to_end(&drain)) == (Ok(PLENTY), bytes));
        }
    });
}
