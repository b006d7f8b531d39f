//! When virtual time jumps, and when it stands still.

use std::io::{Read, Write};

use withy::net::{TcpListener, TcpStream};
use withy::time::now;
use withy::{sleep, spawn, unblock, with_timeout, yield_now};
use withy_harness::portable::OWN_TIMEOUT;
use withy_harness::probes::*;
#[cfg(unix)]
use withy_harness::system::set_option;
use withy_harness::system::{allow_many_descriptors, block_until_asleep, this_thread};
use withy_harness::{alone, in_virtual_time};
#[cfg(unix)]
use withy_harness::{skip_if, system::is_emulated};

#[test]
fn an_hour_of_sleeps_and_timeouts_ends_exactly_on_time() {
    in_virtual_time(|| {
        let began = now();
        let ticker = spawn(|| (0..360).try_for_each(|_| sleep(10 * SECOND)));
        let timeouts = (0..).take_while(|_| with_timeout(7 * SECOND, || ticker.wait()).is_err());
        assert_eq!((timeouts.count(), now() - began), (3600 / 7, HOUR));
    });
}

#[test]
fn time_stands_still_while_a_task_is_ready_or_a_job_runs() {
    in_virtual_time(|| {
        let (began, sleeper) = (now(), spawn(|| sleep(MS)));
        (0..300).for_each(|_| yield_now());
        let worker = [this_thread()];
        unblock(|| block_until_asleep(&worker));
        assert_eq!((now(), sleeper.is_finished()), (began, false));

        let done = Flag::default();
        let doing = done.clone();
        withy::spawn_blocking(move || (block_until_asleep(&worker), doing.raise()));
        sleeper.join().unwrap().unwrap();
        assert_eq!((now() - began, done.is_raised()), (MS, true));
    });
}

#[test]
fn a_ready_descriptor_comes_before_a_jump_and_an_idle_one_does_not_hold_it() {
    in_virtual_time(|| {
        let (began, (near, far)) = (now(), socket_pair());
        near.set_read_timeout(Some(HOUR)).unwrap();
        spawn(move || (sleep(SECOND), (&far).write_all(b"!"), until_cancelled()));
        assert_eq!(((&near).read(&mut [0]).unwrap(), now() - began), (1, SECOND));
        assert_eq!((&near).read(&mut [0]).unwrap_err().kind(), OWN_TIMEOUT);
        assert_eq!(now() - began, SECOND + HOUR);
    });
}

#[test]
fn time_does_not_jump_to_a_timeout_that_nobody_waits_for_any_more() {
    in_virtual_time(|| {
        let (began, token) = (now(), withy::CancelToken::new());
        with_timeout(HOUR, || spawn(|| ()).join()).unwrap();
        woken_by_thread(|| token.cancel(), || token.cancelled()).unwrap();
        assert_eq!(now(), began);
    });
}

fn connection() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0)
}

/// Asks `rounds` times, and has a task `answer` with `len` bytes. That must take no virtual time.
fn assert_answers_take_no_time(rounds: usize, len: usize, answer: fn(&TcpStream)) {
    in_virtual_time(move || {
        let (began, (mut client, mut server)) = (now(), connection());
        spawn(move || {
            while server.read(&mut [0]).is_ok_and(|len| len == 1) {
                answer(&server);
            }
        });
        for _ in 0..rounds {
            client.write_all(b"?").unwrap();
            with_timeout(HOUR, || client.read_exact(&mut vec![0; len])).unwrap();
            assert_eq!(now(), began);
        }
    });
}

#[test]
#[cfg(unix)] // Only Linux tells of bytes in flight.
fn time_stands_still_while_a_second_write_waits_for_a_delayed_acknowledgement() {
    skip_if!(is_emulated(), "an emulator cuts `TCP_INFO` short");
    assert_answers_take_no_time(6, 2, |mut server| {
        (0..2).for_each(|_| server.write_all(b"!").unwrap());
    });
}

#[test]
#[cfg(unix)] // Only Linux tells of bytes in flight.
fn time_stands_still_while_a_corked_socket_holds_bytes_back() {
    skip_if!(is_emulated(), "an emulator cuts `TCP_INFO` short");
    assert_answers_take_no_time(2, 1, |mut server| {
        set_option(server, libc::IPPROTO_TCP, libc::TCP_CORK, 1);
        server.write_all(b"!").unwrap();
    });
}

#[test]
#[cfg(unix)] // Only Linux tells of bytes in flight.
fn time_stands_still_while_more_bytes_pass_than_a_connection_holds() {
    skip_if!(is_emulated(), "an emulator cuts `TCP_INFO` short");
    assert_answers_take_no_time(2, 1 << 20, |mut server| {
        set_option(server, libc::SOL_SOCKET, libc::SO_SNDBUF, 100_000);
        server.write_all(&vec![0; 1 << 20]).unwrap();
    });
}

#[test]
fn time_jumps_past_bytes_that_nobody_reads_and_a_write_that_is_blocked_for_good() {
    fn check(mut socket: impl Write) {
        let began = now();
        socket.write_all(b"unread").unwrap();
        sleep(HOUR).unwrap();
        let endless = || std::io::copy(&mut std::io::repeat(0), &mut socket);
        assert_timed_out(with_timeout(HOUR, endless));
        assert_eq!(now() - began, 2 * HOUR);
    }
    in_virtual_time(|| {
        let ((tcp, _tcp_peer), (unix, _unix_peer)) = (connection(), socket_pair());
        check(tcp);
        check(unix);
    });
}

#[test]
fn time_stands_still_for_a_ready_descriptor_behind_more_than_one_poll_reports() {
    fn check(awaited: usize) {
        let pairs: Vec<_> = (0..1100).map(|_| socket_pair()).collect();
        // A poller goes on watching a socket whose wait has timed out.
        withy::scope(|scope| {
            for (near, _) in &pairs {
                scope.spawn(move || {
                    assert_timed_out(with_timeout(SECOND, || (&*near).read(&mut [0])))
                });
            }
        });
        let began = now();
        withy::scope(|scope| {
            for (near, _) in &pairs[pairs.len() - awaited..] {
                scope.spawn(move || with_timeout(HOUR, || (&*near).read_exact(&mut [0])).unwrap());
            }
            yield_now();
            pairs.iter().for_each(|(_, far)| far.get_ref().write_all(b"!").unwrap());
        });
        assert_eq!(now(), began, "with {awaited} awaited");
    }
    alone(|| {
        allow_many_descriptors();
        in_virtual_time(|| check(1100));
        in_virtual_time(|| check(1));
    });
}
