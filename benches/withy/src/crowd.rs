//! Whether a crowd of sleeping tasks makes the scheduler's work dearer. Runs under `count-steps`.

use bench_kit::steps::{allow_counting, counted};
use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;
use withy::{Runtime, task};

/// How many tasks each stretch acts on. The driver divides by the same number.
const PROBES: usize = 100;
const HOUR: Duration = Duration::from_secs(3600);

/// What the probes share with the root.
#[derive(Default)]
struct Probes {
    wakers: RefCell<Vec<Waker>>,
    /// How many have done what the current stretch asks.
    done: Cell<usize>,
}

impl Probes {
    /// One probe's life: a step for each stretch.
    fn live(&self, nap: Duration) {
        let step = || self.done.set(self.done.get() + 1);
        self.wakers.borrow_mut().push(task::waker());
        for _ in 0..2 {
            task::park().unwrap();
            step();
        }
        withy::sleep(nap).unwrap_err();
        step();
    }

    fn wake(&self) {
        self.wakers.borrow().iter().for_each(Waker::wake_by_ref);
    }

    /// Counts `stir`, and then every probe's run up to its next wait.
    fn count(&self, stir: impl FnOnce()) {
        counted(|| {
            stir();
            while self.done.get() < PROBES {
                withy::yield_now();
            }
        });
        assert_eq!(self.done.take(), PROBES);
    }
}

/// Marks three stretches: a wake, a wake that sets a timer, and a cancel.
pub fn count_instructions(tasks: usize) -> io::Result<()> {
    allow_counting();
    Runtime::new().run(|| {
        let probes = Rc::new(Probes::default());
        let mut handles = Vec::new();
        for index in 0..tasks {
            let stagger = Duration::from_millis(index as u64);
            if index % (tasks / PROBES) == 0 {
                // Each probe's deadline is the earliest so far, which is a heap's worst case.
                let nap = HOUR - Duration::from_secs(handles.len() as u64);
                let probes = probes.clone();
                handles.push(withy::spawn_local(move || probes.live(nap)));
            } else {
                withy::spawn(move || withy::sleep(2 * HOUR + stagger));
            }
        }
        // Tasks start in order, so every other one is waiting by the time that this one has run.
        withy::spawn(|| {}).join().unwrap();

        probes.count(|| probes.wake());
        probes.count(|| probes.wake());
        probes.count(|| handles.iter().for_each(withy::JoinHandle::cancel));
        // Ending a million tasks takes time, and shows nothing.
        std::process::exit(0)
    })
}
