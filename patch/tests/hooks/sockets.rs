//! Each way to receive and to send, on sockets.

use std::net::{Shutdown, UdpSocket};
use std::os::unix::net::UnixDatagram;
use std::ptr;
use std::time::Instant;

use libc::{EAGAIN, EBADF, ECONNRESET, EFAULT, EPIPE, MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL};
use withy_harness::probes::{HOUR, switches_in};

use crate::stage::*;

#[test]
fn a_receive_waits_for_bytes_and_then_for_the_end() {
    both(|| {
        for read in readers() {
            for (near, far) in socket_pairs() {
                let mut buf = [0; 8];
                assert_eq!(
                    meanwhile(|| read(fd(&near), &mut buf, 0), || put(&far, b"hello")).0,
                    Ok(5)
                );
                assert_eq!(&buf[..5], b"hello");
                assert_eq!(meanwhile(|| read(fd(&near), &mut buf, 0), || drop(far)).0, Ok(0));
                assert!(!is_nonblocking(&near));
            }
        }
    });
}

#[test]
fn a_blocking_send_sends_everything() {
    both(|| {
        let bytes = pattern(PLENTY);
        for write in writers() {
            for (near, far) in socket_pairs() {
                let (sent, got) =
                    meanwhile(|| write(fd(&{ near }), &bytes, 0), || read_to_end(&far));
                assert_eq!(sent, Ok(PLENTY));
                assert!(got == bytes);
            }
        }
    });
}

#[test]
fn a_non_blocking_socket_never_waits() {
    both(|| {
        for (read, write) in readers().zip(writers()) {
            let (near, _far) = unix_pair();
            set_nonblocking(&near, true);
            assert_eq!(read(fd(&near), &mut [0; 8], 0), Err(EAGAIN));
            assert!(write(fd(&near), &pattern(PLENTY), 0).unwrap() < PLENTY);
            assert_eq!(write(fd(&near), b"more", 0), Err(EAGAIN));
        }
    });
}

#[test]
fn a_call_that_asks_not_to_wait_does_not() {
    both(|| {
        for (recv, send) in RECVS.into_iter().zip(SENDS) {
            let (near, _far) = unix_pair();
            assert_eq!(recv(fd(&near), &mut [0; 8], MSG_DONTWAIT), Err(EAGAIN));
            assert_eq!(recv(fd(&tcp_pair().0), &mut [0; 8], libc::MSG_ERRQUEUE), Err(EAGAIN));
            assert!(send(fd(&near), &pattern(PLENTY), MSG_DONTWAIT).unwrap() < PLENTY);
        }
    });
}

#[test]
fn a_receive_timeout_gives_eagain() {
    both(|| {
        for read in readers() {
            let (near, _far) = tcp_pair();
            time_out_briefly(&near, libc::SO_RCVTIMEO);
            let start = Instant::now();
            assert_eq!(read(fd(&near), &mut [0; 8], 0), Err(EAGAIN));
            // The kernel counts in ticks, and may end one early.
            assert!(start.elapsed() >= BRIEF / 2);
        }
    });
}

#[test]
fn a_send_timeout_gives_the_part_that_went_and_then_eagain() {
    both(|| {
        let bytes = pattern(PLENTY);
        for write in writers() {
            let (near, far) = unix_pair();
            time_out_briefly(&near, libc::SO_SNDTIMEO);
            let sent = write(fd(&near), &bytes, 0).unwrap();
            assert!(0 < sent && sent < PLENTY);
            assert_eq!(write(fd(&near), b"more", 0), Err(EAGAIN));
            drop(near);
            assert!(read_to_end(&far) == bytes[..sent]);
        }
    });
}

#[test]
fn a_reset_in_mid_send_gives_the_count_and_keeps_the_error_for_the_next_call() {
    both(|| {
        for write in writers() {
            let (near, far) = tcp_pair();
            let reset_once_begun = || {
                RECVS[0](fd(&far), &mut [0], MSG_PEEK).unwrap();
                reset(far);
            };
            let sent = meanwhile(|| write(fd(&near), &pattern(PLENTY), 0), reset_once_begun).0;
            assert!(sent.unwrap() < PLENTY);
            assert_eq!(write(fd(&near), b"more", 0), Err(ECONNRESET));
            assert_eq!(write(fd(&near), b"more", 0), Err(EPIPE));
        }
    });
}

#[test]
fn a_reset_ends_a_receive() {
    both(|| {
        for read in readers() {
            let (near, far) = tcp_pair();
            assert_eq!(
                meanwhile(|| read(fd(&near), &mut [0; 8], 0), || reset(far)).0,
                Err(ECONNRESET)
            );
        }
    });
}

