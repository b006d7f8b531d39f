//! The option of virtual threads: tasks that have thread-locals of their own, and so are tied to no worker's
//! kernel thread.
//!
//! A [`VirtualThread`](thread::VirtualThread) is one thread to every library. Its tasks are the one that it
//! was spawned for, and those which that spawns locally. Its thread-locals are a TLS block, which
//! `withy-patch` supplies, or else those of a kernel thread of its own.
//!
//! | File | Job |
//! |---|---|
//! | `thread`, `task` | What a virtual thread and each of its tasks carry. |
//! | `turn` | How a worker gives one of them a turn. Start here. |
//! | `gate`, `hand_off` | Passing the worker to a spare thread, when a turn lasts too long. |
//! | `away`, `own_thread`, `spares` | Turns on a kernel thread other than the worker's. |
//! | `moving`, `trail` | Moving to another worker. |
//! | `signal_masks` | Which signals each kernel thread blocks. |
//! | `caller` | What the running task, or a hook in it, may ask. |
#![allow(unsafe_code)]

mod away;
mod caller;
mod gate;
mod hand_off;
mod moving;
mod own_thread;
mod signal_masks;
mod spares;
mod task;
mod thread;
mod trail;
mod turn;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

pub(crate) use self::caller::{Arming, arm_later, has_own_locals, home, pin, post_home};
pub use self::caller::{as_hook, entering_kernel, is_on_tls_block, is_pinned};
pub(crate) use self::caller::{borrow_worker, return_worker};
pub(crate) use self::caller::{is_inside_scheduler, is_using_worker};
use self::gate::Gate;
pub(crate) use self::hand_off::HandOff;
use self::moving::{Moves, Parcel};
use self::signal_masks::{Receipt, RootMask};
pub use self::signal_masks::{change_signal_mask, is_in_fault_handler, signal_mask};
use self::spares::Spares;
pub(crate) use self::task::{PerTask, VirtualTask};
pub use self::thread::{NewBlock, TlsBlock};
pub(crate) use self::turn::Turn;
use super::base::Count;
use super::base::atomic::{AtomicU64, AtomicUsize};
use super::sys::FloatModes;
use super::worker::{Fiber, Key, Request, Shared, Unstarted};

/// What std gives a thread.
pub(crate) const THREAD_STACK_SIZE: usize = 2 << 20;

/// Where a runtime's virtual threads get their thread-locals.
pub(crate) enum Locals {
    TlsBlocks(NewBlock),
    KernelThreads,
}

/// What the threads of a runtime share.
pub(crate) struct PerRuntime {
    locals: Locals,
    spares: Arc<Spares>,
    root_mask: RootMask,
    /// A warning may be waiting for want of a thread.
    wants_log: std::sync::atomic::AtomicBool,
    /// For tests that count on the order of tasks: a worker waits for the end of each turn, however long.
    in_order: bool,
    /// The workers that have not retired.
    workers_left: AtomicUsize,
}

impl PerRuntime {
    pub(crate) fn new(locals: Locals, workers: usize, in_order: bool) -> Self {
        let spares = Spares::new((0, usize::MAX), false);
        Self {
            locals,
            spares,
            root_mask: RootMask::new(),
            wants_log: false.into(),
            in_order,
            workers_left: AtomicUsize::new(workers),
        }
    }

    /// Joins the spare threads, once the runtime is over.
    pub(crate) fn close(&self) {
        self.spares.close();
    }
}

/// What only the thread that has the worker uses.
#[derive(Default)]
pub(crate) struct PerWorker {
    /// The task that the gate is open for.
    running: Cell<Option<Rc<Fiber>>>,
    moves: Moves,
}

/// What other threads see of a worker.
#[derive(Default)]
pub(crate) struct PerRemote {
    gate: Gate,
    /// The last turn whose task said that it was about to block in the kernel.
    blocking_turn: AtomicU64,
    /// The turn that a spare thread has been called for, unless that spare has found the gate closed.
    called_turn: AtomicU64,
    /// How many tasks have moved to this worker, and how often it has been handed off.
    pub(crate) moves: Count,
    pub(crate) hand_offs: Count,
}

/// What another thread asks of a worker.
pub(crate) enum Message {
    /// The task with this key was away, and has ended its turn with this request.
    CameBack { key: Key, request: Request, was_long: bool },
    /// A task of yours that is away has spawned this one locally.
    Spawned(Unstarted),
    /// This task has moved to you.
    Arrived(Parcel),
    /// The task that had this key before it moved has ended.
    FreeSlot(Key),
    /// Install the root's signal mask.
    RootHasNewMask(Option<Receipt>),
}

/// For a thread that is about to run a worker.
pub(crate) fn prepare_thread(runtime: &Shared) {
    if let Some(threads) = &runtime.virtual_threads {
        // The thread is withy's own, and has inherited both of these from whoever started it.
        FloatModes::DEFAULT.install();
        threads.install_idle_mask();
    }
}

fn of(runtime: &Shared) -> &PerRuntime {
    runtime.virtual_threads.as_ref().expect("the runtime has virtual threads")
}
