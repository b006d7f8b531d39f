//! `Select`: exactly one arm takes effect.

use std::rc::Rc;

use withy::channel::{self, RecvError, Select, SendError, TryRecvError, TrySendError};
use withy::sync::Mutex;
use withy::time::now;
use withy::{with_timeout, yield_now};
use withy_harness::{everywhere, in_virtual_time, on_each_runtime, on_workers, within_limit};

use crate::{SECOND, cancelled, from_all_sides, start};

#[test]
fn of_arms_that_are_ready_one_takes_effect_and_none_starves() {
    everywhere(|| {
        let (numbers, number) = channel::unbounded();
        let (words, word) = channel::unbounded();
        (0..100).for_each(|n| numbers.send(n).unwrap());
        let mut received = 0;
        for _ in 0..100 {
            let mut slot = Some("word");
            let got = Select::new().recv(&number, Result::ok).send(&words, &mut slot, |_| None);
            let got = got.wait().unwrap();
            assert_eq!(
                (got, word.try_recv().ok()),
                slot.map_or((None, Some("word")), |_| (Some(received), None))
            );
            received += i32::from(got.is_some());
        }
        assert!((20..80).contains(&received), "{received}");
    });
}

#[test]
fn once_an_arm_has_won_the_others_take_nothing_and_the_next_waiter_is_served() {
    on_each_runtime(|| {
        let [(to_a, a), (to_b, b), (to_c, c)] = [0; 3].map(channel::bounded);
        let also_b = b.clone();
        let selector = start(move || {
            let mut slot = Some(3);
            let select = Select::new().recv(&a, Result::ok).recv(&b, Result::ok);
            (select.send(&to_c, &mut slot, |_| None).wait(), slot)
        });
        let next = start(move || also_b.recv());
        to_a.try_send(1).unwrap();
        to_b.try_send(2).unwrap();
        assert_eq!(c.try_recv(), Err(TryRecvError::Empty));
        assert_eq!(selector.join().unwrap(), (Ok(Some(1)), Some(3)));
        assert_eq!(next.join().unwrap(), Ok(2));
    });
}

#[test]
fn an_arm_on_a_channel_that_closes_wins_with_the_error() {
    on_each_runtime(|| {
        let (sender, receiver) = channel::bounded::<u8>(0);
        withy::spawn(move || drop(sender));
        let received = Select::new().recv(&receiver, |message| message).wait();
        assert_eq!(received, Ok(Err(RecvError::Closed)));

        let (sender, receiver) = channel::bounded(0);
        withy::spawn(move || drop(receiver));
        let mut slot = Some(1);
        let sent = Select::new().send(&sender, &mut slot, |result| result).wait();
        assert_eq!((sent, slot), (Ok(Err(SendError::Closed(1))), None));
    });
}

#[test]
fn a_select_never_meets_itself_and_leaves_nothing_behind() {
    everywhere(|| {
        let (sender, receiver) = channel::bounded(0);
        let mut slot = Some(1);
        let select = Select::new().recv(&receiver, |_| "recv").send(&sender, &mut slot, |_| "send");
        assert_eq!(select.deadline(now(), || "neither").wait(), Ok("neither"));
        assert_eq!(slot, Some(1));
        assert_eq!(sender.try_send(2), Err(TrySendError::Full(2)));
        assert_eq!(receiver.try_recv(), Err(TryRecvError::Empty));
    });
}

#[test]
fn a_send_arm_with_an_empty_slot_is_left_out() {
    everywhere(|| {
        let (sender, _receiver) = channel::unbounded::<u8>();
        let won =
            Select::new().send(&sender, &mut None, |_| "send").deadline(now(), || "none").wait();
        assert_eq!(won, Ok("none"));
    });
}

#[test]
fn the_earliest_deadline_wins_unless_a_channel_is_ready() {
    in_virtual_time(|| {
        let began = now();
        let (sender, receiver) = channel::unbounded();
        let select = || {
            let select = Select::new().recv(&receiver, Result::unwrap);
            [3, 1, 2]
                .into_iter()
                .fold(select, |select, n| select.deadline(began + SECOND * n, move || n))
        };
        assert_eq!((select().wait(), now() - began), (Ok(1), SECOND));
        sender.send(9).unwrap();
        assert_eq!(select().wait(), Ok(9));
    });
}

