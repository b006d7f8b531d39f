//! Models of the latch, and of a plain thread's parker.

use std::iter;
use std::sync::Arc;
use std::task::Waker;

use super::{Data, check, spawn_with};
use crate::engine::task::Cause;
use crate::engine::wait::wait_for_latch_regardless;
use crate::engine::wake::{Latch, Parker, Reason};

fn wait_for(latch: &Latch) -> Reason {
    wait_for_latch_regardless(latch, Cause::Token.into());
    latch.reason().unwrap()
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
        let leaver = outer.link(&Arc::default()).unwrap();
        spawn_with(&outer, |outer| outer.set(Reason::Scope));
        outer.link(&inner);
        outer.unwatch(leaver);
        assert_eq!(wait_for(&inner), Reason::Scope);
    });
}

#[test]
fn a_thread_misses_no_wake_and_takes_no_nudge_for_one() {
    let on_futex: fn(&Parker) = |parker| parker.park(None);
    for park in [on_futex, |parker| parker.park_on(iter::empty(), None).unwrap()] {
        check(3, move || {
            let (parker, data) = (Arc::<Parker>::default(), Arc::new(Data::new(0)));
            let waker = Waker::from(parker.clone());
            spawn_with(&data, move |data| {
                data.set(1);
                waker.wake();
            });
            spawn_with(&parker, Parker::nudge);
            while !parker.take_wake() {
                park(&parker);
            }
            assert_eq!(data.get(), 1);
        });
    }
}
