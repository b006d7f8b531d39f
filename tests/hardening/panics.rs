//! Panics that overlap on one worker, and panics out of destructors.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use withy::{CancelToken, Generator};
use withy_harness::{alone, on_workers};

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Panics, calls `clean_up` in a shield on the way out, and catches the panic.
fn unwind_through(mut clean_up: impl FnMut()) {
    let caught = panic::catch_unwind(AssertUnwindSafe(|| {
        let _guard = OnDrop(|| withy::shield(&mut clean_up));
        panic::resume_unwind(Box::new(()));
    }));
    assert!(caught.is_err());
}

#[test]
fn a_task_that_has_caught_its_panic_does_not_starve_one_that_still_unwinds() {
    on_workers(1, || {
        let (both_unwind, first_is_done) = (CancelToken::new(), CancelToken::new());
        let second_is_done = Cell::new(false);
        withy::scope(|scope| {
            scope.spawn_local(|| {
                unwind_through(|| both_unwind.cancelled().unwrap());
                first_is_done.cancel();
                for _ in 0..10 {
                    withy::yield_now();
                }
                assert!(second_is_done.get());
                withy::sleep(Duration::from_millis(1)).unwrap();
            });
            scope.spawn_local(|| {
                unwind_through(|| {
                    both_unwind.cancel();
                    first_is_done.cancelled().unwrap();
                });
                second_is_done.set(true);
            });
        });
    });
}

#[test]
fn a_panic_from_dropping_the_body_of_an_unstarted_generator_can_be_caught() {
    alone(|| {
        let bomb = OnDrop(|| panic!("from a destructor"));
        let unstarted = Generator::<()>::new(move |_| {
            let _bomb = &bomb;
            unreachable!("the body does not start")
        });
        let payload = panic::catch_unwind(AssertUnwindSafe(|| drop(unstarted))).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&"from a destructor"));
    });
}
