//! Finding and reporting a cycle of tasks or threads, each waiting for a lock that the next holds.
//!
//! Every member of a cycle waits while it holds a lock. So only such a waiter enters the graph, for as
//! long as it is in its lock's queue, and the one that closes a cycle finds it. A lock that is free, or
//! a waiter that holds nothing, costs nothing here.
//!
//! A waiter waits for all the holders of its lock. That is so even for a reader among readers, since it
//! has queued behind a writer. The graph's lock is taken under a queue's, and never the other way round.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::thread::{self, Thread};
use std::{fmt, iter};

use log::Level;
use slab::Slab;
use smallvec::SmallVec;

use crate::engine::base::{LeanArc, Mutex, shared_static};
use crate::engine::task::{Ambient, Header};
use crate::engine::worker::current;

/// After this many reports, a program that times out of cycles again and again gets ever fewer.
const ALWAYS_REPORTED: u64 = 8;

shared_static! {
    static GRAPH: Mutex<Graph> =
        Mutex::new(Graph { waiters: Slab::new(), holders: BTreeSet::new(), cycles: 0 });
}

/// Locks are known by their addresses.
struct Graph {
    waiters: Slab<Waiter>,
    /// Each lock that a waiter holds, with that waiter's key.
    holders: BTreeSet<(usize, usize)>,
    /// How many have been found.
    cycles: u64,
}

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

/// A waiter's place in the graph. It must be dropped as the waiter leaves its lock's queue.
pub(super) struct Node(usize);

/// Waiters, each of which wants a lock that the next holds, and the last one that the first holds.
pub(super) struct Cycle(Vec<Waiter>);

/// Notes that the caller is about to wait for the lock at `wants`. Gives the cycle to report, if any.
pub(super) fn note_wait(wants: usize) -> (Option<Node>, Option<Cycle>) {
    let mut holds = SmallVec::new();
    Ambient::with(|own| {
        #[allow(unsafe_code)]
        // SAFETY: nothing here runs a user's code.
        let outwards = iter::successors(Some(own), |ambient| unsafe { ambient.resumer() });
        holds.extend(outwards.flat_map(|ambient| ambient.held_locks.iter()));
    });
    if holds.is_empty() {
        return (None, None);
    }
    let who = current::header().map_or_else(|| Who::Thread(thread::current()), Who::Task);
    let mut graph = GRAPH.lock();
    let key = graph.waiters.vacant_key();
    graph.holders.extend(holds.iter().map(|&lock| (lock, key)));
    graph.waiters.insert(Waiter { who, holds, wants });
    let cycle = graph.cycle_through(key).filter(|_| {
        graph.cycles += 1;
        graph.cycles <= ALWAYS_REPORTED || graph.cycles.is_power_of_two()
    });
    (Some(Node(key)), cycle)
}

impl Graph {
    fn cycle_through(&self, start: usize) -> Option<Cycle> {
        // Each waiter that has been reached, with the one that waits for it.
        let (mut reached_from, mut pending) = (BTreeMap::new(), vec![start]);
        while let Some(waiter) = pending.pop() {
            let lock = self.waiters[waiter].wants;
            for &(_, holder) in self.holders.range((lock, 0)..=(lock, usize::MAX)) {
                if holder == start {
                    let back = iter::successors(Some(waiter), |it| reached_from.get(it).copied());
                    let mut members: Vec<_> = back.map(|key| self.waiters[key].clone()).collect();
                    members.reverse();
                    return Some(Cycle(members));
                } else if let Entry::Vacant(entry) = reached_from.entry(holder) {
                    entry.insert(waiter);
                    pending.push(holder);
                }
            }
        }
        None
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let mut graph = GRAPH.lock();
        let waiter = graph.waiters.remove(self.0);
        waiter.holds.iter().for_each(|&lock| _ = graph.holders.remove(&(lock, self.0)));
    }
}

impl Cycle {
    /// A task leaves the logger to the runtime's thread, since it may want a lock of the cycle.
    pub(super) fn report(&self) {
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
