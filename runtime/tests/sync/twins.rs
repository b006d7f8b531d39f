//! The same tests, compiled once against `std::sync` and once against `withy::sync`.

macro_rules! twin_tests {
    ($name:ident, $sync:path, $spawn:path, $run:path) => {
        mod $name {
            use std::panic::{RefUnwindSafe, UnwindSafe, catch_unwind};
            use std::time::Duration;

            use sync::mpsc::{
                self, RecvError, RecvTimeoutError, SendError, TryRecvError, TrySendError,
            };
            use sync::{
                Arc, Condvar, Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard, TryLockError,
            };
            use $spawn as spawn;
            use $sync as sync;

            const BRIEF: Duration = Duration::from_millis(1);

            #[test]
            fn a_panic_poisons_a_mutex_until_it_is_cleared() {
                $run(|| {
                    let mut mutex = Mutex::from(1);
                    catch_unwind(|| {
                        let _guard = mutex.lock();
                        panic!("under the lock");
                    })
                    .unwrap_err();
                    assert!(mutex.is_poisoned());
                    assert_eq!(*mutex.lock().unwrap_err().into_inner(), 1);
                    assert!(matches!(mutex.try_lock(), Err(TryLockError::Poisoned(_))));
                    assert_eq!(format!("{mutex:?}"), "Mutex { data: 1, poisoned: true, .. }");
                    *mutex.get_mut().unwrap_err().into_inner() = 2;
                    mutex.clear_poison();
                    assert_eq!(mutex.into_inner().unwrap(), 2);
                });
            }

            #[test]
            fn only_a_writers_panic_poisons_an_rwlock() {
                $run(|| {
                    let mut lock = RwLock::<u8>::default();
                    catch_unwind(|| lock.read().map(|_guard| panic!("reading")).is_ok())
                        .unwrap_err();
                    assert!(!lock.is_poisoned());
                    catch_unwind(|| lock.write().map(|_guard| panic!("writing")).is_ok())
                        .unwrap_err();
                    assert!(
                        lock.read().is_err() && lock.write().is_err() && lock.get_mut().is_err()
                    );
                    assert!(matches!(lock.try_read(), Err(TryLockError::Poisoned(_))));
                    assert!(matches!(lock.try_write(), Err(TryLockError::Poisoned(_))));
                    assert_eq!(lock.into_inner().unwrap_err().into_inner(), 0);
                });
            }

            #[test]
            fn a_lock_taken_in_mid_unwind_is_not_poisoned() {
                struct Count<'a>(&'a Mutex<u8>);
                impl Drop for Count<'_> {
                    fn drop(&mut self) {
                        *self.0.lock().unwrap() += 1;
                    }
                }
                $run(|| {
                    let mutex = Mutex::new(0);
                    catch_unwind(|| {
                        let _count = Count(&mutex);
                        panic!("before the lock");
                    })
                    .unwrap_err();
                    assert_eq!(*mutex.lock().unwrap(), 1);
                });
            }

            #[test]
            fn a_held_lock_refuses_tries_and_hides_its_data() {
                $run(|| {
                    let mutex: &Mutex<[u8]> = &Mutex::new([1, 2]);
                    let guard = mutex.lock().unwrap();
                    assert!(matches!(mutex.try_lock(), Err(TryLockError::WouldBlock)));
                    assert!(format!("{mutex:?}").contains("<locked>"));
                    assert_eq!(format!("{guard:?}"), "[1, 2]");

                    let lock = RwLock::new("a");
                    let mut writer = lock.write().unwrap();
                    *writer = "b";
                    assert!(matches!(lock.try_read(), Err(TryLockError::WouldBlock)));
                    assert_eq!(
                        format!("{lock:?}"),
                        "RwLock { data: <locked>, poisoned: false, .. }"
                    );
                    let reader = RwLockWriteGuard::downgrade(writer);
                    assert_eq!(format!("{reader:>2} {:?}", lock.try_read().unwrap()), " b \"b\"");
                    assert!(matches!(lock.try_write(), Err(TryLockError::WouldBlock)));
                    drop(reader);
                    assert!(lock.try_write().is_ok());
                });
            }

            #[test]
            fn a_condvar_times_out_or_sees_the_change() {
                $run(|| {
                    let shared = Arc::new((Mutex::new(false), Condvar::default()));
                    let (flag, changed) = &*shared;
                    let (guard, result) = changed
                        .wait_timeout_while(flag.lock().unwrap(), BRIEF, |set| !*set)
                        .unwrap();
                    assert!(result.timed_out());
                    let setter = Arc::clone(&shared);
                    spawn(move || {
                        *setter.0.lock().unwrap() = true;
                        setter.1.notify_all();
                    });
                    let (guard, result) =
                        changed.wait_timeout_while(guard, Duration::MAX, |set| !*set).unwrap();
                    assert!(*guard && !result.timed_out());
                });
            }

            #[test]
            fn a_condvar_reports_a_mutex_that_was_poisoned_meanwhile() {
                $run(|| {
                    let shared = Arc::new((Mutex::new(false), Condvar::new()));
                    let guard = shared.0.lock().unwrap();
                    let other = Arc::clone(&shared);
                    let panicker = spawn(move || {
                        let mut guard = other.0.lock().unwrap();
                        *guard = true;
                        other.1.notify_one();
                        panic!("under the lock");
                    });
                    assert!(*shared.1.wait_while(guard, |_| true).unwrap_err().into_inner());
                    panicker.join().unwrap_err();
                });
            }

            #[test]
            fn a_receiver_drains_the_channel_and_then_finds_it_disconnected() {
                $run(|| {
                    let (sender, receiver) = mpsc::channel();
                    assert_eq!(receiver.try_recv(), Err(TryRecvError::Empty));
                    assert_eq!(receiver.recv_timeout(BRIEF), Err(RecvTimeoutError::Timeout));
                    (1..=3).for_each(|n| sender.clone().send(n).unwrap());
                    assert_eq!(receiver.recv_timeout(Duration::ZERO), Ok(1));
                    assert_eq!(receiver.try_iter().collect::<Vec<_>>(), [2, 3]);
                    spawn(move || (4..=6).for_each(|n| sender.send(n).unwrap()));
                    assert_eq!(receiver.recv_timeout(Duration::MAX), Ok(4));
                    assert_eq!((&receiver).into_iter().collect::<Vec<_>>(), [5, 6]);
                    assert_eq!(receiver.recv(), Err(RecvError));
                    assert_eq!(receiver.try_recv(), Err(TryRecvError::Disconnected));
                    assert_eq!(receiver.recv_timeout(BRIEF), Err(RecvTimeoutError::Disconnected));
                });
            }

            #[test]
            fn a_sender_gets_back_what_it_cannot_send() {
                $run(|| {
                    let (sender, receiver) = mpsc::sync_channel(1);
                    assert_eq!(
                        format!("{sender:?} {receiver:?}"),
                        "SyncSender { .. } Receiver { .. }"
                    );
                    assert_eq!(sender.try_send(1), Ok(()));
                    assert_eq!(sender.try_send(2), Err(TrySendError::Full(2)));
                    spawn(move || drop(receiver));
                    assert_eq!(sender.send(3), Err(SendError(3)));
                    assert_eq!(sender.try_send(4), Err(TrySendError::Disconnected(4)));
                });
            }

            #[test]
            fn a_rendezvous_holds_nothing() {
                $run(|| {
                    let (sender, receiver) = mpsc::sync_channel(0);
                    assert_eq!(sender.try_send(0), Err(TrySendError::Full(0)));
                    spawn(move || (1..=3).for_each(|n| sender.send(n).unwrap()));
                    assert_eq!(receiver.into_iter().collect::<Vec<_>>(), [1, 2, 3]);
                });
            }

            const _: () = {
                const fn shareable<T: Send + Sync + UnwindSafe + RefUnwindSafe + Unpin>() {}
                type NotSync = std::cell::Cell<u8>;
                shareable::<(Mutex<NotSync>, RwLock<u8>, Condvar)>();
                shareable::<(mpsc::Sender<NotSync>, mpsc::SyncSender<NotSync>)>();
                let _covariant: for<'a> fn(
                    RwLockReadGuard<'a, &'static str>,
                ) -> RwLockReadGuard<'a, &'a str> = |guard| guard;
            };
        }
    };
}

twin_tests!(of_std, std::sync, std::thread::spawn, withy_harness::within_limit);
twin_tests!(in_tasks, withy::sync, withy::spawn, withy_harness::on_each_runtime);
twin_tests!(on_threads, withy::sync, std::thread::spawn, withy_harness::within_limit);
