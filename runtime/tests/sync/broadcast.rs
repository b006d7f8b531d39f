//! Broadcast and watch channels.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use withy::channel::broadcast::{self, RecvError, TryRecvError};
use withy::channel::{self, Select, SendError, watch};
use withy::sync::Mutex;
use withy::time::now;
use withy::{sleep, with_timeout};
use withy_harness::probes::{on_drop, switches_in};
use withy_harness::{everywhere, in_virtual_time, on_workers, seeds, within_limit};

use crate::{SECOND, cancelled, from_all_sides, start};

#[test]
fn each_receiver_behaves_as_a_bounded_queue_of_its_own_that_drops_its_oldest() {
    for seed in seeds(100) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let capacity = rng.usize(1..5);
        let (sender, receiver) = broadcast::channel(capacity);
        let mut all = vec![(receiver, VecDeque::new(), 0)];
        for n in 0..200 {
            let index = rng.usize(..all.len());
            match rng.u8(..10) {
                0 => all.push((sender.subscribe(), VecDeque::new(), 0)),
                1 => all.push(all[index].clone()),
                2 if all.len() > 1 => drop(all.swap_remove(index)),
                3 | 4 => {
                    sender.send(n).unwrap();
                    for (_, queue, missed) in &mut all {
                        queue.push_back(n);
                        *missed += queue.drain(..queue.len().saturating_sub(capacity)).count();
                    }
                }
                _ => {
                    let (receiver, queue, missed) = &mut all[index];
                    assert_eq!(receiver.len(), queue.len() + *missed);
                    let expected = match std::mem::take(missed) {
                        0 => queue.pop_front().ok_or(TryRecvError::Empty),
                        missed => Err(TryRecvError::Lagged(missed as u64)),
                    };
                    assert_eq!(receiver.try_recv(), expected);
                }
            }
            assert_eq!(sender.receiver_count(), all.len());
        }
    }
}

#[test]
fn a_message_is_dropped_once_it_is_overwritten_or_nobody_needs_it() {
    let message = Arc::new(());
    let kept = || Arc::strong_count(&message) - 1;
    let (sender, mut fast) = broadcast::channel(3);
    let slow = fast.clone();
    (0..10).for_each(|_| sender.send(message.clone()).unwrap());
    assert_eq!(kept(), 3);
    drop(slow);
    assert_eq!((fast.try_recv(), kept()), (Err(TryRecvError::Lagged(7)), 3));
    drop(fast.try_recv());
    assert_eq!(kept(), 2);
    drop(fast);
    assert_eq!(kept(), 0);
    assert!(matches!(sender.send(message.clone()), Err(SendError::Closed(_))));
}

#[test]
fn a_messages_destructor_may_use_its_channel() {
    within_limit(|| {
        let (sender, _receiver) = broadcast::channel::<Box<dyn Send + Sync>>(1);
        let (again, (counts, count)) = (sender.clone(), channel::unbounded());
        sender
            .send(Box::new(on_drop(move || counts.send(again.receiver_count()).unwrap())))
            .unwrap();
        sender.send(Box::new(())).unwrap();
        assert_eq!(count.try_recv(), Ok(1));
    });
}

#[test]
fn waiting_receivers_get_each_message_and_then_the_close() {
    on_workers(1, || {
        let (sender, receiver) = broadcast::channel(2);
        let receivers =
            [receiver.clone(), receiver].map(|mut it| start(move || [it.recv(), it.recv()]));
        sender.clone().send(1).unwrap();
        withy::yield_now();
        drop(sender);
        for receiver in receivers {
            assert_eq!(receiver.join().unwrap(), [Ok(1), Err(RecvError::Closed)]);
        }
    });
}

#[test]
fn a_cancelled_receive_loses_nothing() {
    everywhere(|| {
        let (sender, mut receiver) = broadcast::channel(1);
        assert!(matches!(cancelled(|| receiver.recv()), Err(RecvError::Cancelled(_))));
        sender.send(1).unwrap();
        assert_eq!(cancelled(|| receiver.recv()), Ok(1));
    });
}

#[test]
fn grace_spares_a_slow_receiver_and_is_given_to_a_stopped_one_once() {
    in_virtual_time(|| {
        let (sender, mut stopped) = broadcast::channel(2);
        let (mut slow, began) = (sender.subscribe(), now());
        let reader = start(move || [(); 8].map(|()| (slow.recv(), sleep(SECOND).unwrap()).0));
        (0..8).for_each(|n| sender.send_with_grace(n, 10 * SECOND).unwrap());
        assert_eq!(now() - began, 13 * SECOND);
        assert_eq!(reader.join().unwrap(), [0, 1, 2, 3, 4, 5, 6, 7].map(Ok));
        assert_eq!([stopped.recv(), stopped.recv()], [Err(RecvError::Lagged(6)), Ok(6)]);
    });
}

