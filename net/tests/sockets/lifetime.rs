//! Closing and dropping: waiters hear of it, and nothing is left behind.

use std::io::{self, ErrorKind};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread;

use rustix::event::PollFlags;
#[cfg(unix)]
use rustix::io::{FdFlags, fcntl_dupfd_cloexec};
#[cfg(unix)]
use withy::net::unix::{UnixDatagram, UnixListener, UnixStream};
use withy::net::{TcpListener, TcpStream, UdpSocket};
use withy_harness::portable::AsRawFd;
use withy_harness::{alone, assert_idle, everywhere, on_each_runtime, open_descriptors};

use crate::fixtures::*;

#[test]
#[cfg(unix)] // Windows cannot choose a number.
fn a_socket_that_reuses_a_number_gets_only_its_own_events() {
    fn open_as<S: Socket>(number: i32) -> (S, Poke) {
        let (socket, poke) = S::open();
        let socket = S::from(fcntl_dupfd_cloexec(socket.into(), number).unwrap());
        assert_eq!(socket.as_fd().as_raw_fd(), number);
        (socket, poke)
    }
    fn check<S: Socket>() {
        for drop_elsewhere in [false, true] {
            let (old, poke) = open_as::<S>(200);
            register(&old);
            poke();
            match drop_elsewhere {
                true => thread::spawn(move || drop(old)).join().unwrap(),
                false => drop(old),
            }

            let (new, poke) = open_as::<S>(200);
            let waiter =
                waiting(move || withy::io::wait(withy::io::Wait::Recv(new.as_fd())).map(|()| new));
            // The worker polls before it fires this timer, so a stale event would have come by then.
            withy::sleep(SHORT).unwrap();
            assert!(!waiter.is_finished());
            poke();
            let new = Arc::new(waiter.join().unwrap().unwrap());
            new.take().unwrap();
            let waiter = taking(&new);
            poke();
            waiter.join().unwrap().unwrap();
        }
    }
    alone(|| on_each_runtime(|| for_each!(socket, check)));
}

#[test]
#[cfg(unix)] // It needs `cat`, and a socket as its stderr.
fn a_dropped_socket_that_lives_on_in_a_child_gives_no_more_events() {
    fn check<S: Socket>() {
        let (socket, poke) = S::open();
        register(&socket);
        let duplicate = socket.as_fd().try_clone_to_owned().unwrap();
        let mut child =
            Command::new("cat").stdin(Stdio::piped()).stderr(duplicate).spawn().unwrap();
        drop(socket);
        poke();
        assert_idle();
        assert!(child.wait().unwrap().success());
    }
    on_each_runtime(|| for_each!(socket, check));
}

#[test]
fn a_closed_socket_that_lives_on_in_a_clone_gives_events_to_that_only() {
    fn check<S: Socket>() {
        let (socket, poke) = S::open();
        register(&socket);
        let clone = socket.duplicate().unwrap();
        socket.close().unwrap();
        poke();
        assert_idle();
        clone.take().unwrap();
    }
    on_each_runtime(|| for_each!(socket, check));
}

#[test]
fn close_wakes_tasks_threads_and_other_runtimes() {
    fn check<S: Socket>() {
        let (socket, _poke) = S::open();
        let socket = Arc::new(socket);
        let local = taking(&socket);
        let waiters = Waiters::default();
        let take = || assert_closed(waiters.call(|| socket.take()));
        thread::scope(|threads| {
            threads.spawn(take);
            threads.spawn(|| withy::run(take));
            withy::scope(|tasks| {
                (0..3).for_each(|_| drop(tasks.spawn(take)));
                waiters.wait_for(5);
                threads.spawn(|| socket.close().unwrap());
            });
        });
        assert_closed(local.join().unwrap());
    }
    on_each_runtime(|| for_each!(socket, check));
}

#[test]
fn close_ends_a_write_with_the_count_that_it_sent() {
    fn check<S: Stream>() {
        let (socket, mut peer) = S::pair().unwrap();
        let bytes = more_than_fits(&socket, &peer);
        let socket = Arc::new(socket);
        let clone = socket.clone();
        let writer = waiting(move || (clone.put(bytes), clone.put(bytes)));
        socket.close().unwrap();
        let (first, second) = writer.join().unwrap();
        assert_closed(second);
        assert_eq!(io::copy(&mut peer, &mut io::sink()).unwrap(), first.unwrap() as u64);
    }
    on_each_runtime(|| for_each!(stream, check));
}

#[test]
#[cfg(unix)] // std has no Unix sockets on Windows.
fn close_ends_a_send_to_a_full_receiver() {
    on_each_runtime(|| {
        let (sender, _receiver, addr) = full_datagram_receiver();
        let sender = Arc::new(sender);
        let clone = sender.clone();
        let task = waiting(move || clone.send_to_addr(b"x", &addr));
        sender.close().unwrap();
        assert_closed(task.join().unwrap());
    });
}

#[test]
fn close_fails_later_calls_and_keeps_the_number() {
    fn check<S: Socket>() {
        let (socket, poke) = S::open();
        poke();
        socket.close().unwrap();
        socket.close().unwrap();
        assert_closed(socket.take());
        assert_closed(socket.duplicate());
        socket.options().into_iter().for_each(assert_closed);
        #[cfg(unix)]
        assert_eq!(rustix::io::fcntl_getfd(&socket), Ok(FdFlags::CLOEXEC));
        assert_closed(socket.into_std().map(drop));
    }
    everywhere(|| for_each!(socket, check));
}

