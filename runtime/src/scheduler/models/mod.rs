//! loom models of the mailbox, dozing, the latch and the thread parker. See [`crate::models`].

mod polling;

use std::sync::Arc;
use std::task::Waker;

pub(super) use self::polling::poll_by_turns;
use super::latch::{Latch, Reason, Watcher};
use super::mailbox::{Bell, Letter, Mailbox};
use super::parker::Parker;
use super::placement::{Placed, Unstarted};
use super::wake::Sleeper;
use crate::models::{Data, check, runnable, spawn, spawn_with};
use crate::primitives::atomic::{AtomicBool, Ordering::Relaxed};
use crate::stack::Stack;
use crate::task::Identity;

/// In place of the poller, which also keeps a sound for its next wait.
impl Bell for Parker {
    fn sound(&self) {
        self.signal(false);
    }
}

fn open_mailbox() -> (Arc<Mailbox<Parker>>, Arc<Parker>) {
    let (mailbox, bell) = (Arc::new(Mailbox::new()), Arc::<Parker>::default());
    mailbox.open(Arc::clone(&bell));
    (mailbox, bell)
}

/// Calls the mailbox as an idle worker does, until an answer to a ring says that it is done.
fn idle(mailbox: &Mailbox<Parker>, bell: &Parker, mut answer: impl FnMut() -> bool) {
    while !(mailbox.take_ring() && answer()) {
        if mailbox.try_sleep() {
            bell.park(None);
            mailbox.end_sleep();
        }
    }
}

#[test]
fn a_worker_never_sleeps_through_a_letter() {
    check(3, || {
        let (mailbox, bell) = open_mailbox();
        for sock in 0..2 {
            spawn_with(&mailbox, move |mailbox| mailbox.post(Letter::Forget(sock)));
        }
        let mut letters = Vec::new();
        idle(&mailbox, &bell, || {
            letters.extend(mailbox.take_letters());
            letters.len() >= 2
        });
        assert!(letters.contains(&Letter::Forget(0)) && letters.contains(&Letter::Forget(1)));
    });
}

#[test]
fn news_that_was_left_before_a_ring_is_seen_after_it() {
    check(5, || {
        let (mailbox, bell) = open_mailbox();
        let news = Arc::new(AtomicBool::new(false));
        let left = Arc::clone(&news);
        spawn_with(&mailbox, move |mailbox| {
            left.store(true, Relaxed);
            mailbox.ring();
        });
        idle(&mailbox, &bell, || news.load(Relaxed));
        assert!(!mailbox.is_asleep());
    });
}

#[test]
fn closing_lets_go_of_the_bell_whoever_is_posting() {
    check(5, || {
        let (mailbox, bell) = open_mailbox();
        assert!(mailbox.take_ring() && mailbox.try_sleep());
        let poster = spawn_with(&mailbox, |mailbox| mailbox.post(Letter::Forget(0)));
        mailbox.close();
        assert_eq!(Arc::strong_count(&bell), 1);
        poster.join().unwrap();
        assert_eq!(mailbox.take_letters(), []);
    });
}

#[test]
fn a_dozer_sees_a_placed_task_or_its_placer_sees_the_dozer() {
    check(5, || {
        let workers = Arc::new([Placed::default(), Placed::default()]);
        let dozer = spawn_with(&workers, |[busy, idle]| {
            idle.begin_dozing();
            busy.len() > 0
        });
        let task = runnable(Identity::new(None), || ());
        assert!(workers[0].push(Unstarted { task, stack: Stack::new(1 << 16).unwrap() }).is_ok());
        let roused = Placed::claim_dozer(&*workers) == Some(1);
        assert!(dozer.join().unwrap() || roused);
    });
}

fn wait_for(latch: &Latch) -> Reason {
    let parker = Arc::<Parker>::default();
    let _ = latch.watch(Watcher::Sleeper(Sleeper::Thread(Arc::clone(&parker))));
    loop {
        match latch.reason() {
            Some(reason) => return reason,
            None => parker.park(None),
        }
    }
}

#[test]
fn a_watcher_sees_a_latch_set_with_what_came_before_and_its_first_reason_stays() {
    check(3, || {
        let shared = Arc::new((Latch::default(), Data::new(0)));
        let setter = spawn_with(&shared, |(latch, data)| {
            data.set(1);
            latch.set(Reason::Task);
        });
        let rival = spawn_with(&shared, |(latch, _)| latch.set(Reason::Token));
        let reason = wait_for(&shared.0);
        assert!(reason == Reason::Token || shared.1.get() == 1);
        setter.join().and(rival.join()).unwrap();
        assert_eq!(shared.0.reason(), Some(reason));
    });
}

#[test]
fn a_latch_reaches_an_inner_one_that_is_linked_meanwhile_while_another_leaves() {
    check(3, || {
        let [outer, inner] = [(); 2].map(|()| Arc::<Latch>::default());
        let leaver = outer.watch(Watcher::Latch(Arc::default())).unwrap();
        spawn_with(&outer, |outer| outer.set(Reason::Scope));
        if let Err(reason) = outer.watch(Watcher::Latch(Arc::clone(&inner))) {
            inner.set(reason);
        }
        outer.unwatch(leaver);
        assert_eq!(wait_for(&inner), Reason::Scope);
    });
}

#[test]
fn a_thread_misses_no_wake_and_takes_no_nudge_for_one() {
    check(3, || {
        let parker = Arc::<Parker>::default();
        let data = Arc::new(Data::new(0));
        let (waker, nudged) =
            (Waker::from(Arc::clone(&parker)), Sleeper::Thread(Arc::clone(&parker)));
        spawn_with(&data, move |data| {
            data.set(1);
            waker.wake();
        });
        spawn(move || nudged.nudge());
        while !parker.take_wake() {
            parker.park(None);
        }
        assert_eq!(data.get(), 1);
    });
}
