//! The steps that use locks and channels.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use withy::channel::{self, Receiver, RecvError, Select, SendError, Sender};
use withy::sync::{self, Condvar};

use crate::actor::{Actor, Party};
use crate::world::{PERMITS, Tracked};

impl Actor {
    pub fn lock(&mut self) {
        let world = self.world.clone();
        match self.rng.u32(..4) {
            0 => self.raise(0, &mut world.mutex.lock().unwrap_or_else(PoisonError::into_inner)),
            1 => self.raise(1, &mut world.rwlock.write().unwrap()),
            2 => {
                let count = world.rwlock.read().unwrap();
                self.pause();
                assert_eq!(*count, world.raised[1].load(Relaxed));
            }
            _ => {
                let Ok(_permit) = self.hurried(|| world.semaphore.acquire()) else { return };
                assert!(world.permits_out.fetch_add(1, Relaxed) < PERMITS);
                self.pause();
                world.permits_out.fetch_sub(1, Relaxed);
            }
        }
    }

    fn raise(&mut self, which: usize, count: &mut usize) {
        let before = self.world.raised[which].fetch_add(1, Relaxed);
        self.pause();
        assert_eq!(*count, before);
        *count = before + 1;
    }

    /// Two parties count in turns, through a condition variable.
    pub fn take_turns(&mut self) {
        let (count, changed) = (&sync::Mutex::new(0), &Condvar::new());
        let party = |first: u32| -> Party<'_> {
            Box::new(move |_| {
                for turn in (first..10).step_by(2) {
                    *changed.wait_while(count.lock().unwrap(), |now| *now != turn).unwrap() += 1;
                    changed.notify_one();
                }
            })
        };
        self.side_by_side(vec![party(0), party(1)]);
        assert_eq!(*count.lock().unwrap(), 10);
    }

    /// Each message that is sent is received once.
    pub fn pass_messages(&mut self) {
        let capacity = self.rng.usize(..3);
        let (sender, receiver) =
            if self.one_in(4) { channel::unbounded() } else { channel::bounded(capacity) };
        let (sent, received) = (Mutex::new(Vec::new()), Mutex::new(Vec::new()));
        let mut parties: Vec<Party<'_>> = Vec::new();
        for _ in 0..self.rng.usize(1..=3) {
            let (sender, sent) = (sender.clone(), &sent);
            parties.push(Box::new(move |mut actor| {
                let ids = actor.produce(sender);
                sent.lock().unwrap().extend(ids);
            }));
        }
        for _ in 0..self.rng.usize(1..=2) {
            parties.push(Box::new(|mut actor| {
                let ids = actor.consume(&receiver);
                received.lock().unwrap().extend(ids);
            }));
        }
        drop(sender);
        self.side_by_side(parties);
        let [mut sent, mut received] = [sent, received].map(|ids| ids.into_inner().unwrap());
        sent.sort_unstable();
        received.sort_unstable();
        assert_eq!(sent, received);
    }

    fn produce(&mut self, sender: Sender<Tracked>) -> Vec<usize> {
        let mut ids = Vec::new();
        for _ in 0..self.rng.usize(..12) {
            let message = self.world.track();
            let id = message.id;
            match self.hurried(|| sender.send(message)) {
                Ok(()) => ids.push(id),
                Err(SendError::Cancelled(message, _)) => assert_eq!(message.id, id),
                Err(SendError::Closed(_)) => panic!("the receiver outlives the senders"),
            }
        }
        ids
    }

    /// Receives until the channel is closed, in a shield if it must.
    fn consume(&mut self, receiver: &Receiver<Tracked>) -> Vec<usize> {
        let (_silent, never) = channel::bounded::<Tracked>(0);
        let select = || Select::new().recv(&never, |got| got).recv(receiver, |got| got).wait();
        let mut ids = Vec::new();
        loop {
            let got = match self.rng.u32(..3) {
                0 => self.hurried(select).unwrap_or_else(|why| Err(RecvError::Cancelled(why))),
                1 => self.hurried(|| receiver.recv()),
                _ => withy::shield(|| receiver.recv()),
            };
            match got {
                Ok(message) => ids.push(message.id),
                Err(RecvError::Cancelled(_)) => {}
                Err(RecvError::Closed) => return ids,
            }
        }
    }
}
