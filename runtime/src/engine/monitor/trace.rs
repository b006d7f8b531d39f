//! Backtraces of suspended tasks: taken on the worker as bare addresses, and resolved off it.

use std::{fmt, ptr};

use crate::engine::stack::Stack;
use crate::engine::sys;

const MOST_FRAMES: usize = 128;
const SPARE_STACK_SIZE: usize = 256 << 10;

/// Return addresses, innermost first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Trace(pub(super) Vec<usize>);

/// Makes a function that gives its caller's return addresses. The unwinder runs on a spare stack: the
/// task's may be nearly full, and would keep the pages that it touched.
pub(super) fn tracer() -> impl FnMut() -> Vec<usize> + Send {
    let mut spare = Stack::new(SPARE_STACK_SIZE).map(Stack::warmed).ok();
    move || {
        sys::keep_frame_pointer();
        let mut frames = Vec::new();
        let note = |frame: &backtrace::Frame| {
            frames.push(frame.ip().addr());
            frames.len() < MOST_FRAMES
        };
        // `backtrace::trace` would wait for the lock that printing a dump holds while it reads symbols.
        if let Some(spare) = &mut spare {
            #[allow(unsafe_code)]
            // SAFETY: this is `_Unwind_Backtrace` or `RtlVirtualUnwind`, which any threads may call at once.
            corosensei::on_stack(spare, || unsafe { backtrace::trace_unsynchronized(note) });
        }
        frames
    }
}

impl Trace {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A call in a backtrace. Without debug information it has no file, and inlined calls are missing.
struct Frame {
    name: String,
    place: Option<(String, u32)>,
}

impl Frame {
    /// Whether it is part of switching stacks, catching panics or tracing, which every task has alike.
    fn is_plumbing(&self) -> bool {
        let name = self.name.trim_start_matches('<');
        let with_slashes = |path: &str| path.replace(std::path::MAIN_SEPARATOR, "/");
        let file = with_slashes(self.place.as_ref().map_or("", |(file, _)| file));
        let own_file = file.split_once(with_slashes(file!()).trim_end_matches("monitor/trace.rs"));
        let in_engine = (own_file.map(|(_, file)| file.to_owned()))
            .or_else(|| Some(name.strip_prefix("withy_runtime::engine::")?.replace("::", "/")));
        MODULES.into_iter().any(|module| name.starts_with(module))
            || FILES.into_iter().any(|part| file.contains(part))
            || in_engine.is_some_and(|path| !WAITS.into_iter().any(|wait| path.starts_with(wait)))
    }
}

/// The parts of the engine whose frames say how a task came to wait.
const WAITS: [&str; 8] = [
    "abandonable",
    "blocking",
    "generator",
    "spawn/join",
    "spawn/park",
    "spawn/scope",
    "time",
    "wait/latch",
];
const MODULES: [&str; 9] = [
    "__rust_try",
    "backtrace::",
    "core::ops::function",
    "core::panic",
    "corosensei::",
    "stack_call_trampoline",
    "stack_init_trampoline",
    "std::panic",
    "std::thread::local",
];
const FILES: [&str; 6] = [
    "/backtrace-0.",
    "/core/src/ops/function.rs",
    "/core/src/panic/",
    "/corosensei-0.",
    "/std/src/panic",
    "/std/src/thread/local.rs",
];

fn resolve(address: usize) -> Vec<Frame> {
    let mut calls = Vec::new();
    backtrace::resolve(ptr::without_provenance_mut(address), |symbol| {
        let place = symbol.filename().map(|file| file.display().to_string()).zip(symbol.lineno());
        calls.extend(symbol.name().map(|name| Frame { name: format!("{name:#}"), place }));
    });
    if calls.is_empty() {
        calls.push(Frame { name: format!("{address:#x}"), place: None });
    }
    calls
}

/// One line for each call, from the wait out to the task's closure.
impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut calls: Vec<_> = self.0.iter().copied().flat_map(resolve).collect();
        // The unwinder goes on from the start of the task into its worker or its thread.
        let base = calls.iter().rposition(|call| call.name.ends_with("run_task"));
        calls.truncate(base.unwrap_or(calls.len()));
        // A running task is traced in a signal handler, whose frame the kernel has put above libc's stub.
        let handler = calls.iter().position(|call| call.name.ends_with("write_frames"));
        calls.drain(..handler.map_or(0, |place| calls.len().min(place + 2)));
        calls.iter().filter(|call| !call.is_plumbing()).try_for_each(|call| match &call.place {
            Some((file, line)) => writeln!(f, "      {} at {file}:{line}", call.name),
            None => writeln!(f, "      {}", call.name),
        })
    }
}
