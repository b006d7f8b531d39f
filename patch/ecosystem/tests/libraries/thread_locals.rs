//! Crates that keep their state in thread-locals, across a wait.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::stage::*;

/// Has each of a crowd call `f` with a number of its own, and a way to wait for all the others.
fn each_waits_inside(f: impl Fn(usize, &dyn Fn()) + Sync) {
    let (barrier, numbers) = (Barrier::new(CROWD + 1), AtomicUsize::new(0));
    crowd_waits(|| f(numbers.fetch_add(1, SeqCst), &|| _ = barrier.wait()), || _ = barrier.wait());
}

#[test]
fn a_tracing_span_stays_with_its_thread() {
    adopting_alone(|| {
        tracing::subscriber::set_global_default(tracing_subscriber::registry()).unwrap();
        each_waits_inside(|number, wait| {
            assert_eq!(tracing::Span::current().id(), None);
            let span = tracing::info_span!("request", number).entered();
            wait();
            assert_eq!(tracing::Span::current().id().unwrap(), span.id().unwrap());
        });
    });
}

#[test]
fn a_scoped_tls_value_stays_with_its_thread() {
    scoped_tls::scoped_thread_local!(static NUMBER: usize);
    adopting_alone(|| {
        each_waits_inside(|number, wait| {
            assert!(!NUMBER.is_set());
            NUMBER.set(&number, || {
                wait();
                assert_eq!(NUMBER.with(|it| *it), number);
            });
        });
    });
}

#[test]
fn stacker_grows_the_stack_and_a_thread_can_wait_on_the_new_part() {
    fn descend(depth: usize, at_bottom: &dyn Fn()) {
        let frame = std::mem::MaybeUninit::<[u8; 16 << 10]>::uninit();
        std::hint::black_box(&frame);
        stacker::maybe_grow(64 << 10, 256 << 10, || match depth {
            0 => at_bottom(),
            _ => descend(depth - 1, at_bottom),
        });
    }
    adopting_alone(|| {
        let small = withy::task::Builder::new().stack_size(128 << 10);
        small.spawn(|| descend(100, &std::thread::yield_now)).unwrap().join().unwrap();
        each_waits_inside(|_, wait| stacker::grow(128 << 10, || descend(8, wait)));
    });
}
