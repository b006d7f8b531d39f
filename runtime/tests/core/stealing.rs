//! A worker that takes over the tasks of a stuck one.

use std::io::{Read, Write};
use std::thread;

use withy::Handle;
use withy::io::Green;
use withy_harness::on_workers;
use withy_harness::portable::std_pair;
use withy_harness::probes::{Flag, MS};

#[test]
fn a_worker_that_steals_task_after_task_still_serves_its_sockets() {
    withy_harness::skip_if!(withy_harness::on_threads(), "the root's spawns may wait for blocks");
    on_workers(2, || {
        let (reader, writer) = std_pair();
        let runtime = Handle::current().unwrap();
        let [held, overdue, served] = [(); 3].map(|()| Flag::default());
        withy::scope(|scope| {
            // The root never yields from here on, so this runs on the other worker.
            let server = scope.spawn(|| {
                scope.spawn_local(|| {
                    held.raise();
                    overdue.block();
                });
                Green::new(&reader)
                    .unwrap()
                    .recv_with(|socket| (&**socket).read(&mut [0]))
                    .unwrap();
                served.raise();
                runtime.metrics().steals
            });
            held.block();
            let before = runtime.metrics().steals;
            for _ in 0..200 {
                let (runtime, mut writer) = (&runtime, &writer);
                scope.spawn(move || {
                    if runtime.metrics().steals > before {
                        writer.write_all(b"x").unwrap();
                    }
                });
            }
            // A task may be stolen once it has waited for 2 ms.
            thread::sleep(5 * MS);
            overdue.raise();
            served.block();
            let steals = server.join().unwrap() - before;
            assert!(steals < 10, "the socket waited for {steals} stolen tasks");
        });
    });
}
