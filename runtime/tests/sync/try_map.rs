//! `try_map`.

use std::io;
use std::panic::catch_unwind;
use std::rc::Rc;
use std::time::Duration;

use withy::sync::Mutex;
use withy::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use withy::time::now;
use withy::{Cancelled, channel, sleep, try_map, with_timeout, yield_now};
use withy_harness::{in_virtual_time, on_each_runtime};

use crate::SECOND;

#[test]
fn results_keep_the_items_order_and_a_slow_item_holds_up_no_other() {
    in_virtual_time(|| {
        let began = now();
        let ended =
            try_map([9, 1, 2, 3], 2, |n| sleep(SECOND * n).map(|()| (now() - began).as_secs()));
        assert_eq!(ended, Ok(vec![9, 1, 3, 6]));
    });
}

#[test]
fn no_more_than_the_limit_run_at_once_and_items_are_drawn_as_needed() {
    on_each_runtime(|| {
        let (running, ended) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let not_send = Rc::new(&ended);
        let items = (0..100).inspect(move |&n| assert!(n <= not_send.load(SeqCst) + 3));
        let doubled = try_map(items, 3, |n| {
            assert!(running.fetch_add(1, SeqCst) < 3);
            yield_now();
            running.fetch_sub(1, SeqCst);
            ended.fetch_add(1, SeqCst);
            Ok::<_, Cancelled>(n * 2)
        });
        assert!(doubled.unwrap().into_iter().eq((0..200).step_by(2)));
        assert_eq!(try_map([(); 0], usize::MAX, Ok::<_, Cancelled>), Ok(vec![]));
    });
}

#[test]
fn the_first_error_cancels_the_rest_and_starts_no_more() {
    on_each_runtime(|| {
        let started = Mutex::new(Vec::new());
        let outcome = try_map(0.., 3, |n| {
            started.lock().unwrap().push(n);
            if n == 2 { Err(io::Error::other("the first")) } else { Ok(sleep(Duration::MAX)?) }
        });
        assert_eq!(outcome.unwrap_err().to_string(), "the first");
        assert_eq!(started.into_inner().unwrap().len(), 3);
        assert!(!withy::is_cancelled());
    });
}

#[test]
fn a_timeout_is_an_error_and_never_a_short_list() {
    in_virtual_time(|| {
        let deaf = |n| withy::shield(|| sleep(2 * SECOND)).map(|()| n);
        assert!(with_timeout(SECOND, || try_map(0..9, 2, deaf)).unwrap_err().is_timeout());

        let (sender, receiver) = channel::unbounded();
        sender.send(1).unwrap();
        let outcome = with_timeout(SECOND, || try_map(&receiver, 2, Ok::<_, Cancelled>));
        assert!(outcome.unwrap_err().is_timeout());
    });
}

#[test]
fn a_panic_cancels_the_rest_and_reaches_the_caller() {
    on_each_runtime(|| {
        let map = || {
            try_map(0.., 3, |n| if n == 2 { panic!("in an item") } else { sleep(Duration::MAX) })
        };
        assert_eq!(catch_unwind(map).unwrap_err().downcast_ref(), Some(&"in an item"));
    });
}

#[test]
#[should_panic = "a limit of 0"]
fn a_limit_of_zero_is_refused() {
    let _ = try_map([1], 0, Ok::<_, Cancelled>);
}

#[test]
fn a_dump_says_that_the_tasks_were_spawned_at_the_call() {
    on_each_runtime(|| {
        let dump = |()| Ok::<_, Cancelled>(withy::Handle::current().unwrap().dump().to_string());
        let (dumps, line) = (try_map([()], 1, dump).unwrap(), line!());
        assert!(dumps[0].contains(&format!("at {}:{line}:", file!())), "{}", dumps[0]);
    });
}