#[test]
fn a_sender_that_is_cancelled_in_its_grace_sends_nothing() {
    in_virtual_time(|| {
        let (sender, mut receiver) = broadcast::channel(1);
        sender.send(1).unwrap();
        let sent = with_timeout(SECOND, || sender.send_with_grace(2, Duration::MAX));
        assert!(matches!(sent, Err(SendError::Cancelled(2, why)) if why.is_timeout()));
        assert_eq!([receiver.try_recv(), receiver.try_recv()], [Ok(1), Err(TryRecvError::Empty)]);
    });
}

#[test]
fn with_enough_grace_receivers_on_all_sides_get_everything_in_one_order() {
    within_limit(|| {
        let (sender, receiver) = broadcast::channel(2);
        let receivers = Mutex::new(vec![receiver; 3]);
        let orders = Mutex::new(Vec::new());
        from_all_sides(|me| {
            if me % 2 == 0 {
                return (0..100)
                    .for_each(|n| sender.send_with_grace((me, n), Duration::MAX).unwrap());
            }
            let mut receiver = receivers.lock().unwrap().pop().unwrap();
            let order: Vec<_> = (0..300).map(|_| receiver.recv().unwrap()).collect();
            orders.lock().unwrap().push(order);
        });
        let orders = orders.into_inner().unwrap();
        assert!(orders.len() == 3 && orders.iter().all(|order| *order == orders[0]));
    });
}

#[test]
fn a_watch_gives_the_latest_value_once_and_keeps_it_after_the_close() {
    everywhere(|| {
        let (sender, mut receiver) = watch::channel(0);
        assert!(matches!(cancelled(|| receiver.changed()), Err(channel::RecvError::Cancelled(_))));
        cancelled(|| (1..=500).for_each(|n| sender.send(n)));
        assert_eq!((receiver.get(), receiver.has_changed()), (500, true));
        assert_eq!((receiver.changed(), receiver.has_changed()), (Ok(500), false));
        drop(receiver);

        sender.send(501);
        let mut late = sender.subscribe();
        assert_eq!((sender.get(), late.get(), late.has_changed()), (501, 501, false));
        let changer = withy_harness::probes::start(move || sender.send(502));
        assert_eq!([late.changed(), late.changed()], [Ok(502), Err(channel::RecvError::Closed)]);
        assert_eq!(late.get(), 502);
        changer();
    });
}

#[test]
fn a_select_reads_only_from_the_broadcast_or_watch_arm_that_wins() {
    on_workers(1, || {
        let ((news, mut latest), (setting, mut level)) = (broadcast::channel(1), watch::channel(0));
        let selector = start(move || {
            [(); 3].map(|()| {
                let select = Select::new().recv_broadcast(&mut latest, |news| format!("{news:?}"));
                select.changed(&mut level, |level| format!("level {level:?}")).wait().unwrap()
            })
        });
        setting.send(1);
        setting.send(2);
        (3..5).for_each(|n| news.send(n).unwrap());
        assert_eq!(selector.join().unwrap(), ["level Ok(2)", "Err(Lagged(1))", "Ok(4)"]);
    });
}

#[test]
fn each_place_that_a_receiver_frees_wakes_one_sender_and_its_leaving_wakes_all() {
    on_workers(1, || {
        let (sender, mut receiver) = broadcast::channel(1);
        let send =
            |sender: broadcast::Sender<_>, n| move || sender.send_with_grace(n, Duration::MAX);
        let senders = Vec::from_iter((0..200).map(|n| start(send(sender.clone(), n))));
        let switches = switches_in(|| (0..100).for_each(|n| assert_eq!(receiver.recv(), Ok(n))));
        assert!(switches < 400, "{switches} switches for 100 messages");
        drop(receiver);
        let sent = senders.into_iter().filter_map(|sender| sender.join().unwrap().ok());
        assert_eq!(sent.count(), 100);
    });
}

#[test]
fn a_sender_in_its_grace_is_not_starved_by_one_that_refills_the_channel_at_once() {
    for (rivals_grace, within) in [(Duration::MAX, SECOND), (Duration::ZERO, 11 * SECOND)] {
        in_virtual_time(move || {
            let ((sender, mut receiver), began) = (broadcast::channel(1), now());
            sender.send(0).unwrap();
            let patient = sender.clone();
            let patient = start(move || patient.send_with_grace(1, 10 * SECOND).map(|()| now()));
            for _ in 0..20 {
                let _ = with_timeout(SECOND, || {
                    (receiver.recv(), sender.send_with_grace(2, rivals_grace))
                });
                sleep(SECOND).unwrap();
            }
            assert!(patient.join().unwrap().unwrap() - began <= within);
        });
    }
}
