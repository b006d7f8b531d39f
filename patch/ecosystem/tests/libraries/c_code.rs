//! Libraries that use C's locks, C's threads, or a signal stack.

use std::ffi::{CString, c_long, c_void};
use std::process::{self, Command};
use std::sync::{Barrier, mpsc};
use std::{env, fs, hint, mem, thread};

use rusqlite::{Connection, OpenFlags, ffi};
use withy_harness::in_child;
use withy_harness::probes::{MS, assert_says, hold_thread};

use crate::stage::*;

#[test]
fn a_crowd_shares_one_sqlite_connection_under_its_own_mutex() {
    struct Shared(*mut ffi::sqlite3);
    // SAFETY: the connection is opened in SQLite's serialised mode.
    unsafe impl Sync for Shared {}

    adopting_alone(|| {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_FULL_MUTEX;
        let owner = Connection::open_in_memory_with_flags(flags).unwrap();
        owner.execute_batch("CREATE TABLE visits (number)").unwrap();
        // SQLite holds its mutex while it calls this, which gives up the worker.
        owner.commit_hook(Some(|| (thread::sleep(MS / 10), false).1));
        // SAFETY: the owner outlives every use of the handle.
        let shared = &Shared(unsafe { owner.handle() });
        let visit = move |number: i64| {
            // SAFETY: as above.
            let connection = unsafe { Connection::from_handle(shared.0) }.unwrap();
            connection.execute("INSERT INTO visits VALUES (?)", [number]).unwrap();
            // Dropping it would take the owner's hook away.
            mem::forget(connection);
        };
        thread::scope(|scope| (1..=300).for_each(|it| drop(scope.spawn(move || visit(it)))));
        let sum = owner.query_row("SELECT sum(number) FROM visits", [], |row| row.get(0));
        assert_eq!(sum, Ok(300 * 301 / 2_i64));
    });
}

#[test]
fn sqlite_connections_of_their_own_wait_for_the_database_file() {
    adopting_alone(|| {
        let path = env::temp_dir().join(format!("withy-sqlite-{}", process::id()));
        let open = || Connection::open(&path).unwrap();
        open().execute_batch("CREATE TABLE total (count); INSERT INTO total VALUES (0)").unwrap();
        let add = || {
            let connection = open();
            connection.busy_timeout(100_000 * MS).unwrap();
            connection.execute_batch("UPDATE total SET count = count + 1").unwrap();
        };
        thread::scope(|scope| (0..20).for_each(|_| drop(scope.spawn(add))));
        assert_eq!(open().query_row("SELECT count FROM total", [], |row| row.get(0)), Ok(20));
        fs::remove_file(&path).unwrap();
    });
}

#[test]
fn each_thread_can_run_an_openmp_team_and_end() {
    adopting_alone(|| {
        let path = format!("{}/openmp-{}.so", env!("CARGO_TARGET_TMPDIR"), process::id());
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/libraries/openmp.c");
        let flags = ["-fopenmp", "-shared", "-fPIC", "-o", &path, source];
        assert!(Command::new("cc").args(flags).status().unwrap().success());
        // SAFETY: the library defines this function with this signature.
        let sum_to = unsafe {
            let library = libc::dlopen(CString::new(&*path).unwrap().as_ptr(), libc::RTLD_NOW);
            assert!(!library.is_null());
            let function = libc::dlsym(library, c"sum_to".as_ptr());
            mem::transmute::<*mut c_void, extern "C" fn(c_long) -> c_long>(function)
        };
        fs::remove_file(path).unwrap();
        let all_have_teams = Barrier::new(3);
        let work = || (sum_to(1000), all_have_teams.wait().is_leader(), sum_to(100));
        // A team's threads end, with `pthread_exit`, when the thread that started them does.
        for _ in 0..3 {
            thread::scope(|scope| {
                for thread in [(); 3].map(|()| scope.spawn(work)) {
                    assert!(matches!(thread.join().unwrap(), (500_500, _, 5050)));
                }
            });
        }
    });
}

#[test]
fn a_librarys_handler_runs_on_the_signal_stack_that_it_gave_its_thread() {
    fn recurse(depth: usize) -> usize {
        let frame = hint::black_box([depth; 512]);
        if frame[0] == usize::MAX { 0 } else { recurse(depth + 1) + frame[9] }
    }
    fn signal_stack() -> (usize, usize) {
        // SAFETY: the call fills in the record.
        unsafe {
            let mut stack: libc::stack_t = mem::zeroed();
            libc::sigaltstack(std::ptr::null(), &mut stack);
            (stack.ss_sp.addr(), stack.ss_size)
        }
    }
    let root = || {
        let ((enabled, is_enabled), (go, may_go)) = (mpsc::channel(), mpsc::channel());
        let deep = thread::Builder::new().stack_size(64 << 10).spawn(move || {
            // SAFETY: the process is there to crash. The handler aborts, which must not call it again.
            unsafe {
                backtrace_on_stack_overflow::enable();
                libc::signal(libc::SIGABRT, libc::SIG_DFL);
            }
            let own = signal_stack();
            enabled.send(own).unwrap();
            hold_thread(30 * MS);
            may_go.recv().unwrap();
            assert_eq!(signal_stack(), own);
            recurse(0)
        });
        assert_ne!(is_enabled.recv().unwrap(), signal_stack());
        go.send(()).unwrap();
        deep.unwrap().join().unwrap();
    };
    // Reading the symbols for the first time takes more than the library's 64 KiB of signal stack.
    if let Some(output) = in_child(move || (backtrace::Backtrace::new(), adopting(1, root)).1) {
        assert_says(String::from_utf8_lossy(&output.stderr), &["Stack Overflow:", "recurse"]);
    }
}
