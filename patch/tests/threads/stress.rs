//! Random stalls, moves, pinning, cancels and closes, on 1, 2 and 8 workers. Each runtime ends in the midst of them.
//!
//! `WITHY_STRESS_SECONDS` sets how long it runs.

use std::cell::{Cell, UnsafeCell};
use std::io::{Read, Write};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{env, hint, thread};

use fastrand::Rng;
use withy::channel::bounded;
use withy::{Cancelled, Handle, scope, shield, sleep, spawn, spawn_local, yield_now};
use withy_harness::probes::{MS, metrics, socket_pair};
use withy_harness::seeds;
use withy_patch::unpatched;

use crate::stage::adopting;

const ACTORS: u64 = 12;

#[derive(Default)]
struct World {
    std_count: std::sync::Mutex<u64>,
    withy_count: withy::sync::Mutex<u64>,
    counted: AtomicU64,
    c_mutex: CMutex,
    pinned: AtomicU64,
    ended: AtomicU64,
}

/// Its kind checks that whoever unlocks it is its owner.
struct CMutex(UnsafeCell<libc::pthread_mutex_t>);

// SAFETY: it is made for several threads.
unsafe impl Sync for CMutex {}

impl Default for CMutex {
    fn default() -> Self {
        Self(libc::PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP.into())
    }
}

/// Holds the worker, now and then for long enough to be left behind, or just about.
fn stall(rng: &mut Rng) {
    let time =
        Duration::from_micros(if rng.u8(..40) == 0 { rng.u64(..20_000) } else { rng.u64(..50) });
    if rng.bool() {
        return unpatched(|| thread::sleep(time));
    }
    let began = Instant::now();
    while began.elapsed() < time {
        hint::spin_loop();
    }
}

fn count(world: &World, rng: &mut Rng) {
    let mut add = |count: &mut u64| {
        let before = *count;
        stall(rng);
        yield_now();
        *count = before + 1;
    };
    add(&mut world.std_count.lock().unwrap());
    add(&mut world.withy_count.lock().unwrap());
    world.counted.fetch_add(1, SeqCst);
}

/// Takes turns with a task, which draws the two together, and then cancels it.
fn take_turns(rng: &mut Rng) -> Result<(), Cancelled> {
    let ((ask, asked), (answer, answered)) = (bounded::<u32>(rng.usize(..2)), bounded(1));
    let mut other = rng.fork();
    let echo = spawn(move || {
        while let Ok(number) = asked.recv() {
            if other.u8(..50) == 0 {
                stall(&mut other);
            }
            shield(|| answer.send(number)).unwrap();
        }
        asked
    });
    let mut sent = (0..rng.u32(..200)).filter(|&number| ask.send(number).is_ok());
    let unanswered = sent.find(|&number| {
        shield(|| answered.recv()).map(|answer| assert_eq!(answer, number)).is_err()
    });
    echo.cancel();
    // Shutdown may end the echo first. A number that it has not answered must still be in the channel.
    assert_eq!(echo.join().unwrap().try_recv().ok(), unanswered);
    withy::checkpoint()
}

/// Sends bytes to a reader, and closes the reader's socket under it.
fn close_under_a_reader(rng: &mut Rng) {
    let ((near, far), mut other) = (socket_pair(), rng.fork());
    scope(|scope| {
        scope.spawn(|| {
            let (mut byte, mut expected) = ([0], 0);
            while shield(|| (&near).read_exact(&mut byte)).is_ok() {
                assert_eq!(byte[0], expected);
                expected += 1;
                stall(&mut other);
            }
        });
        for byte in 0..rng.u8(..10) {
            shield(|| (&far).write_all(&[byte])).unwrap();
            yield_now();
        }
        near.close().unwrap();
    });
}

/// Tasks on one block must never run at the same time.
fn share_a_block(rng: &mut Rng) {
    let is_running = Rc::new(Cell::new(false));
    let mut run = || {
        let (is_running, mut rng) = (is_running.clone(), rng.fork());
        move || {
            for _ in 0..3 {
                assert!(!is_running.replace(true));
                stall(&mut rng);
                is_running.set(false);
                yield_now();
            }
        }
    };
    let (sibling, mut own) = (spawn_local(run()), run());
    own();
    sibling.join().unwrap();
}

