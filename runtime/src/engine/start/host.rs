//! Starting a runtime's threads, and ending them with nothing left behind.
#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;
use std::time::Duration;

use log::Level;

use crate::engine::base::thread;
use crate::engine::monitor::{self, Watchdog};
use crate::engine::spawn::{self, Options};
use crate::engine::stack::{self, Stack};
use crate::engine::sys::SignalMask;
use crate::engine::task::{Cause, Role, Runnable};
use crate::engine::thread_state::Spans;
use crate::engine::virtual_threads::VirtualTask;
use crate::engine::wait;
use crate::engine::worker::{Hold, Seat, Settings, Shared, Unstarted, current};

/// The root stands in for `main`, so it gets at least the stack that `main` usually has.
const ROOT_STACK_SIZE: usize = 8 << 20;

pub(crate) struct Plan {
    pub(super) settings: Settings,
    pub(super) stall_warning: Option<Duration>,
}

/// # Safety
///
/// If the plan has virtual threads, `root` and its result must be `Send`.
#[track_caller]
pub(crate) unsafe fn run<T>(plan: io::Result<Plan>, root: impl FnOnce() -> T) -> io::Result<T> {
    assert!(
        !current::is_task(),
        "cannot run a withy runtime inside a task: call the function, or `withy::spawn` it"
    );
    // The caller's spans go with the root, and come back from it.
    let mut spans = Some(Spans::exit_to(None));
    let surroundings = wait::Surroundings::of_caller();
    let root = || {
        if let Some(spans) = spans.take() {
            spans.enter();
        }
        let result = spawn::catch(|| surroundings.enter(root));
        spans = Some(Spans::exit_to(None));
        current::shared().inspect(|runtime| runtime.close());
        current::begin_closing();
        result
    };
    let options = Options { name: Some("root".to_owned()), role: Role::Bound, ..Options::new() };
    // SAFETY: `start` runs or drops it before it returns, and on this thread unless it is a virtual one.
    let (task, claim) = unsafe { spawn::new_task(options, root) };
    let ran = plan.and_then(|plan| start(plan, task));
    stack::unmap_unused();
    let result = ran.map(|()| claim.take().flatten());
    if let Some(spans) = spans {
        spans.enter();
    }
    match result {
        Ok(result) => Ok(result.unwrap_or_else(|payload| spawn::resume_panic(payload))),
        Err(error) => {
            Err(io::Error::new(error.kind(), format!("cannot start the withy runtime: {error}")))
        }
    }
}

fn start(Plan { settings, stall_warning }: Plan, task: Runnable) -> io::Result<()> {
    spawn::report_overflows();
    monitor::name_tasks_in_panics();
    let runtime = Shared::new(settings)?;
    let (header, size) = (task.header().clone(), runtime.stack_size.max(ROOT_STACK_SIZE));
    let virtual_task = VirtualTask::new(&runtime, &header, size)?;
    virtual_task.as_ref().inspect(|it| it.mark_as_root());
    let stack = Stack::new(virtual_task.as_ref().map_or(size, |it| it.fiber_stack_size(size)))?;
    let root = Unstarted { task, stack, hold: Hold::ByWorker, virtual_task };
    let Some(threads) = &runtime.virtual_threads else {
        return host(runtime, stall_warning, root);
    };
    threads.mask_pools(&runtime);
    // Adopted threads go on after `run`, so the first worker cannot be the caller.
    let own = runtime.clone();
    let first = worker_thread(0).spawn(move || {
        // The threads that this one starts inherit it.
        SignalMask::FROM_OUTSIDE.install();
        host(own, stall_warning, root)
    })?;
    threads.follow_root_until(&runtime.shutdown.settled, &runtime.log);
    if runtime.shutdown.is_over() || !header.finished.is_set() {
        return first.join().unwrap_or_else(|payload| spawn::resume_panic(payload));
    }
    Ok(())
}

/// Starts the other threads, and is the first worker until the runtime is over.
fn host(runtime: Arc<Shared>, stall_warning: Option<Duration>, root: Unstarted) -> io::Result<()> {
    let (mut workers, mut watchdog) = (Vec::new(), None);
    let mut prepare = || {
        let seats = (0..runtime.workers.len()).map(|index| Seat::new(&runtime, index));
        let mut seats = seats.collect::<io::Result<Vec<_>>>()?;
        watchdog = Watchdog::start(&runtime, &seats, stall_warning)?;
        runtime.pool.start_minimum()?;
        for (index, seat) in (1..).zip(seats.split_off(1)) {
            workers.push(worker_thread(index).spawn(move || current::run(seat, None))?);
            runtime.shutdown.hold_early(1);
        }
        Ok(seats.remove(0))
    };
    let ran = prepare().map(|seat| {
        let header = root.task.header();
        runtime.log.log(Level::Trace, format_args!("{header} is spawned at {}", header.spawned_at));
        current::run(seat, Some(root));
    });
    if ran.is_err() {
        runtime.close();
        runtime.release(Hold::Early);
    }
    // This thread may have been left behind, with its worker going on elsewhere.
    runtime.virtual_threads.as_ref().inspect(|_| SignalMask::FROM_OUTSIDE.install());
    wait::wait_for_latch_regardless(&runtime.shutdown.over, Cause::Task.into());
    workers.into_iter().for_each(|worker| drop(worker.join()));
    runtime.pool.close();
    drop(watchdog);
    runtime.virtual_threads.as_ref().inspect(|it| it.close());
    runtime.log.close();
    ran
}

fn worker_thread(index: usize) -> thread::Builder {
    thread::Builder::new().name(format!("withy-worker-{index}"))
}
