//! A worker that takes over the tasks of a stuck one.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{io, thread};

use withy::Handle;
use withy::io::Green;
use withy_harness::on_workers;

/// Keeps the worker from every other task until `flag` is set.
fn hold_worker_until(flag: &AtomicBool) {
    while !flag.load(SeqCst) {
        thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_worker_that_steals_task_after_task_still_serves_its_sockets() {
    on_workers(2, || {
        let (reader, writer) = io::pipe().unwrap();
        let runtime = Handle::current().unwrap();
        let [held, overdue, served] = [const { AtomicBool::new(false) }; 3];
        withy::scope(|scope| {
            // The root never yields from here on, so this runs on the other worker.
            let server = scope.spawn(|| {
                scope.spawn_local(|| {
                    held.store(true, SeqCst);
                    hold_worker_until(&overdue);
                });
                Green::new(&reader).unwrap().recv_with(|pipe| (&**pipe).read(&mut [0])).unwrap();
                served.store(true, SeqCst);
                runtime.metrics().steals
            });
            hold_worker_until(&held);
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
            thread::sleep(Duration::from_millis(5));
            overdue.store(true, SeqCst);
            hold_worker_until(&served);
            let steals = server.join().unwrap() - before;
            assert!(steals < 10, "the socket waited for {steals} stolen tasks");
        });
    });
}
