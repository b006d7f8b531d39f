//! The scheduler's log lines. A logger is a user's code, which may wait for a task. So a worker never
//! calls it: it queues the line for a thread that starts with the first one.

use std::sync::Arc;
use std::{fmt, mem, thread};

use crate::engine::base::Mutex;
use crate::engine::base::log::{self, Level};
use crate::engine::sys::SignalMask;
use crate::engine::task::{State as TaskState, Status, unpatched};
use crate::engine::wake::Parker;

/// While this many lines wait for the logger, further ones are only counted.
const MOST_LINES: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct LogQueue(Arc<(Mutex<State>, Parker)>);

#[derive(Default)]
struct State {
    lines: Vec<(Level, String)>,
    dropped: usize,
    thread: Option<thread::JoinHandle<()>>,
}

impl LogQueue {
    #[inline]
    pub(crate) fn log(&self, level: Level, line: fmt::Arguments<'_>) {
        if log::is_wanted(level) {
            self.push(level, line.to_string());
        }
    }

    /// At `trace`, logs the end of a turn, in which the task did this; or with `None`, the start of one.
    #[inline]
    pub(crate) fn trace_turn(&self, task: &Status, verb: Option<&str>) {
        #[cold]
        fn trace(log: &LogQueue, task: &Status, verb: Option<&str>) {
            let what = match verb {
                None if task.state() == TaskState::Woken => "wakes".to_owned(),
                None => return,
                Some("waits") => format!("waits for {}", task.waiting()),
                Some(verb) => verb.to_owned(),
            };
            log.push(Level::Trace, format!("{} {what}", task.header()));
        }
        if log::max_level() == Level::Trace {
            trace(self, task, verb);
        }
    }

    #[cold]
    fn push(&self, level: Level, line: String) {
        let mut state = self.0.0.lock();
        match state.lines.len() {
            MOST_LINES => state.dropped += 1,
            _ => state.lines.push((level, line)),
        }
        if state.thread.is_none() {
            let (this, builder) = (Self(self.0.clone()), thread::Builder::new());
            let serve = move || {
                SignalMask::FROM_OUTSIDE.install();
                while this.write_lines() {
                    this.0.1.park(None)
                }
            };
            // If the system refuses it, the lines wait for a later try, `write_if_refused` or `close`.
            state.thread = unpatched(|| builder.name("withy-log".to_owned()).spawn(serve)).ok();
        }
        self.0.1.nudge();
    }

    /// Writes the lines on the caller's thread, if the system has refused the log its own.
    pub(crate) fn write_if_refused(&self) {
        let state = self.0.0.lock();
        if state.thread.is_none() && !state.lines.is_empty() {
            drop(state);
            self.write_lines();
        }
    }

    /// Says whether the thread should wait for more.
    fn write_lines(&self) -> bool {
        let mut state = self.0.0.lock();
        let (lines, dropped) = (mem::take(&mut state.lines), mem::take(&mut state.dropped));
        let is_open = state.thread.is_some();
        drop(state);
        for (level, line) in lines {
            log::log!(target: "withy_runtime::scheduler", level, "{line}");
        }
        if dropped > 0 {
            log::warn!(
                "{dropped} lines of the scheduler's were dropped, since the logger is too slow"
            );
        }
        is_open
    }

    /// Writes what is left, and ends the thread.
    pub(crate) fn close(&self) {
        let thread = self.0.0.lock().thread.take();
        self.0.1.nudge();
        drop(thread.map(thread::JoinHandle::join));
        self.write_lines();
    }
}
