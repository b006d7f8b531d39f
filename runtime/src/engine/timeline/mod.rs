//! The option of recording each turn for a while: `record` is the workers' part, and `json` the file.

mod json;
mod record;

use std::panic;
use std::time::{Duration, Instant};

use self::record::Track;
pub(crate) use self::record::{PerRemote, PerTask};
use super::worker::Shared;

/// The most turns that a timeline holds, of all workers together.
const MOST_TURNS: usize = 500_000;

/// What every worker did for a while. See [`Handle::record`](crate::Handle::record).
#[derive(Default)]
pub struct Timeline {
    /// One for each worker.
    tracks: Vec<Track>,
}

impl Timeline {
    /// How many turns are missing from its end, since a worker's share of the 500,000 was used up.
    pub fn dropped(&self) -> u64 {
        self.tracks.iter().map(|track| track.dropped).sum()
    }

    /// Records `runtime` while `wait` runs.
    pub(crate) fn record<E>(
        runtime: &Shared,
        wait: impl FnOnce() -> Result<(), E>,
    ) -> Result<Self, E> {
        let (began, room) = (Instant::now(), MOST_TURNS / runtime.workers.len());
        let slots = Vec::from_iter(runtime.workers.iter().map(|it| it.timeline.start(began, room)));
        let waited = panic::catch_unwind(panic::AssertUnwindSafe(wait));
        let finish = |(worker, slot)| Track::finish(worker, slot, runtime.clock.tick());
        let tracks = runtime.workers.iter().map(|it| &**it).zip(slots).map(finish).collect();
        waited.unwrap_or_else(|payload| panic::resume_unwind(payload)).map(|()| Self { tracks })
    }
}

impl std::fmt::Debug for Timeline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let turns: usize = self.tracks.iter().map(|track| track.turns.len()).sum();
        f.debug_struct("Timeline").field("turns", &turns).field("dropped", &self.dropped()).finish()
    }
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}