/// Alone, because a child that another test is starting holds every socket until its `exec`.
#[test]
fn close_lets_go_of_the_address() {
    alone(|| {
        everywhere(|| {
            // Nothing else uses this address, so nothing else can take the port in between.
            let tcp = TcpListener::bind("127.0.87.1:0").unwrap();
            let udp = UdpSocket::bind("127.0.87.1:0").unwrap();
            let (tcp_addr, udp_addr) = (tcp.local_addr().unwrap(), udp.local_addr().unwrap());
            tcp.close().and(udp.close()).unwrap();
            TcpListener::bind(tcp_addr).unwrap();
            UdpSocket::bind(udp_addr).unwrap();
            #[cfg(unix)]
            {
                let (stream_addr, datagram_addr) = (abstract_addr(), abstract_addr());
                let stream = UnixListener::bind_addr(&stream_addr).unwrap();
                let datagram = UnixDatagram::bind_addr(&datagram_addr).unwrap();
                stream.close().and(datagram.close()).unwrap();
                UnixListener::bind_addr(&stream_addr).unwrap();
                UnixDatagram::bind_addr(&datagram_addr).unwrap();
            }
        })
    });
}

#[test]
fn incoming_reports_a_close_once_and_ends() {
    fn check<S: std::fmt::Debug>(incoming: impl Iterator<Item = io::Result<S>>) {
        let errors: Vec<_> = incoming.take(9).map(|it| it.unwrap_err().kind()).collect();
        assert_eq!(errors, [ErrorKind::NotConnected]);
    }
    everywhere(|| {
        let (tcp, _) = TcpListener::open();
        check(tcp.close().map(|()| tcp.incoming()).unwrap());
        #[cfg(unix)]
        {
            let (unix, _) = UnixListener::open();
            check(unix.close().map(|()| unix.incoming()).unwrap());
        }
    });
}

#[test]
fn a_closed_socket_counts_as_ready_whether_it_was_lent_before_or_after() {
    fn check<S: Socket>() {
        for is_lent_first in [false, true] {
            let socket = Arc::new(S::open());
            let clone = socket.clone();
            let ready = move || withy::io::wait(withy::io::Wait::Recv(clone.0.as_fd()));
            let early = is_lent_first.then(|| waiting(ready.clone()));
            socket.0.close().unwrap();
            ready().unwrap();
            early.into_iter().for_each(|waiter| waiter.join().unwrap().unwrap());
        }
    }
    on_each_runtime(|| for_each!(socket, check));
}

/// On Windows the new sockets get the closed one's number.
#[test]
fn a_closed_socket_that_is_not_dropped_yet_leaves_newer_ones_alone() {
    fn check<S: Socket>() {
        let (old, _poke) = S::open();
        let old = Arc::new(old);
        let stale = taking(&old);
        old.close().unwrap();
        let newer = [(); 3].map(|()| S::open()).map(|(socket, poke)| (Arc::new(socket), poke));
        let waiters = newer.each_ref().map(|(socket, _)| taking(socket));
        assert_closed(stale.join().unwrap());
        assert_closed(old.take());
        drop(old);
        newer.iter().for_each(|(_, poke)| poke());
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap().unwrap());
    }
    alone(|| on_each_runtime(|| for_each!(socket, check)));
}

#[test]
fn a_socket_outlives_the_runtimes_that_waited_on_it() {
    fn check<S: Socket>() {
        let (socket, poke) = S::open();
        let socket = Arc::new(socket);
        for _ in 0..2 {
            withy::run(|| {
                let waiter = taking(&socket);
                poke();
                waiter.join().unwrap().unwrap();
            });
        }
        poke();
        socket.take().unwrap();
        socket.close().unwrap();
    }
    withy_harness::within_limit(|| for_each!(socket, check));
}

#[test]
fn no_way_of_ending_leaks_a_descriptor() {
    fn check<S: Socket>() {
        let (socket, poke) = S::open();
        register(&socket);
        let clone = S::from_std(socket.duplicate().unwrap().into_std().unwrap()).unwrap();
        poke();
        wait_for(&socket, PollFlags::IN);
        clone.take().unwrap();
        socket.close().unwrap();
        assert!(socket.into_std().is_err());
    }
    fn use_and_fail() {
        for_each!(socket, check);
        let (_reserved, closed) = closed_tcp_port();
        assert!(TcpStream::connect(closed).is_err());
        let (_tcp, tcp_addr) = full_tcp_backlog();
        assert!(TcpListener::bind(tcp_addr).is_err());
        assert_timed_out(withy::with_timeout(SHORT, || TcpStream::connect(tcp_addr)));
        #[cfg(unix)]
        {
            let (_unix, unix_addr) = full_unix_backlog();
            assert_timed_out(withy::with_timeout(SHORT, || UnixStream::connect_addr(&unix_addr)));
        }
    }
    alone(|| {
        let before = open_descriptors();
        everywhere(use_and_fail);
        assert_eq!(open_descriptors(), before);
    });
}

#[test]
#[allow(unsafe_code)]
#[cfg(unix)] // Windows has no signals.
fn writing_to_a_broken_stream_raises_no_signal() {
    fn check<S: Stream>() {
        let (mut socket, _peer) = S::pair().unwrap();
        socket.shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(socket.write(b"x").unwrap_err().kind(), ErrorKind::BrokenPipe);
        let vectored = socket.write_vectored(&[io::IoSlice::new(b"x")]);
        assert_eq!(vectored.unwrap_err().kind(), ErrorKind::BrokenPipe);
    }
    alone(|| {
        // SAFETY: the default action runs no code in this process.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        everywhere(|| for_each!(stream, check));
    });
}
