//! The steps that start, cancel and end tasks, pool jobs and generators.

use std::cell::RefCell;
use std::panic;
use std::time::Duration;

use withy::{CancelToken, Generator, JoinHandle};

use crate::actor::Actor;
use crate::world::Tracked;

withy::task_local! {
    static KEEPSAKE: RefCell<Option<Tracked>> = RefCell::new(None);
}

/// Waits in its destructor.
struct Lingerer(Actor);

impl Drop for Lingerer {
    fn drop(&mut self) {
        if self.0.rng.bool() { withy::shield(|| self.0.pause()) } else { self.0.pause() }
    }
}

fn sleep_until_cancelled() {
    assert!(withy::sleep(Duration::MAX).is_err());
}

impl Actor {
    /// A child's whole life, with a task-local and a result that must be dropped too.
    fn job(&mut self) -> impl FnOnce() -> Tracked + Send + use<> {
        let mut child = self.child();
        move || {
            KEEPSAKE.set(Some(child.world.track()));
            child.act();
            child.world.track()
        }
    }

    /// Starts `f` on this runtime or on any of the round's, unless that has ended.
    fn start<T: Send + 'static>(
        &mut self,
        f: impl FnOnce() -> T + Send + 'static,
    ) -> Option<JoinHandle<T>> {
        match (withy::task::current(), self.rng.u32(..4)) {
            (Some(_), 0) => Some(withy::spawn_local(f)),
            (Some(_), 1 | 2) => Some(withy::spawn(f)),
            _ => {
                let spawned = self.rng.choice(self.world.runtimes())?.spawn(f);
                spawned.inspect_err(|error| assert!(error.to_string().contains("has ended"))).ok()
            }
        }
    }

    pub fn spawn(&mut self) {
        if self.on_pool {
            return;
        }
        let job = self.job();
        if let Some(handle) = self.start(job) {
            self.world.victims.lock().unwrap().push(handle.task().clone());
            self.dispose_of(handle);
        }
    }

    fn dispose_of(&mut self, handle: JoinHandle<Tracked>) {
        if self.rng.bool() {
            self.pause();
        }
        if self.one_in(4) {
            handle.cancel();
        }
        match self.rng.u32(..4) {
            0 => drop(self.hurried(|| handle.join())),
            1 => assert!(self.hurried(|| handle.wait()).is_err() || handle.is_finished()),
            _ => {}
        }
    }

    /// Starts a task that only a cancel ends: this actor's, or the end of its runtime.
    pub fn leave_a_sleeper(&mut self) {
        let lingerer = Lingerer(self.child());
        let sleeper = self.start(move || {
            sleep_until_cancelled();
            drop(lingerer);
        });
        if let Some(sleeper) = sleeper.filter(|_| self.rng.bool()) {
            self.pause();
            sleeper.cancel();
            sleeper.join().unwrap();
        }
    }

    pub fn cancel_someone(&mut self) {
        let victim = self.rng.choice(self.world.victims.lock().unwrap().iter()).cloned();
        victim.inspect(|victim| victim.cancel());
    }

    pub fn scope(&mut self) {
        if withy::task::current().is_none() {
            return self.spawn();
        }
        withy::scope(|scope| {
            for _ in 0..self.rng.usize(1..=4) {
                let job = self.job();
                let handle = if self.one_in(4) { scope.spawn_local(job) } else { scope.spawn(job) };
                if self.one_in(4) {
                    drop(self.hurried(|| handle.join()));
                }
            }
            if self.one_in(3) {
                scope.spawn(sleep_until_cancelled);
                self.child().act();
                scope.cancel();
            }
        });
    }

    pub fn region(&mut self) {
        let (mut child, token) = (self.child(), CancelToken::new());
        match self.rng.u32(..4) {
            0 => withy::shield(|| child.act()),
            1 => withy::with_timeout(self.moment(), || child.act()),
            2 => withy::with_timeout(self.moment(), sleep_until_cancelled),
            _ => self.side_by_side(vec![
                Box::new(|_| token.run(sleep_until_cancelled)),
                Box::new(|mut actor| {
                    actor.pause();
                    token.cancel();
                }),
            ]),
        }
    }

    pub fn panic(&mut self) {
        let (_lingerer, world) = (Lingerer(self.child()), self.world.clone());
        let _guard = self.one_in(4).then(|| world.mutex.lock());
        panic::resume_unwind(Box::new(world.track()));
    }

    pub fn pool_job(&mut self) {
        let mut child = self.child();
        child.on_pool = true;
        if withy::task::current().is_some() && self.rng.bool() {
            self.dispose_of(withy::spawn_blocking(child.job()));
        } else {
            withy::unblock(|| child.act());
        }
    }

    pub fn generator(&mut self) {
        let mut body = self.child();
        let mut values = Generator::new(move |out| {
            KEEPSAKE.set(Some(body.world.track()));
            for number in 0..3 {
                body.act();
                let value = (number, body.world.track());
                body.hurried(|| out.emit(value))?;
            }
            Ok(())
        });
        for expected in 0..self.rng.u32(..=4) {
            let number = self.hurried(|| values.next()).map(|(number, _)| number);
            assert_eq!(number, (expected < 3).then_some(expected));
        }
        // Where it can, another task takes the generator over.
        if withy::task::current().is_some() && self.rng.bool() {
            withy::spawn_local(move || drop(values.next()));
        }
    }

    pub fn inspect(&mut self) {
        let Some(runtime) = self.rng.choice(self.world.runtimes()) else { return };
        assert!(runtime.metrics().workers <= 3);
        if self.one_in(8) {
            drop(runtime.dump());
        }
    }
}
