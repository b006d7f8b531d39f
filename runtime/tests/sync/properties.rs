//! Under random cancels and timeouts, nothing is lost or doubled and no waiter is stranded.
//!
//! Every actor goes on until its share of the work is done, and some of its waits have no timeout, so
//! a lost wake-up hangs the test. In virtual time a seed repeats exactly; in real time, on three
//! workers and a plain thread, it repeats the choices but not the races.

use std::time::Duration;

use fastrand::Rng;
use withy::channel::{self, Receiver, RecvError, Select, Sender};
use withy::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use withy::sync::{Mutex, Semaphore};
use withy::{CancelToken, time, with_timeout, yield_now};
use withy_harness::{in_virtual_time, on_workers, seeds};

const ACTORS: usize = 6;
const SHARE: usize = 20;

/// One party to a test, whose calls time out at random, and which the others cancel at random.
struct Actor<'a> {
    index: usize,
    rng: Rng,
    tokens: &'a [Mutex<CancelToken>; ACTORS],
}

impl Actor<'_> {
    fn moment(&mut self) -> Duration {
        Duration::from_micros(self.rng.u64(..50))
    }

    fn dawdle(&mut self) {
        match self.rng.u8(..8) {
            0 => withy::sleep(self.moment()).unwrap(),
            1 | 2 => yield_now(),
            3 | 4 => self.tokens[self.rng.usize(..ACTORS)].lock().unwrap().clone().cancel(),
            _ => {}
        }
    }

    fn harried<T>(&mut self, call: impl FnOnce() -> T) -> T {
        self.dawdle();
        let token = CancelToken::new();
        *self.tokens[self.index].lock().unwrap() = token.clone();
        match self.rng.u8(..4) {
            0 => call(),
            1 => with_timeout(self.moment(), call),
            2 => token.run(call),
            _ => token.run(|| with_timeout(self.moment(), call)),
        }
    }

    /// Tries once to send on one of two channels. The slot is left full if that fails.
    fn send(&mut self, senders: &[Sender<usize>; 2], slot: &mut Option<usize>) {
        let (one, other) = if self.rng.bool() { (0, 1) } else { (1, 0) };
        let message = slot.take().unwrap();
        *slot = match self.rng.u8(..4) {
            0 => senders[one].try_send(message).err().map(|error| error.into_inner()),
            1 => self.harried(|| senders[one].send(message)).err().map(|error| error.into_inner()),
            _ => {
                let (mut first, mut second) = (Some(message), Some(message));
                let select = Select::new().send(&senders[one], &mut first, Result::unwrap).send(
                    &senders[other],
                    &mut second,
                    Result::unwrap,
                );
                let sent = self.harried(|| select.wait()).is_ok();
                assert_eq!(first.into_iter().chain(second).count(), if sent { 1 } else { 2 });
                first.and(second)
            }
        };
    }

    /// Tries once to receive from one of two channels. Only a wait on both may be endless.
    fn recv(&mut self, receivers: &[Receiver<usize>; 2]) -> Option<usize> {
        let one = &receivers[self.rng.usize(..2)];
        let moment = self.moment();
        let select = Select::new().recv(&receivers[0], Result::ok).recv(&receivers[1], Result::ok);
        match self.rng.u8(..4) {
            0 => one.try_recv().ok(),
            1 => self.harried(|| with_timeout(moment, || one.recv())).ok(),
            2 => self.harried(|| select.deadline(time::now() + moment, || None).wait()).ok()?,
            _ => self.harried(|| select.wait()).ok()?,
        }
    }
}

/// Runs the actors side by side: all as tasks, or the first on a plain thread.
fn act(seed: u64, with_thread: bool, role: impl Fn(Actor<'_>) + Sync) {
    let tokens = [(); ACTORS].map(|()| Mutex::new(CancelToken::new()));
    let mut rng = Rng::with_seed(seed);
    withy::scope(|scope| {
        for index in 0..ACTORS {
            let (actor, role) = (Actor { index, rng: rng.fork(), tokens: &tokens }, &role);
            if with_thread && index == 0 {
                scope.spawn(|| withy::unblock(|| role(actor)));
            } else {
                scope.spawn(|| role(actor));
            }
        }
    });
}

fn for_each_seed(property: fn(u64, bool)) {
    seeds(40).for_each(|seed| in_virtual_time(move || property(seed, false)));
    seeds(8).for_each(|seed| on_workers(3, move || property(seed, true)));
}

#[test]
fn no_message_is_lost_or_doubled_and_no_waiter_is_stranded() {
    for_each_seed(|seed, with_thread| {
        let mut rng = Rng::with_seed(seed);
        let [a, b] =
            [(); 2].map(|()| channel::bounded(rng.choice([0, 0, 1, 3, usize::MAX]).unwrap()));
        let (senders, receivers) = ([a.0, b.0], [a.1, b.1]);
        let received = Mutex::new(Vec::new());
        act(seed, with_thread, |mut actor| {
            for n in 0..SHARE {
                if (actor.index as u64 ^ seed).is_multiple_of(2) {
                    let mut slot = Some(actor.index / 2 * SHARE + n);
                    while slot.is_some() {
                        actor.send(&senders, &mut slot);
                    }
                } else {
                    let message =
                        std::iter::repeat_with(|| actor.recv(&receivers)).flatten().next();
                    received.lock().unwrap().extend(message);
                }
            }
        });
        drop(senders);
        assert_eq!(
            receivers.map(|receiver| receiver.recv()),
            [const { Err(RecvError::Closed) }; 2]
        );
        let mut received = received.into_inner().unwrap();
        received.sort_unstable();
        assert_eq!(received, Vec::from_iter(0..ACTORS / 2 * SHARE));
    });
}

#[test]
fn no_permit_is_lost_or_doubled_and_no_waiter_is_stranded() {
    for_each_seed(|seed, with_thread| {
        let permits = Rng::with_seed(seed).usize(1..=3);
        let semaphore = Semaphore::new(permits);
        let holders = AtomicUsize::new(0);
        act(seed, with_thread, |mut actor| {
            let mut done = 0;
            while done < SHARE {
                let Ok(_permit) = actor.harried(|| semaphore.acquire()) else { continue };
                assert!(holders.fetch_add(1, SeqCst) < permits);
                actor.dawdle();
                holders.fetch_sub(1, SeqCst);
                done += 1;
            }
        });
        let free: Vec<_> = std::iter::from_fn(|| semaphore.try_acquire()).collect();
        assert_eq!(free.len(), permits);
    });
}
