//! Finding and reporting a cycle of tasks or threads, each waiting for a lock that the next holds.
//!
//! Every member of a cycle waits while it holds a lock. So only such a waiter enters the graph, for as
//! long as it is asleep in its lock's queue, and the one that closes a cycle finds it. A lock that is free, or
//! a waiter that holds nothing, costs nothing here.
//!
//! A waiter waits for all the holders of its lock. That holds even for a reader while readers have the
//! lock, since it is then behind a writer.
//! The graph's lock is taken under a queue's, and never the other way round.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::{self, Thread};
use std::{fmt, iter, ptr};

use slab::Slab;
use smallvec::SmallVec;

use crate::engine::base::log::{self, Level};
use crate::engine::base::{LeanArc, Mutex, shared_static};
use crate::engine::task::{Ambient, Header, HeldLocks};
use crate::engine::worker::current;

/// After this many reports, a program that times out of cycles again and again gets ever fewer.
const ALWAYS_REPORTED: u64 = 8;

shared_static! {
    static GRAPH: Mutex<Graph> =
        Mutex::new(Graph { waiters: Slab::new(), holders: Links::new(), wanters: Links::new(), cycles: 0 });
}

/// Locks are known by their addresses.
struct Graph {
    waiters: Slab<Waiter>,
    /// Each lock that a waiter holds.
    holders: Links,
    /// Each lock that a waiter waits for.
    wanters: Links,
    /// How many cycles have been found.
    cycles: u64,
}

/// Pairs of a lock and a waiter's key.
type Links = BTreeSet<(usize, usize)>;

#[derive(Clone)]
struct Waiter {
    who: Who,
    holds: SmallVec<[usize; 4]>,
    wants: usize,
}

#[derive(Clone)]
enum Who {
    Task(LeanArc<Header>),
    Thread(Thread),
}

/// A lock's entry in the list of the coroutine that took it.
#[derive(Clone, Copy)]
pub(crate) struct HeldLock {
    /// The address of that list.
    list: usize,
}

impl HeldLock {
    /// Notes that the caller has taken the lock at this address.
    #[inline]
    pub(crate) fn note(lock: usize) -> Self {
        Ambient::with(|Ambient { held_locks, .. }| {
            held_locks.replace(0, lock);
            Self { list: ptr::from_ref(held_locks).addr() }
        })
    }

    #[inline]
    pub(crate) fn release(self, lock: usize) {
        Ambient::with(|Ambient { held_locks, .. }| {
            if ptr::from_ref(held_locks).addr() == self.list {
                held_locks.replace(lock, 0);
            } else {
                HeldLocks::void_all();
            }
        });
    }

    /// The locks that the caller holds, with those of whoever is running its generator.
    #[allow(unsafe_code)]
    fn all() -> SmallVec<[usize; 4]> {
        Ambient::with(|own| {
            // SAFETY: nothing here runs a user's code.
            let outwards = iter::successors(Some(own), |it| unsafe { it.resumer() });
            outwards.flat_map(|ambient| ambient.held_locks.iter()).collect()
        })
    }
}

/// A waiter's place in the graph. It must be dropped as the waiter leaves its lock's queue.
pub(crate) struct Node(usize);

/// Waiters, each of which wants a lock that the next holds, and the last one that the first holds.
pub(crate) struct Cycle(Vec<Waiter>);

/// Notes that the caller is about to wait for the lock at `wants`. Gives the cycle to report, if any.
pub(crate) fn note_wait(wants: usize) -> (Option<Node>, Option<Cycle>) {
    let holds = HeldLock::all();
    if holds.is_empty() {
        return (None, None);
    }
    let who = current::header().map_or_else(|| Who::Thread(thread::current()), Who::Task);
    let mut graph = GRAPH.lock();
    let key = graph.waiters.vacant_key();
    graph.holders.extend(holds.iter().map(|&lock| (lock, key)));
    graph.wanters.insert((wants, key));
    graph.waiters.insert(Waiter { who, holds, wants });
    let cycle = graph.cycle_through(key).filter(|_| {
        graph.cycles += 1;
        graph.cycles <= ALWAYS_REPORTED || graph.cycles.is_power_of_two()
    });
    (Some(Node(key)), cycle)
}

impl Graph {
    /// Searches forwards and backwards in step, and stops when either finds that it cannot return to
    /// `start`. So to join a long chain of waiters at either end costs next to nothing.
    fn cycle_through(&self, start: usize) -> Option<Cycle> {
        let mut backwards = edges_from(start, |key| {
            self.waiters[key].holds.iter().flat_map(|&lock| linked(&self.wanters, lock))
        });
        let mut has_cycle = false;
        // Each waiter that has been reached, with the one that waits for it.
        let mut reached_from = BTreeMap::new();
        for (waiter, holder) in
            edges_from(start, |key| linked(&self.holders, self.waiters[key].wants))
        {
            if holder == start {
                let back = iter::successors(Some(waiter), |it| reached_from.get(it).copied());
                let mut members: Vec<_> = back.map(|key| self.waiters[key].clone()).collect();
                members.reverse();
                return Some(Cycle(members));
            }
            reached_from.entry(holder).or_insert(waiter);
            has_cycle = has_cycle || backwards.next()?.1 == start;
        }
        None
    }
}

fn linked(links: &Links, lock: usize) -> impl Iterator<Item = usize> {
    links.range((lock, 0)..=(lock, usize::MAX)).map(|&(_, key)| key)
}

/// Each edge that can be reached from `start`, once, depth first.
fn edges_from<I: Iterator<Item = usize>>(
    start: usize,
    neighbours: impl Fn(usize) -> I,
) -> impl Iterator<Item = (usize, usize)> {
    let (mut seen, mut path) = (BTreeSet::from([start]), vec![(start, neighbours(start))]);
    iter::from_fn(move || {
        loop {
            let (from, rest) = path.last_mut()?;
            let (from, Some(to)) = (*from, rest.next()) else {
                path.pop();
                continue;
            };
            if seen.insert(to) {
                path.push((to, neighbours(to)));
            }
            return Some((from, to));
        }
    })
}

impl Drop for Node {
    fn drop(&mut self) {
        let mut graph = GRAPH.lock();
        let waiter = graph.waiters.remove(self.0);
        graph.wanters.remove(&(waiter.wants, self.0));
        waiter.holds.iter().for_each(|&lock| _ = graph.holders.remove(&(lock, self.0)));
    }
}

impl Cycle {
    /// A task leaves the logger to the runtime's thread, since it may want a lock of the cycle.
    pub(crate) fn report(&self) {
        match current::shared() {
            Some(runtime) => runtime.log.log(Level::Warn, format_args!("{self}")),
            None => log::warn!("{self}"),
        }
    }
}

impl fmt::Display for Cycle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("deadlock among withy's locks; take them in one order, and each only once:")?;
        let holders = self.0.iter().cycle().skip(1);
        self.0.iter().zip(holders).try_for_each(|(Waiter { who, wants, .. }, holder)| {
            write!(f, "\n  {who}")?;
            if let Who::Task(task) = who {
                write!(f, ", spawned at {},", task.spawned_at)?;
            }
            write!(f, " waits for the lock at {wants:#x}, which {} holds", holder.who)
        })
    }
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Task(task) => task.fmt(f),
            Self::Thread(thread) => match thread.name() {
                Some(name) => write!(f, "thread {name:?}"),
                None => write!(f, "thread {:?}", thread.id()),
            },
        }
    }
}
