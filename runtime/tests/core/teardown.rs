//! Using withy from the destructor of a thread-local, after its own have gone.

use std::cell::Cell;
use std::thread;
use std::time::Duration;

use withy::{CancelToken, Generator, Handle};
use withy_harness::alone;
use withy_harness::probes::woken_by_thread;

struct AtExit(Cell<Option<fn()>>);

impl Drop for AtExit {
    fn drop(&mut self) {
        self.0.get().unwrap()();
    }
}

/// Calls `f` on a thread, and again as that ends. A panic there aborts, so it has its own process.
fn now_and_at_thread_exit(f: fn()) {
    thread_local! {
        static FIRST: AtExit = const { AtExit(Cell::new(None)) };
        static LAST: AtExit = const { AtExit(Cell::new(None)) };
    }
    // Whichever order the system drops them in, one comes after withy's.
    let work = move || {
        FIRST.with(|exit| exit.0.set(Some(f)));
        f();
        LAST.with(|exit| exit.0.set(Some(f)));
    };
    alone(move || thread::spawn(work).join().unwrap());
}

#[test]
#[cfg(unix)] // Windows starts no thread while another runs its destructors.
fn a_runtime_runs_while_its_thread_ends() {
    now_and_at_thread_exit(|| {
        withy::run(|| {
            assert_eq!(withy::unblock(|| 3), 3);
            drop(Handle::current().unwrap().dump());
        });
    });
}

#[test]
fn regions_hold_while_a_thread_ends() {
    now_and_at_thread_exit(|| {
        let long = Duration::from_secs(10);
        let slept = withy::with_timeout(Duration::from_millis(1), || withy::sleep(long));
        assert!(slept.unwrap_err().is_timeout());

        let token = CancelToken::new();
        token.cancel();
        assert!(token.run(withy::is_cancelled));
        assert!(!token.run(|| withy::shield(withy::is_cancelled)));
    });
}

#[test]
#[cfg(unix)] // Windows starts no thread while another runs its destructors.
fn a_channel_is_waited_for_while_a_thread_ends() {
    now_and_at_thread_exit(|| {
        let (sender, receiver) = withy::sync::mpsc::channel();
        assert_eq!(woken_by_thread(|| sender.send(7).unwrap(), || receiver.recv()), Ok(7));
    });
}

#[test]
fn a_generator_that_is_dropped_while_its_thread_ends_is_cancelled() {
    now_and_at_thread_exit(|| {
        let mut ones = Generator::new(|out| {
            assert!(out.emit(1).is_err());
            assert!(withy::is_cancelled());
            Ok(())
        });
        assert_eq!(ones.next(), Some(1));
    });
}
