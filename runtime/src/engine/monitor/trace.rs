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
    "spawn/parking",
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

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Some((file, line)) => write!(f, "{} at {file}:{line}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// A trace with its symbols, from the wait out to the task's closure.
pub(super) struct Calls(Vec<Frame>);

impl Trace {
    pub(super) fn resolve(&self) -> Calls {
        let mut calls: Vec<_> = self.0.iter().copied().flat_map(resolve).collect();
        // The unwinder goes on from the start of the task into its worker or its thread. std enters the
        // closure of an adopted thread through the second of these.
        for base in ["run_task", "__rust_begin_short_backtrace"] {
            calls.truncate(
                calls.iter().rposition(|it| it.name.contains(base)).unwrap_or(calls.len()),
            );
        }
        // A running task is traced in a signal handler, whose frame the kernel has put above libc's stub.
        let handler = calls.iter().position(|call| call.name.ends_with("write_frames"));
        calls.drain(..handler.map_or(0, |place| calls.len().min(place + 2)));
        calls.retain(|call| !call.is_plumbing());
        Calls(calls)
    }
}

impl Calls {
    /// What an adopted thread was started with, unless the compiler has inlined that into std.
    pub(super) fn thread_body(&self) -> Option<impl fmt::Display> {
        let is_own = |name: &str| !["std::", "withy"].iter().any(|it| name.starts_with(it));
        self.0.last().filter(|call| is_own(call.name.trim_start_matches('<')))
    }
}

impl fmt::Display for Calls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|call| writeln!(f, "      {call}"))
    }
}
