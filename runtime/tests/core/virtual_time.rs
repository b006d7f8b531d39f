//! When virtual time jumps, and when it stands still.

use std::io::{ErrorKind, Read, Write};

use withy::time::now;
use withy::{sleep, spawn, unblock, with_timeout, yield_now};
use withy_harness::in_virtual_time;
use withy_harness::probes::*;
use withy_harness::system::{block_until_asleep, this_thread};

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
        assert_eq!((&near).read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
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
