//! Safe code that would be unsound if a task were not a thread to it. Each test leans on what std and the
//! compiler promise of a thread.
#![forbid(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::rc::Rc;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{ptr, thread};

const MS: Duration = Duration::from_millis(1);

thread_local! {
    static SCRATCH: RefCell<u64> = const { RefCell::new(0) };
}

/// Computes for longer than a task may keep its worker.
fn compute(mut step: impl FnMut()) {
    let end = Instant::now() + 30 * MS;
    while Instant::now() < end {
        step();
    }
}

/// One of each kind of wait that a library makes. Each ends only by a timer or by another thread.
fn library_waits() {
    thread::sleep(MS);
    thread::park_timeout(MS);
    (0..300).for_each(|_| thread::yield_now());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (done, finished) = mpsc::channel();
    let peer = thread::spawn(move || {
        thread::sleep(MS);
        listener.accept().unwrap().0.write_all(&[0; 5000]).unwrap();
        thread::sleep(MS);
        done.send(()).unwrap();
    });
    // So many calls in a row use up the task's turn.
    (0..5000).for_each(|_| stream.read_exact(&mut [0]).unwrap());
    finished.recv().unwrap();
    peer.join().unwrap();
}

#[withy::test(workers = 2)]
fn no_local_task_runs_in_the_middle_of_a_librarys_call() {
    let borrow_across_waits = || SCRATCH.with_borrow_mut(|_| library_waits());
    withy::scope(|scope| {
        (0..3).for_each(|_| drop(scope.spawn_local(borrow_across_waits)));
        borrow_across_waits();
    });
}

#[withy::test(workers = 2)]
fn no_local_task_runs_in_the_middle_of_a_generators_call_of_a_library() {
    let generate = || {
        let body = |out: &withy::Yielder<()>| {
            SCRATCH.with_borrow_mut(|_| library_waits());
            out.emit(())
        };
        assert_eq!(withy::Generator::new(body).count(), 1);
    };
    withy::scope(|scope| (0..3).for_each(|_| drop(scope.spawn_local(generate))));
}

#[withy::test(workers = 2)]
fn tasks_that_share_an_rc_never_run_at_once_though_they_compute() {
    let is_busy = Rc::new(Cell::new(false));
    let work = |is_busy: Rc<Cell<bool>>| {
        for _ in 0..2 {
            assert!(!is_busy.replace(true));
            compute(|| drop(black_box(is_busy.clone())));
            is_busy.set(false);
            withy::sleep(MS).unwrap();
        }
    };
    withy::scope(|scope| {
        (0..3).map(|_| is_busy.clone()).for_each(|it| drop(scope.spawn_local(move || work(it))))
    });
    assert_eq!(Rc::strong_count(&is_busy), 1);
}

#[withy::test(workers = 2)]
fn a_borrowed_thread_local_stays_the_tasks_own_whichever_kernel_thread_it_is_on() {
    let hold = |number| {
        let id = thread::current().id();
        SCRATCH.with(|own| {
            let mut value = own.borrow_mut();
            *value = number;
            compute(|| ());
            withy::sleep(MS)?;
            library_waits();
            assert!(SCRATCH.with(|again| ptr::eq(own, again)));
            assert_eq!((*value, thread::current().id()), (number, id));
            Ok::<_, withy::Cancelled>(())
        })
    };
    withy::try_map(0..6, 6, hold).unwrap();
}

#[withy::test]
fn a_task_that_waits_while_it_unwinds_poisons_no_other_tasks_lock() {
    struct Waits(mpsc::Sender<()>, mpsc::Receiver<()>);
    impl Drop for Waits {
        fn drop(&mut self) {
            self.0.send(()).unwrap();
            self.1.recv().unwrap();
        }
    }
    let ((began, has_begun), (end, may_end), lock) =
        (mpsc::channel(), mpsc::channel(), std::sync::Mutex::new(()));
    let guard = lock.lock().unwrap();
    let task = withy::spawn(|| {
        let _waits = Waits(began, may_end);
        std::panic::resume_unwind(Box::new(()))
    });
    has_begun.recv().unwrap();
    drop(guard);
    end.send(()).unwrap();
    assert!(task.join().is_err() && !lock.is_poisoned());
}