#[test]
fn the_callers_timeout_or_cancel_is_an_error_and_not_the_deadline_arm() {
    in_virtual_time(|| {
        let (sender, _receiver) = channel::bounded(0);
        let mut slot = Some(1);
        let select =
            Select::new().send(&sender, &mut slot, drop).deadline(now() + 2 * SECOND, || ());
        assert!(with_timeout(SECOND, || select.wait()).unwrap_err().is_timeout());
        assert_eq!(slot, Some(1));
        assert!(
            !cancelled(|| Select::new().deadline(now(), || ()).wait()).unwrap_err().is_timeout()
        );
        assert!(with_timeout(SECOND, || Select::<()>::new().wait()).unwrap_err().is_timeout());
    });
}

#[test]
fn the_winners_closure_may_wait_while_the_other_arms_are_gone() {
    on_workers(1, || {
        let [(to_a, a), (to_b, b)] = [0; 2].map(channel::bounded);
        start(move || {
            yield_now();
            to_a.send(1).and_then(|()| to_b.send(2))
        });
        let both = Select::new().recv(&a, |first| (first, b.recv())).recv(&b, |_| unreachable!());
        assert_eq!(both.wait(), Ok((Ok(1), Ok(2))));
    });
}

#[test]
fn selects_on_every_side_of_two_rendezvous_channels_pair_off_exactly() {
    within_limit(|| {
        let channels = [0; 2].map(channel::bounded);
        let (stop, stopped) = channel::bounded::<()>(0);
        let stop = Mutex::new(Some(stop));
        let (sent, received) = (Mutex::new(Vec::new()), Mutex::new(Vec::new()));
        from_all_sides(|me| {
            for n in 0..40 {
                let [(to_a, a), (to_b, b)] = &channels;
                let note = |log: &Mutex<Vec<_>>, message| log.lock().unwrap().push(message);
                Select::new()
                    .send(to_a, &mut Some((me, n)), |_| note(&sent, (me, n)))
                    .send(to_b, &mut Some((me, n)), |_| note(&sent, (me, n)))
                    .recv(a, |message| note(&received, message.unwrap()))
                    .recv(b, |message| note(&received, message.unwrap()))
                    .recv(&stopped, drop)
                    .wait()
                    .unwrap();
            }
            stop.lock().unwrap().take();
        });
        let [mut sent, mut received] = [sent, received].map(|log| log.into_inner().unwrap());
        sent.sort_unstable();
        received.sort_unstable();
        assert!(sent.len() >= 40);
        assert_eq!(sent, received);
    });
}

#[test]
fn many_arms_on_one_channel_wait_as_one_so_that_none_has_to_skip_the_others() {
    on_workers(1, || {
        let (sender, receiver) = channel::bounded(0);
        let ends = (sender.clone(), receiver.clone());
        let selector = start(move || {
            let mut slots: Vec<_> = (0..1000).map(Some).collect();
            let select = slots.iter_mut().fold(Select::new(), |select, slot| {
                select.send(&ends.0, slot, Result::unwrap).recv(&ends.1, |_| unreachable!())
            });
            select.wait().unwrap();
            slots
        });
        assert_eq!(
            format!("{sender:?} {receiver:?}"),
            "Sender { waiting: 1, .. } Receiver { waiting: 1, .. }"
        );
        let sent = receiver.recv().unwrap();
        let left = selector.join().unwrap().into_iter().flatten();
        assert!(left.eq((0..1000).filter(|n| *n != sent)));
    });
}

#[test]
fn each_arm_is_dropped_once_whatever_its_size_and_alignment() {
    #[repr(align(64))]
    struct Aligned(Rc<()>);

    let (alive, (sender, receiver)) = (Rc::new(()), channel::unbounded());
    for round in 0..20 {
        let (small, large, aligned) =
            (alive.clone(), [(); 9].map(|()| alive.clone()), Aligned(alive.clone()));
        let select = Select::new()
            .recv(&receiver, move |got| (got, Rc::strong_count(&small)))
            .recv(&receiver, move |got| (got, large.len()))
            .recv(&receiver, move |got| {
                (got, (&raw const aligned).addr() % 64 + Rc::strong_count(&aligned.0))
            });
        if round % 2 == 0 {
            sender.send(round.to_string()).unwrap();
            assert!(matches!(select.wait(), Ok((Ok(got), 9 | 12)) if got == round.to_string()));
        } else {
            drop(select);
        }
        assert_eq!(Rc::strong_count(&alive), 1);
    }
}
