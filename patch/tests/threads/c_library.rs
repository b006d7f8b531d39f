//! Shared C libraries, loaded while virtual threads run.

use std::ffi::{CStr, CString, c_int, c_void};
use std::process::{self, Command};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::sync::{Barrier, OnceLock};
use std::{env, fs, mem, thread};

use withy_harness::system::{fork, is_emulated};
use withy_harness::{alone, skip_if};

use crate::stage::*;

/// A library's file, which lasts as long as this.
struct Built(CString);

impl Built {
    /// Builds `source` with `$CC`, or else `cc`. Call it once in a process.
    fn from(source: &str) -> Self {
        let path = format!("{}/for-threads-{}.so", env!("CARGO_TARGET_TMPDIR"), process::id());
        let built = Command::new(env::var_os("CC").unwrap_or("cc".into()))
            .args(["-shared", "-fPIC", "-o", &path])
            .arg(format!("{}/tests/threads/{source}", env!("CARGO_MANIFEST_DIR")))
            .status();
        assert!(built.expect("cannot run the C compiler").success());
        Self(CString::new(path).unwrap())
    }

    fn open(&self, flags: c_int) -> *mut c_void {
        // SAFETY: the constructors of these libraries have no preconditions.
        unsafe {
            let handle = libc::dlopen(self.0.as_ptr(), libc::RTLD_NOW | flags);
            assert!(!handle.is_null(), "{:?}", CStr::from_ptr(libc::dlerror()));
            handle
        }
    }
}

impl Drop for Built {
    fn drop(&mut self) {
        fs::remove_file(self.0.to_str().unwrap()).unwrap();
    }
}

type Count = extern "C" fn() -> c_int;
type SetAtEnd = extern "C" fn(&'static AtomicI32);

struct Library {
    handle: *mut c_void,
    count: Count,
    join_a_thread_that_exits: Count,
    set_at_thread_exit: SetAtEnd,
    set_by_key: SetAtEnd,
}

fn load() -> Library {
    load_with(0)
}

fn load_with(flags: c_int) -> Library {
    let handle = Built::from("library.c").open(flags);
    // SAFETY: the library defines these functions with these signatures.
    unsafe {
        let find = |name: &CStr| libc::dlsym(handle, name.as_ptr());
        let [count, join_a_thread_that_exits] = [c"count", c"join_a_thread_that_exits"]
            .map(|name| mem::transmute::<*mut c_void, Count>(find(name)));
        let [set_at_thread_exit, set_by_key] = [c"set_at_thread_exit", c"set_by_key"]
            .map(|name| mem::transmute::<*mut c_void, SetAtEnd>(find(name)));
        Library { handle, count, join_a_thread_that_exits, set_at_thread_exit, set_by_key }
    }
}

#[test]
fn its_thread_locals_are_fresh_in_old_new_and_reused_blocks() {
    adopting_alone(|| {
        let (count, all_counted) = (OnceLock::<extern "C" fn() -> c_int>::new(), Barrier::new(40));
        let check = || {
            assert_eq!(count.wait()(), 1020);
            all_counted.wait();
            assert_eq!(count.wait()(), 1121);
            own_id()
        };
        let mut blocks = Vec::new();
        for _ in 0..6 {
            thread::scope(|scope| {
                let threads: Vec<_> = (0..40).map(|_| scope.spawn(check)).collect();
                count.get_or_init(|| load().count);
                blocks.extend(threads.into_iter().map(|thread| thread.join().unwrap()));
            });
        }
        assert!(blocks[200..].iter().any(|block| blocks[160..200].contains(block)), "none reused");
    });
}

#[test]
fn it_stays_loaded_until_its_destructors_have_run() {
    static FLAG: AtomicI32 = AtomicI32::new(0);
    adopting_alone(|| {
        let thread = thread::spawn(|| {
            let library = load();
            (library.set_at_thread_exit)(&FLAG);
            // SAFETY: nothing of the library's is called from here on.
            assert_eq!(unsafe { libc::dlclose(library.handle) }, 0);
        });
        thread.join().unwrap();
        assert_eq!(FLAG.load(SeqCst), 1);
        assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains("for-threads-"));
    });
}

#[test]
fn the_destructors_of_one_that_bypasses_the_hooks_run_too() {
    static FLAGS: [AtomicI32; 2] = [const { AtomicI32::new(0) }; 2];
    adopting_alone(|| {
        let Library { set_at_thread_exit, set_by_key, .. } = load_with(libc::RTLD_DEEPBIND);
        let set = move || (set_at_thread_exit(&FLAGS[0]), set_by_key(&FLAGS[1]));
        thread::spawn(set).join().unwrap();
        assert_eq!(FLAGS.each_ref().map(|flag| flag.load(SeqCst)), [1, 1]);
    });
}

#[test]
fn its_threads_stay_real() {
    adopting_alone(|| assert_eq!((load().join_a_thread_that_exits)(), 7));
}

#[test]
fn several_threads_can_load_one_whose_constructor_waits() {
    alone(|| {
        let built = Built::from("constructor.c");
        let load = || _ = built.open(0);
        let root = || thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(load))));
        try_run(threads_that_adopt(1), root).unwrap();
    });
}

#[test]
fn the_child_of_a_fork_can_load_one_while_the_parent_walks_the_loaders_list() {
    skip_if!(is_emulated(), "qemu cannot fork while another thread runs");
    static IS_WALKING: AtomicBool = AtomicBool::new(false);
    unsafe extern "C" fn stay(_: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        IS_WALKING.store(true, SeqCst);
        withy_harness::probes::block_until(|| !IS_WALKING.load(SeqCst));
        1
    }
    adopting_alone(|| {
        let built = Built::from("library.c");
        // SAFETY: the callback reads none of its arguments.
        thread::spawn(|| unsafe { libc::dl_iterate_phdr(Some(stay), std::ptr::null_mut()) });
        withy_harness::wait_until("it has the lock", || IS_WALKING.load(SeqCst));
        let child = fork(|| _ = built.open(0));
        IS_WALKING.store(false, SeqCst);
        child.join();
    });
}
