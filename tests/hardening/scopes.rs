//! A scope that is shared between runtimes.

use std::time::Duration;

use withy_harness::on_workers;

#[test]
fn a_runtime_cancels_the_tasks_that_it_holds_for_the_scope_of_another() {
    on_workers(1, || {
        withy::scope(|scope| {
            let nap = || withy::sleep(Duration::from_secs(20));
            let task = withy::unblock(|| withy::run(|| scope.spawn_local(nap)));
            let cancelled = task.join().unwrap().unwrap_err();
            assert!(cancelled.to_string().contains("root"), "{cancelled}");
        });
    });
}
