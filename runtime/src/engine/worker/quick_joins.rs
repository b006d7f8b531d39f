//! Telling which new tasks are not worth another worker.
//!
//! Sending a task to another worker and hearing of its end takes microseconds. If the tasks from one
//! place in the code are always joined within about that time, they are faster beside their parent. They
//! are placed there like any other, so one that has to wait after all is stolen.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::engine::task::{Origin, TaskId};

/// A join is quick if it ends this soon after the spawns began: on another worker, and on this one.
const QUICK_ELSEWHERE: Duration = Duration::from_micros(100);
const QUICK_HERE: Duration = Duration::from_micros(20);
/// A quick join earns two points, and a spawn spends one. So it takes a long run of quick joins to keep
/// tasks here, and few stay once the joins stop.
const POINTS_TO_STAY: u8 = 32;
const MOST_POINTS: u8 = 40;

/// One worker's record, for a few places of spawning.
#[derive(Default)]
pub(super) struct QuickJoins([Site; 7]);

#[derive(Default)]
struct Site {
    location: Cell<usize>,
    points: Cell<u8>,
    /// The first task of the latest run of spawns, when it was spawned, and whether it stayed.
    first: Cell<Option<(TaskId, Instant, bool)>>,
    /// A join has ended that run.
    was_joined: Cell<bool>,
}

impl QuickJoins {
    fn site(&self, place: Origin) -> &Site {
        let location = match place {
            Origin::At(location) => std::ptr::from_ref(location).addr(),
            Origin::Std => 1,
        };
        let site = &self.0[location % self.0.len()];
        if site.location.replace(location) != location {
            site.points.set(0);
            site.was_joined.set(true);
        }
        site
    }

    /// Says whether this new task should stay on its parent's worker.
    pub(super) fn note_spawn(&self, task: TaskId, place: Origin, now: Instant) -> bool {
        let site = self.site(place);
        let stays = site.points.replace(site.points.get().saturating_sub(1)) > POINTS_TO_STAY;
        if site.was_joined.replace(false) {
            site.first.set(Some((task, now, stays)));
        }
        stays
    }

    pub(super) fn note_join(&self, task: TaskId, place: Origin, now: Instant) {
        let site = self.site(place);
        let is_quick = site.first.get().is_some_and(|(first, at, has_stayed)| {
            task >= first && now - at < if has_stayed { QUICK_HERE } else { QUICK_ELSEWHERE }
        });
        site.points.update(|points| if is_quick { MOST_POINTS.min(points + 2) } else { 0 });
        site.was_joined.set(true);
    }
}

#[cfg(all(test, not(withy_loom)))]
mod tests {
    use std::panic::Location;

    use super::*;

    /// Spawns `count` tasks and joins them after `micros`. Gives the number that stayed.
    fn fork_and_join(record: &QuickJoins, place: Origin, count: usize, micros: u64) -> usize {
        let (now, tasks) = (Instant::now(), Vec::from_iter((0..count).map(|_| TaskId::new())));
        let stayed = tasks.iter().filter(|&&task| record.note_spawn(task, place, now)).count();
        let later = now + Duration::from_micros(micros);
        tasks.iter().for_each(|&task| record.note_join(task, place, later));
        stayed
    }

    fn stayed_of_4000(micros: u64) -> usize {
        let (record, place) = (QuickJoins::default(), Origin::At(Location::caller()));
        (0..1000).map(|_| fork_and_join(&record, place, 4, micros)).sum()
    }

    #[test]
    fn only_tasks_that_are_joined_at_once_stay() {
        assert!(stayed_of_4000(5) > 3900);
        assert!(stayed_of_4000(50) < 4000 / 8);
        assert_eq!(stayed_of_4000(500), 0);
    }

    #[test]
    fn few_stay_once_the_joins_stop_and_none_from_another_place() {
        let (record, place) = (QuickJoins::default(), Origin::At(Location::caller()));
        let train = || (0..100).for_each(|_| _ = fork_and_join(&record, place, 1, 5));
        train();
        assert_eq!(fork_and_join(&record, place, 1000, 500), 8);
        train();
        assert_eq!(fork_and_join(&record, Origin::At(Location::caller()), 1000, 500), 0);
    }
}
