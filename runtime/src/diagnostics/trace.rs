//! Backtraces of suspended tasks: taken on the worker as bare addresses, and resolved off it.

use std::cell::RefCell;
use std::fmt;
use std::ptr;

use crate::scheduler::{Fiber, Worker};
use crate::stack::Stack;

const MOST_FRAMES: usize = 128;
const SPARE_STACK_SIZE: usize = 256 << 10;

/// Return addresses, innermost first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Trace(Vec<usize>);

thread_local! {
    /// What `Tracer::trace` and `unwind`, on the task's side of the switch, pass each other.
    static VISIT: RefCell<(Option<Stack>, Vec<usize>)> = const { RefCell::new((None, Vec::new())) };
}

/// Traces one worker's tasks.
pub(super) struct Tracer(());

impl Tracer {
    pub(super) fn new(worker: &Worker) -> Self {
        VISIT.with_borrow_mut(|(spare, _)| *spare = worker.take_stack(SPARE_STACK_SIZE).ok());
        Self(())
    }

    pub(super) fn trace(&self, task: &Fiber) -> Trace {
        task.visit(unwind);
        Trace(VISIT.with_borrow_mut(|(_, frames)| std::mem::take(frames)))
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        VISIT.with_borrow_mut(|(spare, _)| *spare = None);
    }
}

/// The unwinder runs on a spare stack: the task's may be nearly full, and would keep the pages it touched.
#[inline(never)]
fn unwind() {
    VISIT.with_borrow_mut(|(spare, frames)| {
        let Some(spare) = spare else { return };
        corosensei::on_stack(spare, || {
            backtrace::trace(|frame| {
                frames.push(frame.ip().addr());
                frames.len() < MOST_FRAMES
            });
        });
    });
}

impl Trace {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// One line for each function, from the call into withy out to the task's closure.
impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut calls = Vec::new();
        for &address in &self.0 {
            let known = calls.len();
            backtrace::resolve(ptr::without_provenance_mut(address), |symbol| {
                let Some(name) = symbol.name() else { return };
                let place = symbol.filename().zip(symbol.lineno());
                let place = place.map(|(file, line)| format!(" at {}:{line}", file.display()));
                calls.push((format!("{name:#}"), place.unwrap_or_default()));
            });
            if calls.len() == known {
                calls.push((format!("{address:#x}"), String::new()));
            }
        }
        // What is cut is the same for every task: the tracing, and the worker that it links to.
        let find = |part: &str| calls.iter().position(|(name, _)| name.contains(part));
        let start = find("diagnostics::trace::unwind::").map_or(0, |at| at + 1);
        let end = find("stack_init_trampoline").unwrap_or(calls.len()).max(start);
        let plumbing = |name: &str| {
            ["corosensei::", "withy_runtime::scheduler::", "withy_runtime::diagnostics::"]
                .iter()
                .chain(&[
                    "std::panic",
                    "std::thread::local",
                    "core::panic",
                    "stack_call_",
                    "__rust_try",
                ])
                .any(|prefix| name.trim_start_matches('<').starts_with(prefix))
        };
        let mut shown = calls[start..end].iter().filter(|(name, _)| !plumbing(name));
        shown.try_for_each(|(name, place)| writeln!(f, "      {name}{place}"))
    }
}
