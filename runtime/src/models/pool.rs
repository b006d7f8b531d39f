//! The blocking pool.

use std::sync::Arc;

use super::check;
use crate::pool::Pool;
use crate::scheduler::Team;
use crate::unblock;

#[test]
fn a_job_runs_though_it_comes_as_the_only_thread_leaves() {
    check(3, || {
        let pool = Pool::new(Arc::new(Team::new(1, 1 << 16, false).unwrap()), 0, 1);
        pool.enter(|| assert_eq!([1, 2].map(|number| unblock(move || number)), [1, 2]));
        pool.close();
        assert_eq!(Arc::strong_count(&pool), 1, "every thread is joined");
        assert_eq!(pool.team().pool_jobs(), 0);
    });
}
