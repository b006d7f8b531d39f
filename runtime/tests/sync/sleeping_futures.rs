//! `future::sleep`, under `block_on`.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use withy::future::{Sleep, sleep, sleep_until};
use withy::{block_on, time, with_timeout};
use withy_harness::probes::{Flag, HOUR, SECOND, SHORT, start};
use withy_harness::{everywhere, in_virtual_time};

struct Raise(Flag);

impl Wake for Raise {
    fn wake(self: Arc<Self>) {
        self.0.raise();
    }
}

/// Polls with a waker of its own, as a combinator would.
fn poll_apart(sleep: &mut Sleep) -> Arc<Raise> {
    let raise = Arc::new(Raise(Flag::default()));
    assert!(
        Pin::new(sleep).poll(&mut Context::from_waker(&Waker::from(raise.clone()))).is_pending()
    );
    raise
}

#[test]
fn it_is_ready_no_sooner_than_its_deadline() {
    everywhere(|| {
        let deadline = time::now() + SHORT;
        block_on(sleep_until(deadline)).unwrap();
        assert!(time::now() >= deadline);
    });
}

#[test]
fn it_follows_virtual_time_and_the_longest_never_ends() {
    in_virtual_time(|| {
        let began = time::now();
        block_on(sleep(HOUR)).unwrap();
        assert_eq!(time::now() - began, HOUR);
        assert!(with_timeout(HOUR, || block_on(sleep(Duration::MAX))).unwrap_err().is_timeout());
    });
}

#[test]
fn each_wakes_the_waker_that_polled_it_last_and_only_when_it_is_due() {
    in_virtual_time(|| {
        let (mut soon, mut equal, mut late) = (sleep(SECOND), sleep(SECOND), sleep(HOUR));
        let woken = block_on(async {
            let first = poll_apart(&mut soon);
            let wakers =
                [first, poll_apart(&mut soon), poll_apart(&mut equal), poll_apart(&mut late)];
            sleep(2 * SECOND).await;
            wakers.map(|raise| raise.0.is_raised())
        });
        assert_eq!(woken, Ok([false, true, true, false]));
    });
}

#[test]
fn dropping_it_on_any_thread_lets_go_of_its_waker() {
    everywhere(|| {
        let holders = block_on(async {
            let mut long = sleep(HOUR);
            let waker = poll_apart(&mut long);
            start(|| drop(long))();
            Arc::strong_count(&waker)
        });
        assert_eq!(holders, Ok(1));
    });
}

#[test]
fn it_goes_on_in_an_inner_block_on_and_in_a_later_one() {
    in_virtual_time(|| {
        let (began, mut nap) = (time::now(), sleep(3 * SECOND));
        let waker = block_on(async {
            poll_apart(&mut nap);
            with_timeout(SECOND, || block_on(&mut nap)).unwrap_err();
            poll_apart(&mut nap)
        });
        assert!(waker.unwrap().0.is_raised(), "nothing would poll it again");
        block_on(nap).unwrap();
        assert_eq!(time::now() - began, 3 * SECOND);
    });
}

#[test]
fn it_fires_beside_a_future_that_keeps_waking_itself() {
    everywhere(|| {
        let (mut nap, mut waker) = (None, None);
        let busy = poll_fn(|context| {
            let raise = waker.get_or_insert_with(|| {
                let raise = Arc::new(Raise(Flag::default()));
                let waker = Waker::from(raise.clone());
                if Pin::new(nap.insert(sleep(SHORT)))
                    .poll(&mut Context::from_waker(&waker))
                    .is_ready()
                {
                    waker.wake();
                }
                raise
            });
            context.waker().wake_by_ref();
            if raise.0.is_raised() { Poll::Ready(()) } else { Poll::Pending }
        });
        block_on(busy).unwrap();
    });
}
