//! A shared C library with thread-locals, loaded while virtual threads run.

use std::ffi::{CStr, CString, c_int, c_void};
use std::process::{self, Command};
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::sync::{Barrier, OnceLock};
use std::{env, fs, mem, thread};

use crate::stage::*;

struct Library {
    handle: *mut c_void,
    count: extern "C" fn() -> c_int,
    set_at_thread_exit: extern "C" fn(&'static AtomicI32),
}

/// Builds it with `$CC`, or else `cc`. Call it once in a process.
fn load() -> Library {
    let path = format!("{}/thread-locals-{}.so", env!("CARGO_TARGET_TMPDIR"), process::id());
    let built = Command::new(env::var_os("CC").unwrap_or("cc".into()))
        .args(["-shared", "-fPIC", "-o", &path])
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/threads/library.c"))
        .status();
    assert!(built.expect("cannot run the C compiler").success());
    // SAFETY: the library has no constructor, and defines these functions with these signatures.
    unsafe {
        let handle = libc::dlopen(CString::new(&*path).unwrap().as_ptr(), libc::RTLD_NOW);
        fs::remove_file(path).unwrap();
        assert!(!handle.is_null(), "{:?}", CStr::from_ptr(libc::dlerror()));
        let find = |name: &CStr| libc::dlsym(handle, name.as_ptr());
        Library {
            handle,
            count: mem::transmute::<*mut c_void, extern "C" fn() -> c_int>(find(c"count")),
            set_at_thread_exit: mem::transmute::<*mut c_void, extern "C" fn(&'static AtomicI32)>(
                find(c"set_at_thread_exit"),
            ),
        }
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
        assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains("thread-locals-"));
    });
}
