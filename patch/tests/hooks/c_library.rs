//! A shared C library, loaded at run time, and the fortified calls that it makes.

use std::ffi::{CStr, CString, c_int, c_long, c_void};
use std::os::unix::process::ExitStatusExt;
use std::process::{self, Command};
use std::sync::LazyLock;
use std::{env, fs, mem};

use withy_harness::in_child;

use crate::stage::*;

const WAYS: [&str; 5] = ["__read_chk", "__recv_chk", "__recvfrom_chk", "__poll_chk", "__ppoll_chk"];

#[repr(C)]
struct Library {
    await_input: extern "C" fn(way: c_int, fd: c_int, len: usize) -> c_long,
    can_cancel_reader: extern "C" fn(fd: c_int) -> c_int,
}

/// Built with `$CC`, or else `cc`.
static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    let path = format!("{}/library-{}.so", env!("CARGO_TARGET_TMPDIR"), process::id());
    let built = Command::new(env::var_os("CC").unwrap_or("cc".into()))
        .args(["-shared", "-fPIC", "-O1", "-U_FORTIFY_SOURCE", "-D_FORTIFY_SOURCE=2", "-o", &path])
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/hooks/library.c"))
        .status();
    assert!(built.expect("cannot run the C compiler").success());
    let image = String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned();
    assert!(WAYS.iter().all(|name| image.contains(name)), "the library is not fortified");

    // SAFETY: the library has no constructor, and defines these functions with these signatures.
    unsafe {
        let library = libc::dlopen(CString::new(&*path).unwrap().as_ptr(), libc::RTLD_NOW);
        fs::remove_file(path).unwrap();
        assert!(!library.is_null(), "{:?}", CStr::from_ptr(libc::dlerror()));
        let functions =
            [c"await_input", c"can_cancel_reader"].map(|name| libc::dlsym(library, name.as_ptr()));
        mem::transmute::<[*mut c_void; 2], Library>(functions)
    }
});

#[test]
fn fortified_calls_give_the_same_results() {
    let await_input = LIBRARY.await_input;
    both(move || {
        for way in 0..WAYS.len() as c_int {
            let (near, far) = unix_pair();
            assert_eq!(meanwhile(|| await_input(way, fd(&near), 1), || put(&far, b"x")).0, 1);
        }
        for way in 0..3 {
            let (near, _far) = unix_pair();
            time_out_briefly(&near, libc::SO_RCVTIMEO);
            assert_eq!(await_input(way, fd(&near), 1), -c_long::from(libc::EAGAIN));
            assert_eq!(await_input(way, BAD, 1), -c_long::from(libc::EBADF));
        }
    });
}

#[test]
fn many_tasks_wait_in_the_library_side_by_side() {
    let await_input = LIBRARY.await_input;
    on_workers(1, move || {
        let start = |way| {
            let (near, far) = unix_pair();
            (withy::spawn(move || patched(|| await_input(way % 5, fd(&near), 1))), far)
        };
        let waiters: Vec<_> = (0..50).map(start).collect();
        withy::yield_now();
        for (waiter, far) in waiters.into_iter().rev() {
            assert!(!waiter.is_finished());
            put(&far, b"x");
            assert_eq!(waiter.join().unwrap(), 1);
        }
    });
}

#[test]
fn an_overflow_in_a_patched_call_still_aborts() {
    let Some(output) = in_child(|| {
        let await_input = LIBRARY.await_input;
        c!(setrlimit(libc::RLIMIT_CORE, &zeroed())).unwrap();
        in_patched_task(move || assert_eq!(await_input(0, BAD, 5), 0));
    }) else {
        return;
    };
    assert_eq!(output.status.signal(), Some(libc::SIGABRT));
    assert!(String::from_utf8_lossy(&output.stderr).contains("buffer overflow detected"));
}

#[test]
fn a_thread_that_blocks_in_a_hook_can_be_cancelled() {
    let can_cancel_reader = LIBRARY.can_cancel_reader;
    both(move || {
        let (silent, _far) = unix_pair();
        assert_eq!(can_cancel_reader(fd(&silent)), 1);
    });
}
