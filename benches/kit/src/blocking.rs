//! The jobs for one worker, written once for the runtimes whose calls block: withy, may and threads.

use crate::timing::time_each;
use crate::workload::YIELDS;
use crate::{cli, memory};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

/// A runtime's ordinary calls.
pub trait Runtime: 'static {
    /// What `spawn` gives.
    type Handle;

    /// Starts a task.
    fn spawn(task: impl FnOnce() + Send + 'static) -> Self::Handle;
    /// Waits for a task, and panics if it did.
    fn join(handle: Self::Handle);
    /// Lets the other tasks run.
    fn yield_now();
    /// Waits for `time`.
    fn sleep(time: Duration);
    /// Waits for `unpark`, or returns early.
    fn park();
    /// Ends a task's `park`.
    fn unpark(handle: &Self::Handle);
    /// An unbounded channel: a function that sends, and the messages.
    fn channel() -> (impl Fn(usize) + Send + 'static, impl Iterator<Item = usize> + Send + 'static);
}

/// Does `job`. Call it from one of the runtime's tasks.
pub fn run<R: Runtime>(job: &str) {
    let tasks = || cli::argument(2, "a number of tasks");
    match job {
        "yield" => take_turns::<R>(tasks()),
        "spawn" => spawn_and_join::<R>(tasks()),
        "round-trip" => round_trip::<R, _, _>(R::channel),
        "round-trip-in-calls" => round_trip::<R, _, _>(|| {
            let (send, messages) = R::channel();
            (send, InCalls(messages))
        }),
        "park" => park::<R>(tasks(), || {}, Duration::ZERO),
        "park-deep" => park::<R>(tasks(), use_much_stack, Duration::from_secs(10)),
        _ => cli::unknown(job),
    }
}

fn take_turns<R: Runtime>(tasks: usize) {
    time_each(tasks * YIELDS, |batches| {
        let task = move || (0..batches * YIELDS).for_each(|_| R::yield_now());
        let handles: Vec<_> = (0..tasks).map(|_| R::spawn(task)).collect();
        handles.into_iter().for_each(R::join);
    });
}

fn spawn_and_join<R: Runtime>(tasks: usize) {
    let mut handles = Vec::with_capacity(tasks);
    time_each(tasks, |batches| {
        for _ in 0..batches {
            handles.extend((0..tasks).map(|_| R::spawn(|| {})));
            for handle in handles.drain(..) {
                R::join(handle);
            }
        }
    });
}

/// Waits for each message inside a function of its own, as a program that is in layers does.
struct InCalls<I>(I);

impl<I: Iterator> Iterator for InCalls<I> {
    type Item = I::Item;

    #[inline(never)]
    fn next(&mut self) -> Option<I::Item> {
        self.0.next()
    }
}

fn round_trip<R, S, I>(channel: impl Fn() -> (S, I))
where
    R: Runtime,
    S: Fn(usize) + Send + 'static,
    I: Iterator<Item = usize> + Send + 'static,
{
    let (ask, questions) = channel();
    let (answer, mut answers) = channel();
    let partner = R::spawn(move || questions.for_each(answer));
    time_each(1, move |trips| {
        for number in 0..trips {
            ask(number);
            assert_eq!(answers.next(), Some(number));
        }
    });
    R::join(partner);
}

/// As a TLS handshake does.
#[inline(never)]
fn use_much_stack() {
    std::hint::black_box(&mut [1_u8; 64 << 10]);
}

/// Each task calls `first`, and has been parked for `time` when the memory is read.
fn park<R: Runtime>(tasks: usize, first: fn(), time: Duration) {
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    static RELEASED: AtomicBool = AtomicBool::new(false);
    let task = move || {
        first();
        STARTED.fetch_add(1, SeqCst);
        while !RELEASED.load(SeqCst) {
            R::park();
        }
    };

    let before = memory::footprint();
    let handles: Vec<_> = (0..tasks).map(|_| R::spawn(task)).collect();
    while STARTED.load(SeqCst) < tasks {
        R::sleep(Duration::from_millis(1));
    }
    R::sleep(time);
    let parked = memory::footprint();

    RELEASED.store(true, SeqCst);
    handles.iter().for_each(R::unpark);
    handles.into_iter().for_each(R::join);
    R::sleep(memory::GRACE);
    memory::report(tasks, before, parked, memory::footprint());
}
