//! Models of handing over a message, of closing, and of `Select`.

use super::{check, spawn, spawn_cancellable};
use crate::CancelToken;
use crate::channel::{Receiver, Select, Sender, bounded, broadcast};

#[test]
fn messages_arrive_in_order_and_then_the_close_does() {
    for capacity in [0, 1] {
        check(4, move || {
            let (sender, receiver) = bounded(capacity);
            spawn(move || (1..=2).for_each(|n| sender.send(n).unwrap()));
            assert!(receiver.iter().eq(1..=2));
        });
    }
}

#[test]
fn a_send_that_races_with_the_last_receiver_leaving_gets_its_message_back() {
    check(4, || {
        let (sender, receiver) = bounded(0);
        spawn(move || drop(receiver));
        assert_eq!(sender.send(1).unwrap_err().into_inner(), 1);
    });
}

#[test]
fn a_message_that_races_with_its_receivers_cancel_is_taken_or_left() {
    let plain: fn(&Receiver<u8>) -> Option<u8> = |receiver| receiver.recv().ok();
    let select = |receiver: &Receiver<u8>| Select::new().recv(receiver, Result::unwrap).wait().ok();
    for recv in [plain, select] {
        check(4, move || {
            let (sender, receiver) = bounded(1);
            let also = receiver.clone();
            let (token, waiter) = spawn_cancellable(move || recv(&also));
            token.cancel();
            sender.send(1).unwrap();
            assert_eq!(waiter.join().unwrap().xor(receiver.try_recv().ok()), Some(1));
        });
    }
}

#[test]
fn a_message_that_races_with_its_senders_cancel_is_sent_or_kept() {
    check(4, || {
        let (sender, receiver) = bounded(0);
        let (token, waiter) = spawn_cancellable(move || sender.send(1).err());
        token.cancel();
        let received = receiver.recv().ok();
        assert_eq!(waiter.join().unwrap().map(|error| error.into_inner()).xor(received), Some(1));
    });
}

#[test]
fn of_two_senders_that_race_for_a_select_one_wins() {
    check(3, || {
        let [(to_a, a), (to_b, b)] = [1; 2].map(bounded);
        let senders =
            [(to_a.clone(), 1), (to_b.clone(), 2)].map(|(end, n)| spawn(move || end.send(n)));
        let won = Select::new().recv(&a, Result::unwrap).recv(&b, Result::unwrap).wait().unwrap();
        senders.into_iter().for_each(|sender| sender.join().unwrap().unwrap());
        assert_eq!(a.try_recv().ok().xor(b.try_recv().ok()), Some(3 - won));
    });
}

#[test]
fn two_selects_agree_on_one_rendezvous() {
    /// Sends `message` or receives one, and returns whichever passed.
    fn trade(message: u8, sender: &Sender<u8>, receiver: &Receiver<u8>) -> u8 {
        let mut slot = Some(message);
        let select = Select::new().send(sender, &mut slot, |_| message);
        select.recv(receiver, Result::unwrap).wait().unwrap()
    }
    for one_channel in [false, true] {
        check(4, move || {
            let (to_a, a) = bounded(0);
            let (to_b, b) = if one_channel { (to_a.clone(), a.clone()) } else { bounded(0) };
            let other = spawn(move || (trade(1, &to_a, &b), to_a, b));
            assert_eq!(trade(2, &to_b, &a), other.join().unwrap().0);
        });
    }
}

#[test]
fn a_broadcast_that_races_with_a_message_for_a_select_is_not_lost() {
    check(3, || {
        let ((news, mut latest), (sender, receiver)) = (broadcast::channel(1), bounded(1));
        let senders = (news.clone(), sender.clone());
        let broadcaster = spawn(move || senders.0.send(1).unwrap());
        let other = spawn(move || senders.1.send(2).unwrap());
        let select = Select::new().recv_broadcast(&mut latest, Result::unwrap);
        let won = select.recv(&receiver, Result::unwrap).wait().unwrap();
        [broadcaster, other].into_iter().for_each(|sender| sender.join().unwrap());
        assert_eq!(latest.try_recv().ok().xor(receiver.try_recv().ok()), Some(3 - won));
    });
}

#[test]
fn a_message_that_races_with_a_token_for_a_select_is_not_lost() {
    check(3, || {
        let (token, (sender, receiver)) = (CancelToken::new(), bounded(1));
        let (stop, post) = (token.clone(), sender.clone());
        let others = [spawn(move || stop.cancel()), spawn(move || post.send(1).unwrap())];
        let select = Select::new().cancelled(&token, || None).recv(&receiver, Result::ok);
        let won = select.wait().unwrap();
        others.into_iter().for_each(|other| other.join().unwrap());
        assert_eq!(won.xor(receiver.try_recv().ok()), Some(1));
    });
}