/// Has a task lower its priority, which pins it, and then do what any other does.
fn get_pinned(world: &World, rng: &mut Rng) {
    // SAFETY: no memory is passed.
    let priority = || unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) };
    let (before, mut rng) = (priority(), rng.fork());
    let pinned = move || {
        stall(&mut rng);
        // SAFETY: as above.
        unsafe { libc::nice(1) };
        for _ in 0..rng.u8(..4) {
            match rng.u8(..5) {
                0 => count(world, &mut rng),
                1 => drop(take_turns(&mut rng)),
                2 => close_under_a_reader(&mut rng),
                3 => share_a_block(&mut rng),
                _ => drop(Handle::current().unwrap().dump()),
            }
            assert_eq!(priority(), before + 1);
        }
        world.pinned.fetch_add(1, SeqCst);
    };
    scope(|scope| drop(scope.spawn(pinned)));
    assert_eq!(priority(), before);
}

/// Sleeps with one of C's mutexes, for which the others wait in the kernel.
fn hold_c_mutex(world: &World, rng: &mut Rng) {
    // SAFETY: the mutex is initialised and does not move, and its owner unlocks it.
    unsafe {
        assert_eq!(libc::pthread_mutex_lock(world.c_mutex.0.get()), 0);
        drop(sleep(rng.u32(..2) * MS));
        assert_eq!(libc::pthread_mutex_unlock(world.c_mutex.0.get()), 0);
    }
}

fn act(world: &World, mut rng: Rng) -> Result<(), Cancelled> {
    thread_local!(static MARK: Cell<u64> = const { Cell::new(0) });
    let (mark, id, rng) = (rng.u64(1..), thread::current().id(), &mut rng);
    assert_eq!(MARK.replace(mark), 0);
    loop {
        match rng.u8(..66) {
            0 => drop(Handle::current().unwrap().dump()),
            1..8 => count(world, rng),
            8..20 => take_turns(rng)?,
            20..28 => close_under_a_reader(rng),
            28..34 => share_a_block(rng),
            34..44 => (0..rng.u32(..2000)).for_each(|_| yield_now()),
            44..50 => drop(withy::with_timeout(rng.u32(..3) * MS, || take_turns(rng))),
            50..54 => get_pinned(world, rng),
            54..57 => hold_c_mutex(world, rng),
            _ => sleep(rng.u32(..20) * MS)?,
        }
        assert_eq!((MARK.get(), thread::current().id()), (mark, id));
        withy::checkpoint()?;
    }
}

#[test]
fn nothing_is_lost_or_stuck() {
    let seconds = env::var("WITHY_STRESS_SECONDS").map_or(2, |it| it.trim().parse().unwrap());
    let (end, mut hand_offs, mut moves) = (Instant::now() + Duration::from_secs(seconds), 0, 0);
    let mut pinned = 0;
    for seed in seeds(1 << 20) {
        for workers in [1, 2, 8] {
            let (world, mut rng) = (Arc::<World>::default(), Rng::with_seed(seed));
            let shared = world.clone();
            let seen = adopting(workers, move || {
                for _ in 0..ACTORS {
                    let (world, rng) = (shared.clone(), rng.fork());
                    spawn(move || (act(&world, rng), world.ended.fetch_add(1, SeqCst)));
                }
                sleep(rng.u32(50..400) * MS).unwrap();
                metrics()
            });
            assert_eq!(world.ended.load(SeqCst), ACTORS, "an actor has panicked");
            let counts = [*world.std_count.lock().unwrap(), *world.withy_count.lock().unwrap()];
            assert_eq!(counts, [world.counted.load(SeqCst); 2]);
            (hand_offs, moves) = (hand_offs + seen.hand_offs, moves + seen.moves);
            pinned += world.pinned.load(SeqCst);
        }
        if Instant::now() > end && hand_offs > 0 && moves > 0 && pinned > 0 {
            return println!("{hand_offs} hand-offs, {moves} moves and {pinned} pinned threads");
        }
    }
}
