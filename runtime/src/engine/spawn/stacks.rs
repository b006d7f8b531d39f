//! Getting a stack when they run short, and reporting one that overflows.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use crate::engine::stack::{self, Stack};
use crate::engine::sys;
use crate::engine::task::Ambient;
use crate::engine::worker::{Message, Shared, current};

/// How long a spawn that finds no stack waits for the other workers to give up theirs.
const COLLECT_TIME: Duration = Duration::from_millis(5);

/// See `current::take_stack`. At the system's limit, what the workers have cached may be all that is
/// left. `runtime` is the caller's own unless it is given.
pub(crate) fn take_stack(
    runtime: Option<&Arc<Shared>>,
    size: usize,
    is_for_task: bool,
) -> io::Result<Stack> {
    current::take_stack(size, is_for_task).or_else(|_| {
        let (own, pending, began) = (current::free_stacks(), Arc::new(()), Instant::now());
        let own =
            own.filter(|_| runtime.is_none_or(|it| !current::is_in_runtime_other_than(Some(it))));
        if let Some(runtime) = runtime.cloned().or_else(current::shared) {
            let others = runtime.workers.iter().filter(|worker| Some(worker.index) != own);
            others.for_each(|worker| _ = worker.mailbox.post(Message::FreeStacks(pending.clone())));
        }
        while Arc::strong_count(&pending) > 1 && began.elapsed() < COLLECT_TIME {
            thread::yield_now();
        }
        // A free stack of this size must be taken before it is unmapped: a new mapping may be refused.
        current::take_stack(size, is_for_task).or_else(|_| {
            stack::unmap_unused();
            current::take_stack(size, is_for_task)
        })
    })
}

/// Turns a fault in a stack's guard page into a message that names the task, and an abort.
pub(crate) fn report_overflows() {
    sys::handle_faults(abort_if_overflow);
}

/// It runs in a signal handler, so it reads only `const` thread-locals, and neither locks nor allocates.
#[allow(unsafe_code)]
fn abort_if_overflow(address: usize) {
    // SAFETY: the interrupted coroutine's own ambient is alive, and nothing here emits.
    let mut ambients =
        iter::successors(unsafe { Ambient::current().as_ref() }, |it| unsafe { it.resumer() });
    let is_hit = |it: &&Ambient| {
        !it.stack.is_empty()
            && it.stack.start.wrapping_sub(address).wrapping_sub(1) < sys::guard_size()
    };
    let Some(ambient) = ambients.find(is_hit) else { return };
    let advice = "recurse less, or raise `stack_size` on the `Runtime` or the `task::Builder`";
    let abort = |who: std::fmt::Arguments<'_>| {
        sys::abort_with(format_args!(
            "withy: stack overflow: {who} has overflowed its stack; {advice}"
        ))
    };
    let part = if ambient.header().is_some() { "" } else { "a generator in " };
    match current::header() {
        Some(task) => {
            abort(format_args!("{part}{}, spawned at {},", task.display_at_once(), task.spawned_at))
        }
        None => abort(format_args!("a generator")),
    }
}
