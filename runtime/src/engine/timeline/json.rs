//! Writing a timeline in the Trace Event format.

use std::collections::HashSet;
use std::fmt::{self, Write as _};
use std::io::{self, BufWriter, Write};

use super::Timeline;
use super::record::{Outcome, Track, Turn};

/// The viewer's "processes": one for the workers' rows, and one with a row for each task that ran away.
const WORKERS: u8 = 1;
const AWAY: u8 = 2;

impl Timeline {
    /// Writes it in the Trace Event format, which [Perfetto](https://ui.perfetto.dev) opens.
    ///
    /// That is an object with `traceEvents`. Each turn is an `X` event with its task's name, in its worker's
    /// row. Its `args` say what the task did `then`, and how long it had been ready, in `ready_us`. A turn on
    /// a thread other than the worker's is in a row of its task's, and a hand-off is an `i` event. If turns
    /// were [dropped](Self::dropped), an `i` event says so where they begin.
    pub fn write_json(&self, out: impl Write) -> io::Result<()> {
        let mut out = BufWriter::new(out);
        write!(out, r#"{{"displayTimeUnit":"ns","otherData":{{"dropped":{}}},"#, self.dropped())?;
        write!(out, r#""traceEvents":[{}"#, label("process", WORKERS, 0, "workers"))?;
        write!(out, ",\n{}", label("process", AWAY, 0, "on other threads"))?;
        let mut rows = HashSet::new();
        for (worker, track) in (0..).zip(&self.tracks) {
            write_track(&mut out, worker, track, &mut rows)?;
        }
        writeln!(out, "]}}")?;
        out.flush()
    }
}

/// `rows` has the tasks that have a row of their own already.
fn write_track(
    out: &mut impl Write,
    worker: u64,
    track: &Track,
    rows: &mut HashSet<u64>,
) -> io::Result<()> {
    // The viewer gives row 0 a meaning of its own.
    let row = worker + 1;
    write!(out, ",\n{}", label("thread", WORKERS, row, format_args!("worker {worker}")))?;
    let mut names = vec![""; track.names.len()];
    track.names.iter().for_each(|(name, &number)| names[number as usize] = name);
    for turn in &track.turns {
        let Turn { task, spawned_at, start, end, outcome, .. } = *turn;
        let name = fmt::from_fn(|f| match turn.name {
            Some(number) => f.write_str(names[number as usize]),
            None => write!(f, "task {task}"),
        });
        let (group, row) = if turn.was_away { (AWAY, task.get()) } else { (WORKERS, row) };
        if turn.was_away && rows.insert(row) {
            write!(out, ",\n{}", label("thread", AWAY, row, format_args!("task {task}")))?;
        }
        let (name, place, then) = (quoted(name), quoted(spawned_at), quoted(outcome));
        let (start, length) = (micros(start), micros(end.saturating_sub(start)));
        write!(out, r#",{}{{"ph":"X","name":{name},"pid":{group},"tid":{row},"#, '\n')?;
        write!(out, r#""ts":{start},"dur":{length},"args":{{"task":{task},"then":{then},"#)?;
        if let Some(time) = turn.ready_for {
            write!(out, r#""ready_us":{},"#, micros(time))?;
        }
        write!(out, r#""spawned_at":{place}}}}}"#)?;
        if matches!(outcome, Outcome::HandedOff) {
            write!(out, ",\n{}", mark("hand-off", row, end))?;
        }
    }
    let mut recorded = track.turns.iter().filter(|it| !matches!(it.outcome, Outcome::StillRunning));
    if let Some(last) = recorded.next_back().filter(|_| track.dropped > 0) {
        write!(out, ",\n{}", mark(format_args!("{} turns dropped", track.dropped), row, last.end))?;
    }
    Ok(())
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Waited(waiting) => write!(f, "waits for {waiting}"),
            Self::Asked(request) => f.write_str(request.verb()),
            Self::HandedOff => f.write_str("goes on, on a thread of its own"),
            Self::StillRunning => f.write_str("is still running"),
        }
    }
}

/// The event that names a process or a thread.
fn label(kind: &str, group: u8, row: u64, name: impl fmt::Display) -> String {
    let name = quoted(name);
    format!(
        r#"{{"ph":"M","name":"{kind}_name","pid":{group},"tid":{row},"args":{{"name":{name}}}}}"#
    )
}

/// An instant in a worker's row.
fn mark(name: impl fmt::Display, row: u64, time: u64) -> String {
    let (name, time) = (quoted(name), micros(time));
    format!(r#"{{"ph":"i","s":"t","name":{name},"pid":{WORKERS},"tid":{row},"ts":{time}}}"#)
}

fn micros(nanos: u64) -> impl fmt::Display {
    fmt::from_fn(move |f| write!(f, "{}.{:03}", nanos / 1000, nanos % 1000))
}

/// `text` as a JSON string.
fn quoted(text: impl fmt::Display) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        f.write_char('"')?;
        for letter in text.to_string().chars() {
            match letter {
                '"' | '\\' | '\0'..' ' => write!(f, "\\u{:04x}", u32::from(letter))?,
                _ => f.write_char(letter)?,
            }
        }
        f.write_char('"')
    })
}
