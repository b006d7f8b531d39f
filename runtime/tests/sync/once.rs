//! `Barrier`, `Once`, `OnceLock` and `LazyLock`: the same tests on std's and on withy's, and then
//! what only withy's can do.

use withy::sync::{Barrier, LazyLock, Once, OnceLock};
use withy_harness::on_workers;
use withy_harness::probes::{panic_in, unwind};

use crate::{from_all_sides, start};

macro_rules! twin_tests {
    ($name:ident, $sync:path, $spawn:path, $run:path) => {
        mod $name {
            use std::panic::{RefUnwindSafe, UnwindSafe, catch_unwind};

            use sync::{Arc, Barrier, LazyLock, Once, OnceLock};
            use withy_harness::probes::{panic_of, unwind};
            use $spawn as spawn;
            use $sync as sync;

            #[test]
            fn a_barrier_lets_each_group_go_with_one_leader() {
                $run(|| {
                    let barrier = Arc::new(Barrier::new(3));
                    let members = [barrier.clone(), barrier.clone(), barrier]
                        .map(|it| spawn(move || [(); 20].map(|()| it.wait().is_leader())));
                    let led = members.map(|member| member.join().unwrap());
                    assert!((0..20).all(|round| led.iter().filter(|it| it[round]).count() == 1));
                    for alone in [0, 1].map(Barrier::new) {
                        assert_eq!(
                            format!("{alone:?} {:?}", alone.wait()),
                            "Barrier { .. } BarrierWaitResult { is_leader: true }"
                        );
                    }
                });
            }

            #[test]
            fn a_panic_poisons_a_once_until_a_forced_call_succeeds() {
                $run(|| {
                    let once = Arc::new(Once::new());
                    let waiter = spawn({
                        let once = once.clone();
                        move || (once.wait_force(), once.is_completed()).1
                    });
                    catch_unwind(|| once.call_once(|| unwind("first"))).unwrap_err();
                    let poisoned = "Once instance has previously been poisoned";
                    assert_eq!(panic_of(|| once.call_once(|| ())), poisoned);
                    assert_eq!(panic_of(|| once.wait()), poisoned);
                    assert!(!once.is_completed());
                    once.call_once_force(|state| {
                        assert_eq!(format!("{state:?}"), "OnceState { poisoned: true }");
                        assert!(state.is_poisoned());
                    });
                    once.call_once(|| unreachable!());
                    once.wait();
                    assert!(waiter.join().unwrap());
                    assert_eq!(format!("{once:?}"), "Once { .. }");
                    Once::new().call_once_force(|state| assert!(!state.is_poisoned()));
                });
            }

            #[test]
            fn a_once_lock_stays_empty_after_a_panic_and_keeps_its_first_value() {
                $run(|| {
                    let cell = Arc::new(OnceLock::new());
                    let waiter = spawn({
                        let cell = cell.clone();
                        move || *cell.wait()
                    });
                    catch_unwind(|| cell.get_or_init(|| (unwind("first"), 0).1)).unwrap_err();
                    assert_eq!(format!("{cell:?}"), "OnceLock(<uninit>)");
                    assert_eq!((cell.get(), cell.set(1), cell.set(2)), (None, Ok(()), Err(2)));
                    assert_eq!(waiter.join().unwrap(), 1);

                    let mut copy = OnceLock::clone(&cell);
                    assert_eq!(
                        (copy.wait(), copy.get_or_init(|| 3), copy.set(3)),
                        (&1, &1, Err(3))
                    );
                    *copy.get_mut().unwrap() += 1;
                    assert_eq!(copy, OnceLock::from(2));
                    assert_eq!((copy.take(), copy.take()), (Some(2), None));

                    let mut cell = Arc::into_inner(cell).unwrap();
                    cell.take();
                    assert_eq!((cell.set(4), cell.into_inner()), (Ok(()), Some(4)));
                });
            }

            #[test]
            fn a_lazy_lock_is_made_at_its_first_use_and_poisoned_by_a_panic() {
                $run(|| {
                    let mut lazy = LazyLock::<Vec<u8>>::default();
                    assert_eq!(format!("{lazy:?}"), "LazyLock(<uninit>)");
                    assert!(
                        LazyLock::get(&lazy).is_none() && LazyLock::get_mut(&mut lazy).is_none()
                    );
                    lazy.push(1);
                    LazyLock::force_mut(&mut lazy).push(2);
                    assert_eq!(format!("{lazy:?}"), "LazyLock([1, 2])");
                    assert_eq!(LazyLock::get(&lazy), Some(LazyLock::force(&lazy)));

                    let broken = LazyLock::new(|| unwind("first"));
                    assert_eq!(panic_of(|| *broken), "first");
                    assert_eq!(
                        panic_of(|| *broken),
                        "LazyLock instance has previously been poisoned"
                    );
                });
            }

            const _: () = {
                const fn shareable<T: Send + Sync + UnwindSafe + RefUnwindSafe + Unpin>() {}
                shareable::<(Barrier, Once, OnceLock<u8>, LazyLock<u8>)>();
                shareable::<LazyLock<u8, std::cell::Cell<u8>>>();
            };
        }
    };
}

twin_tests!(of_std, std::sync, std::thread::spawn, withy_harness::within_limit);
twin_tests!(in_tasks, withy::sync, withy::spawn, withy_harness::on_each_runtime);
twin_tests!(on_threads, withy::sync, std::thread::spawn, withy_harness::within_limit);

#[test]
fn an_initialiser_may_wait_while_its_neighbours_want_the_value() {
    static GATE: Barrier = Barrier::new(2);
    static LAZY: LazyLock<u8> = LazyLock::new(|| (GATE.wait(), 7).1);
    on_workers(1, || {
        let users: [withy::task::JoinHandle<u8>; 3] = [(); 3].map(|()| start(|| *LAZY));
        assert_eq!(LazyLock::get(&LAZY), None);
        GATE.wait();
        assert_eq!(users.map(|user| user.join().unwrap()), [7; 3]);
    });
}

#[test]
fn those_who_wait_for_an_initialiser_hear_of_its_panic() {
    static GATE: Barrier = Barrier::new(2);
    static ONCE: Once = Once::new();
    on_workers(1, || {
        let early = start(|| ONCE.wait());
        let first = start(|| ONCE.call_once(|| (GATE.wait(), unwind("first")).1));
        let second = start(|| ONCE.call_once(|| unreachable!()));
        GATE.wait();
        assert_eq!(panic_in(first.join()), "first");
        assert!([early, second].into_iter().all(|it| panic_in(it.join()).contains("poisoned")));
    });
}

#[test]
fn tasks_and_threads_agree_on_one_value() {
    withy_harness::within_limit(|| {
        let (cells, barrier) = ([(); 50].map(|()| OnceLock::new()), Barrier::new(6));
        let winners = withy::sync::Mutex::new(0);
        from_all_sides(|me| {
            for cell in &cells {
                barrier.wait();
                cell.get_or_init(|| {
                    withy::yield_now();
                    *winners.lock().unwrap() += 1;
                    me
                });
            }
        });
        assert_eq!(winners.into_inner().unwrap(), cells.len());
    });
}
