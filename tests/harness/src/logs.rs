//! A logger that keeps what it is told.

use std::sync::{Mutex, OnceLock};

use log::{LevelFilter, Log, Metadata, Record};

struct Keeper(Mutex<Vec<String>>);

static KEEPER: Keeper = Keeper(Mutex::new(Vec::new()));
static BEFORE_EACH: OnceLock<fn()> = OnceLock::new();

impl Log for Keeper {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        let line = format!("{} {}", record.level(), record.args());
        BEFORE_EACH.get().inspect(|hook| hook());
        self.0.lock().unwrap().push(line);
    }

    fn flush(&self) {}
}

/// Starts keeping the log. A process has one logger, so call this inside [`alone`](crate::alone).
pub fn capture_logs(level: LevelFilter) {
    let _ = log::set_logger(&KEEPER);
    log::set_max_level(level);
}

/// [`capture_logs`], with a logger that calls `hook` before it keeps each record.
pub fn capture_logs_with(level: LevelFilter, hook: fn()) {
    BEFORE_EACH.set(hook).expect("a process has one logger");
    capture_logs(level);
}

/// The log so far, each record as `LEVEL message`.
pub fn logs() -> Vec<String> {
    KEEPER.0.lock().unwrap().clone()
}
