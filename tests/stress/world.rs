//! What the actors of one round share, and the books that must balance at its end.

use std::net::TcpListener;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};
use std::sync::{Arc, Mutex};

use withy::sync::Semaphore;
use withy::task::Task;
use withy::{Handle, sync};

/// How many steps the actors of a round may take between them.
const FUEL: usize = 400;
/// No step makes more tracked values than this.
const VALUES_OF_A_STEP: usize = 64;
pub const PERMITS: usize = 2;

pub struct World {
    steps: AtomicUsize,
    made: AtomicUsize,
    /// How often each tracked value has been dropped.
    drops: Box<[AtomicU8]>,
    runtimes: Mutex<Vec<Handle>>,
    /// Tasks that anyone may cancel.
    pub victims: Mutex<Vec<Task>>,
    pub listener: Mutex<TcpListener>,
    /// Each is raised, with a wait halfway, as often as `raised` is.
    pub mutex: sync::Mutex<usize>,
    pub rwlock: sync::RwLock<usize>,
    pub raised: [AtomicUsize; 2],
    pub semaphore: Semaphore,
    pub permits_out: AtomicUsize,
}

impl World {
    pub fn new() -> Self {
        Self {
            steps: AtomicUsize::new(0),
            made: AtomicUsize::new(0),
            drops: (0..FUEL * VALUES_OF_A_STEP).map(|_| AtomicU8::new(0)).collect(),
            runtimes: Mutex::default(),
            victims: Mutex::default(),
            listener: Mutex::new(TcpListener::bind("127.0.0.1:0").unwrap()),
            mutex: sync::Mutex::new(0),
            rwlock: sync::RwLock::new(0),
            raised: Default::default(),
            semaphore: Semaphore::new(PERMITS),
            permits_out: AtomicUsize::new(0),
        }
    }

    /// Says whether there is fuel for one more step.
    pub fn take_step(&self) -> bool {
        self.steps.fetch_add(1, Relaxed) < FUEL
    }

    pub fn add_runtime(&self, runtime: Handle) {
        self.runtimes.lock().unwrap().push(runtime);
    }

    /// Those that have started, and may have ended.
    pub fn runtimes(&self) -> Vec<Handle> {
        self.runtimes.lock().unwrap().clone()
    }

    pub fn track(self: &Arc<Self>) -> Tracked {
        Tracked { world: self.clone(), id: self.made.fetch_add(1, Relaxed) }
    }

    /// For when every actor has ended.
    pub fn check(&self) {
        for (id, drops) in self.drops[..self.made.load(Relaxed)].iter().enumerate() {
            assert_eq!(drops.load(Relaxed), 1, "the drops of value {id}");
        }
        self.mutex.clear_poison();
        let counts = [*self.mutex.try_lock().unwrap(), *self.rwlock.try_write().unwrap()];
        assert_eq!(counts, self.raised.each_ref().map(|raised| raised.load(Relaxed)));
        let permits: Vec<_> = (0..=PERMITS).filter_map(|_| self.semaphore.try_acquire()).collect();
        assert_eq!(permits.len(), PERMITS);
    }
}

/// A value that must be dropped exactly once.
pub struct Tracked {
    world: Arc<World>,
    pub id: usize,
}

impl Drop for Tracked {
    fn drop(&mut self) {
        self.world.drops[self.id].fetch_add(1, Relaxed);
    }
}
