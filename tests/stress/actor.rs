//! An actor takes random steps, as a task, a generator, a pool job or a plain thread.
//!
//! Every step ends by itself, with no timeout to hide a lost wake-up, and copes with any cancel.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use fastrand::Rng;

use crate::world::{Tracked, World};

/// How deeply steps nest.
const DEPTH: u32 = 5;

pub struct Actor {
    pub world: Arc<World>,
    pub rng: Rng,
    depth: u32,
    /// It holds a thread of the pool, so it must not wait for a task, which may need one.
    pub on_pool: bool,
    _tracked: Tracked,
}

/// One of several that run side by side.
pub type Party<'a> = Box<dyn FnOnce(Actor) + Send + 'a>;

impl Actor {
    pub fn new(world: &Arc<World>, rng: Rng) -> Self {
        Self { world: world.clone(), rng, depth: 0, on_pool: false, _tracked: world.track() }
    }

    pub fn child(&mut self) -> Self {
        let (depth, on_pool) = (self.depth + 1, self.on_pool);
        Self { depth, on_pool, ..Self::new(&self.world, self.rng.fork()) }
    }

    /// The whole life of a root or a plain thread. Only its last steps can end it with a panic.
    pub fn live(&mut self) {
        for _ in 0..self.rng.usize(..16) {
            catch(|| self.step());
        }
        self.act();
    }

    /// Takes a few steps.
    pub fn act(&mut self) {
        for _ in 0..self.rng.usize(1..=4) {
            self.step();
        }
    }

    fn step(&mut self) {
        if self.depth > DEPTH || !self.world.take_step() {
            return;
        }
        match self.rng.u32(..24) {
            0 => self.pause(),
            1..=5 => self.spawn(),
            6..=8 => self.scope(),
            9 | 10 => self.region(),
            11 => self.cancel_someone(),
            12 => self.leave_a_sleeper(),
            13 => self.panic(),
            14 => self.pool_job(),
            15 => self.generator(),
            16 => self.inspect(),
            17 | 18 => self.lock(),
            19 => self.pass_messages(),
            20 => self.take_turns(),
            _ => self.pass_bytes(),
        }
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    pub fn moment(&mut self) -> Duration {
        Duration::from_micros(self.rng.u64(..300))
    }

    pub fn pause(&mut self) {
        match self.rng.u32(..4) {
            0 => drop(withy::sleep(self.moment())),
            1 => drop(withy::checkpoint()),
            _ => withy::yield_now(),
        }
    }

    /// Calls `f`, now and then under a timeout that may well strike.
    pub fn hurried<T>(&mut self, f: impl FnOnce() -> T) -> T {
        if self.one_in(3) { withy::with_timeout(self.moment(), f) } else { f() }
    }

    /// Runs `parties` as any mixture of tasks and plain threads, and waits for them.
    ///
    /// A cancel reaches only the tasks, so a party that gives up must release the others.
    pub fn side_by_side(&mut self, parties: Vec<Party<'_>>) {
        let in_task = withy::task::current().is_some();
        let (tasks, threads): (Vec<_>, Vec<_>) = parties
            .into_iter()
            .map(|party| (party, self.child()))
            .partition(|(_, actor)| in_task && actor.rng.clone().u32(..6) > 0);
        thread::scope(|on_threads| {
            let threads: Vec<_> = threads
                .into_iter()
                .map(|(party, actor)| on_threads.spawn(|| party(actor)))
                .collect();
            withy::scope(|scope| {
                for (party, actor) in tasks {
                    scope.spawn(|| party(actor));
                }
            });
            if !threads.is_empty() {
                withy::unblock(|| threads.into_iter().for_each(|thread| thread.join().unwrap()));
            }
        });
    }
}

/// Calls `f`, and stops its panic. One that was not planned has failed the test already.
pub fn catch(f: impl FnOnce()) {
    drop(panic::catch_unwind(AssertUnwindSafe(f)));
}
