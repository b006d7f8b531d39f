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
use crate::engine::task::{Cause, Role, Runnable, SharedBlock};
use crate::engine::thread_state::Spans;
use crate::engine::wait;
use crate::engine::worker::{HandOff, Hold, Seat, Settings, Shared, Spares, Unstarted, current};

/// The root stands in for `main`, so it gets at least the stack that `main` usually has.
const ROOT_STACK_SIZE: usize = 8 << 20;

pub(crate) struct Plan {
    pub(super) settings: Settings,
    pub(super) stall_warning: Option<Duration>,
}

/// # Safety
///
/// If the plan has blocks, `root` and its result must be `Send`.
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
    // SAFETY: `start` runs or drops it before it returns, and on this thread unless there are blocks.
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
    let block = runtime.new_block.as_ref().map(|new| new().map(SharedBlock::new)).transpose()?;
    let (header, stack) =
        (task.header().clone(), Stack::new(runtime.stack_size.max(ROOT_STACK_SIZE))?);
    let root = Unstarted { task, stack, hold: Hold::ByWorker, block };
    if runtime.new_block.is_none() {
        return host(runtime, stall_warning, root);
    }
    // Adopted threads go on after `run`, so the first worker cannot be the caller.
    let own = runtime.clone();
    let first = worker_thread(0).spawn(move || host(own, stall_warning, root))?;
    wait::wait_for_latch_regardless(&runtime.shutdown.settled, Cause::Task.into());
    if runtime.shutdown.is_over() || !header.finished.is_set() {
        return first.join().unwrap_or_else(|payload| spawn::resume_panic(payload));
    }
    Ok(())
}

/// Starts the other threads, and is the first worker until the runtime is over.
fn host(runtime: Arc<Shared>, stall_warning: Option<Duration>, root: Unstarted) -> io::Result<()> {
    let (mut workers, mut watchdog) = (Vec::new(), None);
    let spares = Spares::new((0, usize::MAX), false);
    let mut prepare = || {
        let seats = (0..runtime.workers.len()).map(|index| Seat::new(&runtime, index));
        let mut seats = seats.collect::<io::Result<Vec<_>>>()?;
        let standbys =
            seats.iter().map(Seat::standby).collect::<Option<_>>().filter(|_| runtime.hands_off);
        let hand_off = standbys.map(|all| HandOff::new(runtime.clone(), spares.clone(), all));
        if stall_warning.is_some() || hand_off.is_some() {
            let limit = stall_warning.unwrap_or(Duration::MAX);
            watchdog = Some(Watchdog::start(&runtime, limit, hand_off)?);
        }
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
    wait::wait_for_latch_regardless(&runtime.shutdown.over, Cause::Task.into());
    workers.into_iter().for_each(|worker| drop(worker.join()));
    runtime.pool.close();
    drop(watchdog);
    spares.close();
    runtime.log.close();
    ran
}

fn worker_thread(index: usize) -> thread::Builder {
    thread::Builder::new().name(format!("withy-worker-{index}"))
}