#[test]
fn waitall_fills_the_buffer_or_stops_at_the_end_or_the_timeout() {
    both(|| {
        let bytes = pattern(PLENTY);
        for recv in RECVS {
            for (near, far) in socket_pairs() {
                let mut buf = vec![0; PLENTY];
                let mut recv_all = || recv(fd(&near), &mut buf, MSG_WAITALL);
                assert_eq!(meanwhile(&mut recv_all, || put(&far, &bytes)).0, Ok(PLENTY));
                put(&far, &bytes[..3]);
                assert_eq!(meanwhile(&mut recv_all, || drop(far)).0, Ok(3));
                assert!(buf == bytes);
            }
            let (near, far) = unix_pair();
            time_out_briefly(&near, libc::SO_RCVTIMEO);
            put(&far, b"abc");
            assert_eq!(recv(fd(&near), &mut [0; 8], MSG_WAITALL), Ok(3));
        }
    });
}

#[test]
fn a_peek_with_waitall_waits_for_the_rest_on_tcp_only() {
    both(|| {
        for recv in RECVS {
            let mut buf = [0; 6];
            let (near, far) = tcp_pair();
            put(&far, b"abc");
            let peek = || recv(fd(&near), &mut buf, MSG_PEEK | MSG_WAITALL);
            assert_eq!(meanwhile(peek, || put(&far, b"def")).0, Ok(6));
            assert_eq!(&buf, b"abcdef");
            drop(far);
            assert_eq!(recv(fd(&near), &mut [0; 8], MSG_PEEK | MSG_WAITALL), Ok(6));

            let (near, far) = unix_pair();
            put(&far, b"abc");
            assert_eq!(recv(fd(&near), &mut buf, MSG_PEEK | MSG_WAITALL), Ok(3));
        }
    });
}

#[test]
fn datagrams_keep_their_bounds_and_their_sender() {
    both(|| {
        let [near, far] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        far.connect(near.local_addr().unwrap()).unwrap();
        let (got, _) = meanwhile(|| near.recv_from(&mut [0; 2]), || far.send(b"cut short"));
        assert_eq!(got.unwrap(), (2, far.local_addr().unwrap()));
        for (read, write) in readers().zip(writers()) {
            let receive = || read(fd(&near), &mut [0; 8], MSG_WAITALL);
            assert_eq!(meanwhile(receive, || write(fd(&far), b"abc", 0)), (Ok(3), Ok(3)));
        }
    });
}

#[test]
fn a_shutdown_ends_a_wait_for_a_datagram() {
    both(|| {
        for read in readers() {
            let (near, _far) = UnixDatagram::pair().unwrap();
            let shut = || near.shutdown(Shutdown::Read).unwrap();
            assert_eq!(meanwhile(|| read(fd(&near), &mut [0; 8], 0), shut).0, Ok(0));
        }
    });
}

#[test]
fn a_descriptor_is_sent_once_however_many_parts_the_bytes_take() {
    #[repr(C)]
    #[derive(Clone, Copy)]
    struct Rights(libc::cmsghdr, [i32; 2]);
    let with = |buffers: &mut [libc::iovec], rights: &mut Rights| libc::msghdr {
        msg_control: ptr::from_mut(rights).cast(),
        msg_controllen: size_of::<Rights>(),
        ..message(buffers)
    };
    both(move || {
        let ((near, far), gift) = (unix_pair(), regular_file(b"gift"));
        let cmsg_len = size_of::<libc::cmsghdr>() + 4;
        let header =
            libc::cmsghdr { cmsg_len, cmsg_level: libc::SOL_SOCKET, cmsg_type: libc::SCM_RIGHTS };
        let bytes = pattern(PLENTY);
        let mut rights = Rights(header, [fd(&gift), 0]);
        let send = || c!(sendmsg(fd(&{ near }), &with(&mut scatter(&bytes[..]), &mut rights), 0));
        let receive = || {
            let (mut buf, mut gifts) = (vec![0; PLENTY], Vec::new());
            loop {
                let (mut rights, mut buffers) = (zeroed(), scatter(&raw mut buf[..]));
                let mut message = with(&mut buffers, &mut rights);
                if c!(recvmsg(fd(&far), &mut message, MSG_WAITALL)) == Ok(0) {
                    return gifts;
                }
                if message.msg_controllen > 0 {
                    gifts.push(read_to_end(&own(Ok(rights.1[0] as usize))));
                }
            }
        };
        assert_eq!(meanwhile(send, receive), (Ok(PLENTY), vec![b"gift".to_vec()]));
    });
}

