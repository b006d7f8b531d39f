//! withy's files, one-time initialisers, richer waits and reports, on virtual threads.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;

use withy::channel::{Select, broadcast, watch};
use withy::fs::{self, File};
use withy::net::{TcpListener, TcpStream};
use withy::sync::{Barrier, LazyLock, Mutex};
use withy::{CancelToken, scope, spawn, unblock_cancellable, with_timeout};
use withy_harness::probes::{SHORT, assert_says, assert_timed_out, logs_with, until_cancelled};
use withy_harness::probes::{start_waiting, why, woken};
use withy_harness::{alone, capture_logs, wait_until};

use crate::stage::*;

fn on_one_worker_and_three(f: fn()) {
    [1, 3].into_iter().for_each(|workers| adopting(workers, f));
}

#[test]
fn files_locks_and_pipes_wait_and_time_out() {
    on_one_worker_and_three(|| {
        let path = format!("{}/twins-{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
        fs::write(&path, "text").unwrap();
        assert!((0..300).all(|_| fs::read_to_string(&path).unwrap() == "text"));
        let [holder, other] = [(); 2].map(|()| File::open(&path).unwrap());
        fs::remove_file(&path).unwrap();
        holder.lock().unwrap();
        assert_timed_out(with_timeout(SHORT, || other.lock()));

        let (reader, writer) = std::io::pipe().unwrap();
        let [mut reader, mut writer] = [OwnedFd::from(reader), writer.into()].map(File::from);
        assert_timed_out(with_timeout(SHORT, || reader.read(&mut [0])));
        spawn(move || writer.write_all(&vec![7; 1 << 20]));
        assert_eq!(reader.read_to_end(&mut Vec::new()).unwrap(), 1 << 20);
    });
}

#[test]
fn adopted_threads_meet_at_a_barrier_and_share_one_lazy_value() {
    on_one_worker_and_three(|| {
        let (barrier, first) = (Barrier::new(20), LazyLock::new(|| withy::unblock(|| 7)));
        std::thread::scope(|threads| {
            let all = [(); 20].map(|()| threads.spawn(|| (barrier.wait().is_leader(), *first)));
            let all = all.map(|thread| thread.join().unwrap());
            assert_eq!(all.iter().filter(|it| it.0).count(), 1);
            assert!(all.iter().all(|it| it.1 == 7));
        });
    });
}

#[test]
fn a_select_hears_a_socket_a_broadcast_a_watch_and_a_token() {
    on_one_worker_and_three(|| {
        for expected in 0..4 {
            let ((reader, mut writer), token) = (std::io::pipe().unwrap(), CancelToken::new());
            let ((news, mut latest), (setting, mut level)) =
                (broadcast::channel(1), watch::channel(0));
            let stop = token.clone();
            let selector = start_waiting(move || {
                let select = Select::new().readable(&reader, |_| 0).cancelled(&stop, || 1);
                let select = select.recv_broadcast(&mut latest, Result::unwrap);
                woken(|| select.changed(&mut level, Result::unwrap).wait())
            });
            match expected {
                0 => writer.write_all(b"!").unwrap(),
                1 => token.cancel(),
                2 => news.send(2).unwrap(),
                _ => setting.send(3),
            }
            assert_eq!(selector(), Ok(expected));
        }
    });
}

#[test]
fn a_pool_job_hears_of_its_callers_timeout_and_a_shared_listener_still_times_out() {
    on_one_worker_and_three(|| {
        assert_eq!(with_timeout(SHORT, || unblock_cancellable(until_cancelled)), why::DEADLINE);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let _successor = listener.try_clone().unwrap().into_std().unwrap();
        assert_timed_out(with_timeout(SHORT, || listener.accept()));
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        assert_eq!(listener.accept().unwrap().1, client.local_addr().unwrap());
    });
}

#[test]
fn a_cycle_of_locks_is_reported_under_the_tasks_own_names_and_a_cancel_ends_it() {
    alone(|| {
        capture_logs(log::LevelFilter::Warn);
        adopting(2, || {
            let (locks, both_hold) = (<[Mutex<()>; 2]>::default(), Barrier::new(2));
            let member = |index: usize| {
                withy::task::rename(format!("member {index}"));
                let _own = locks[index].lock();
                both_hold.wait();
                drop(locks[1 - index].lock_cancellable());
            };
            scope(|scope| {
                (0..2).for_each(|index| drop(scope.spawn(move || member(index))));
                wait_until("it is reported", || !logs_with("deadlock among").is_empty());
                scope.cancel();
            });
        });
        for holds in ["\"member 0\" holds", "\"member 1\" holds"] {
            assert_says(&logs_with("deadlock among")[0], &[holds]);
        }
    });
}
