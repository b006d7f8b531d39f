//! Sending, receiving and closing.

use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::thread;

use withy::channel::{self, RecvError, SendError, Sender, TryRecvError, TrySendError};
use withy::sync::{Mutex, mpsc};
use withy::{Cancelled, spawn_local, yield_now};
use withy_harness::{everywhere, on_each_runtime, on_workers, wait_until, within_limit};

use crate::{cancelled, from_all_sides, start};

#[test]
fn a_channel_holds_its_capacity_and_gives_it_out_in_order_after_closing() {
    everywhere(|| {
        for capacity in [0, 1, 3000] {
            let (sender, receiver) = channel::bounded(capacity);
            assert_eq!(receiver.try_recv(), Err(TryRecvError::Empty));
            (0..capacity).for_each(|n| sender.send(n).unwrap());
            assert_eq!(sender.try_send(capacity), Err(TrySendError::Full(capacity)));
            drop(sender);
            assert!(receiver.iter().eq(0..capacity));
            assert_eq!(receiver.recv(), Err(RecvError::Closed));
            assert_eq!(receiver.try_recv(), Err(TryRecvError::Closed));
        }
    });
}

#[test]
fn waiting_receivers_are_served_in_order_and_nobody_barges() {
    on_each_runtime(|| {
        for capacity in [0, 2] {
            let (sender, receiver) = channel::bounded(capacity);
            let waiters = [(); 4].map(|()| receiver.clone()).map(|end| start(move || end.recv()));
            (0..4).for_each(|n| sender.try_send(n).unwrap());
            assert_eq!(receiver.try_recv(), Err(TryRecvError::Empty));
            assert_eq!(waiters.map(|waiter| waiter.join().unwrap().unwrap()), [0, 1, 2, 3]);
        }
    });
}

#[test]
fn waiting_senders_are_served_in_order_and_nobody_barges() {
    on_each_runtime(|| {
        for capacity in [0, 2] {
            let (sender, receiver) = channel::bounded(capacity);
            for n in 0..5 {
                let sender = sender.clone();
                start(move || sender.send(n).unwrap());
            }
            assert_eq!(receiver.try_recv(), Ok(0));
            assert_eq!(sender.try_send(9), Err(TrySendError::Full(9)));
            drop(sender);
            assert!(receiver.into_iter().eq(1..5));
        }
    });
}

#[test]
fn only_the_last_sender_closes_the_channel_and_it_wakes_every_receiver() {
    on_each_runtime(|| {
        let (sender, receiver) = channel::unbounded::<u8>();
        let waiters = [receiver.clone(), receiver].map(|end| start(move || end.recv()));
        drop(sender.clone());
        yield_now();
        assert!(!waiters[0].is_finished());
        drop(sender);
        assert_eq!(
            waiters.map(|waiter| waiter.join().unwrap()),
            [const { Err(RecvError::Closed) }; 2]
        );
    });
}

#[test]
fn the_last_receiver_drops_what_was_sent_and_waiting_senders_get_theirs_back() {
    on_each_runtime(|| {
        let (sender, receiver) = channel::bounded(1);
        let unread = Rc::new(0);
        sender.send(Rc::clone(&unread)).unwrap();
        let waiters =
            [1, 2].map(|n| (n, sender.clone())).map(|(n, end)| start(move || end.send(Rc::new(n))));
        drop(receiver.clone());
        assert_eq!(Rc::strong_count(&unread), 2);
        drop(receiver);
        assert_eq!(Rc::strong_count(&unread), 1);
        assert_eq!(waiters.map(|waiter| *waiter.join().unwrap().unwrap_err().into_inner()), [1, 2]);
        assert_eq!(sender.try_send(Rc::new(3)), Err(TrySendError::Closed(Rc::new(3))));
    });
}

#[test]
fn an_unread_messages_destructor_may_use_its_channel() {
    struct Reply(Option<Sender<Reply>>);
    impl Drop for Reply {
        fn drop(&mut self) {
            if let Some(sender) = &self.0 {
                assert!(matches!(sender.send(Reply(None)), Err(SendError::Closed(_))));
            }
        }
    }
    everywhere(|| {
        let (sender, receiver) = channel::unbounded();
        sender.send(Reply(Some(sender.clone()))).unwrap();
        drop(receiver);
    });
}

#[test]
fn a_sender_that_never_has_to_wait_lets_its_receiver_run() {
    on_workers(1, || {
        let (sender, receiver) = channel::unbounded();
        spawn_local(move || receiver.recv());
        assert!((0..100_000).any(|n| sender.send(n).is_err()));
        let (sender, receiver) = mpsc::channel();
        spawn_local(move || receiver.recv());
        assert!((0..100_000).any(|n| sender.send(n).is_err()));
    });
}

#[test]
fn a_plain_threads_send_wakes_a_worker_that_sleeps_in_the_poller() {
    // The runtime has no timer and no socket, so nothing but the send can end its sleep.
    on_each_runtime(|| {
        let (sender, receiver) = channel::bounded(0);
        let thread = thread::spawn(move || {
            (0..20).for_each(|n| wait_until("the task receives", || sender.try_send(n).is_ok()));
        });
        assert!(receiver.iter().eq(0..20));
        thread.join().unwrap();
    });
}

#[test]
fn each_message_arrives_once_between_tasks_workers_runtimes_and_threads() {
    within_limit(|| {
        for capacity in [0, 1, usize::MAX] {
            let (sender, receiver) = channel::bounded(capacity);
            let received = Mutex::new(Vec::new());
            from_all_sides(|me| {
                if me % 2 == 0 {
                    (0..40).for_each(|n| sender.send(me / 2 * 40 + n).unwrap());
                } else {
                    let share: Vec<_> = receiver.iter().take(40).collect();
                    received.lock().unwrap().extend(share);
                }
            });
            let mut received = received.into_inner().unwrap();
            received.sort_unstable();
            assert!(received.into_iter().eq(0..120));
        }
    });
}

#[test]
fn errors_become_io_errors_that_keep_their_cause() {
    everywhere(|| {
        let (sender, receiver) = channel::bounded(0);
        let cause = cancelled(withy::checkpoint).unwrap_err();
        let send = cancelled(|| sender.send(1)).unwrap_err();
        assert_eq!(send.to_string(), format!("cannot send on the channel: {cause}"));
        assert_eq!(Cancelled::from_io(&send.into()).as_ref(), Some(&cause));
        let recv = cancelled(|| receiver.recv()).unwrap_err();
        assert_eq!(Cancelled::from_io(&recv.into()), Some(cause));

        let errors: [(io::Error, _, _); 6] = [
            (SendError::Closed(1).into(), ErrorKind::BrokenPipe, "every receiver is gone"),
            (TrySendError::Closed(1).into(), ErrorKind::BrokenPipe, "every receiver is gone"),
            (TrySendError::Full(1).into(), ErrorKind::WouldBlock, "it is full"),
            (RecvError::Closed.into(), ErrorKind::UnexpectedEof, "every sender is gone"),
            (TryRecvError::Closed.into(), ErrorKind::UnexpectedEof, "every sender is gone"),
            (TryRecvError::Empty.into(), ErrorKind::WouldBlock, "it is empty"),
        ];
        for (error, kind, ending) in errors {
            assert_eq!(error.kind(), kind);
            assert!(error.to_string().ends_with(ending), "{error}");
        }
    });
}