#[test]
fn bad_arguments_get_the_kernels_error() {
    both(|| {
        for (read, write) in readers().zip(writers()) {
            for bad in [-1, BAD] {
                assert_eq!(read(bad, &mut [0; 8], 0), Err(EBADF));
                assert_eq!(write(bad, b"abc", 0), Err(EBADF));
            }
        }
        for (recv, send) in RECVS.into_iter().zip(SENDS) {
            assert_eq!(recv(fd(&pipe().0), &mut [0; 8], 0), Err(libc::ENOTSOCK));
            assert_eq!(send(fd(&regular_file(b"")), b"abc", 0), Err(libc::ENOTSOCK));
        }
        let (near, _far) = unix_pair();
        assert_eq!(c!(sendmsg(fd(&near), ptr::null(), 0)), Err(EFAULT));
        assert_eq!(c!(recvmsg(fd(&near), ptr::null_mut(), 0)), Err(EFAULT));
        assert_eq!(c!(readv(fd(&near), scatter(&[0; 8]).as_ptr(), -1)), Err(libc::EINVAL));
        assert_eq!(c!(writev(fd(&near), ptr::null(), 1)), Err(EFAULT));
    });
}

#[test]
fn a_wait_that_succeeds_leaves_errno_alone() {
    both(|| {
        let (near, far) = unix_pair();
        let receive = || {
            assert_eq!(c!(close(BAD)), Err(EBADF));
            (RECVS[0](fd(&near), &mut [0], 0), errno())
        };
        let disturb = || {
            put(&far, b"x");
            assert_eq!(c!(chdir(c"".as_ptr())), Err(libc::ENOENT));
        };
        assert_eq!(meanwhile(receive, disturb).0, (Ok(1), EBADF));
    });
}

#[test]
fn any_mix_of_calls_and_sizes_carries_each_byte_once() {
    for seed in withy_harness::seeds(8) {
        both(move || {
            let mut random = fastrand::Rng::with_seed(seed);
            let (reader, writer) = pairs().into_iter().nth(seed as usize % 3).unwrap();
            let kinds = if seed % 3 == 2 { READS.len() } else { readers().count() };
            let (bytes, mut other) = (pattern(PLENTY), random.fork());
            let send = || {
                let (writer, mut rest) = (writer, &bytes[..]);
                while let Some(part) = rest.split_off(..random.usize(1..300_000).min(rest.len()))
                    && !part.is_empty()
                {
                    let write = writers().nth(random.usize(..kinds)).unwrap();
                    assert_eq!(write(fd(&writer), part, 0), Ok(part.len()));
                }
            };
            let receive = || {
                let mut got = Vec::new();
                loop {
                    let (read, mut buf) = (
                        readers().nth(other.usize(..kinds)).unwrap(),
                        vec![0; other.usize(1..50_000)],
                    );
                    match read(fd(&reader), &mut buf, if other.bool() { MSG_WAITALL } else { 0 }) {
                        Ok(0) => return got,
                        count => got.extend_from_slice(&buf[..count.unwrap()]),
                    }
                }
            };
            assert!(meanwhile(send, receive).1 == bytes);
        });
    }
}

#[test]
fn a_receive_sleeps_while_the_error_queue_is_not_empty() {
    in_virtual_time(|| {
        let socket = std::net::UdpSocket::from(std::os::fd::OwnedFd::from(with_error_queued()));
        let peer = || {
            let switches = switches_in(|| withy::sleep(HOUR).unwrap());
            socket.send_to(b"x", socket.local_addr().unwrap()).unwrap();
            switches
        };
        let (seen, switches) = meanwhile(|| patched(|| RECVS[0](fd(&socket), &mut [0], 0)), peer);
        assert_eq!(seen, Ok(1));
        assert!(switches < 10, "{switches} switches");
    });
}

#[test]
fn virtual_time_waits_for_bytes_that_a_send_has_left_in_the_kernel() {
    in_virtual_time(|| {
        for (send, flags) in writers().map(|it| (it, 0)).chain([(SENDS[0], libc::MSG_DONTWAIT)]) {
            let (near, far) = tcp_pair();
            // The kernel now holds a short send back for a fifth of a second.
            withy_harness::system::set_option(&near, libc::IPPROTO_TCP, libc::TCP_CORK, 1);
            assert_eq!(patched(|| send(fd(&near), b"x", flags)), Ok(1));
            let receive = || patched(|| RECVS[0](fd(&far), &mut [0], 0));
            assert_eq!(withy::with_timeout(HOUR, receive), Ok(1));
        }
    });
}
