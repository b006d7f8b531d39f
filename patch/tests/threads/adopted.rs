//! `thread::spawn`, where it starts virtual threads.

use std::ffi::CStr;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::thread::JoinHandleExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::{mem, ptr, thread};

use withy_harness::probes::{assert_says, panic_in, unwind};
use withy_harness::{in_child, within_limit};
use withy_patch::unpatched;

use crate::identity::{at_end, stack_of};
use crate::stage::*;

fn spawns_a_task() -> bool {
    thread::spawn(is_task).join().unwrap()
}

#[test]
fn only_a_patched_virtual_thread_adopts_and_only_when_asked() {
    assert!(!virtually(spawns_a_task));
    adopting(1, || {
        assert!(spawns_a_task());
        assert!(thread::spawn(spawns_a_task).join().unwrap());
        assert!(withy::spawn(spawns_a_task).join().unwrap());
        assert!(!unpatched(spawns_a_task));
        assert!(!withy::unblock(is_task));
        assert!(!withy::unblock(spawns_a_task));
    });
}

#[test]
fn a_join_gives_the_result_or_the_panic_after_the_destructors() {
    both_ways(|| {
        let (sender, receiver) = mpsc::channel();
        let thread = thread::spawn(move || {
            at_end(move || sender.send("destroyed").unwrap());
            5
        });
        assert_eq!((thread.join().unwrap(), receiver.try_recv()), (5, Ok("destroyed")));
        assert_eq!(panic_in(thread::spawn(|| unwind("on purpose")).join()), "on purpose");
    });
}

#[test]
fn a_thread_has_the_name_and_the_stack_that_it_was_built_with() {
    both_ways(|| {
        let (sender, receiver) = mpsc::channel();
        let builder = thread::Builder::new().name("a-rather-long-name".to_owned());
        let thread = builder.stack_size(24 << 20).spawn(move || {
            let mut name = [0; 16];
            // SAFETY: the buffer has this length.
            unsafe { libc::pthread_getname_np(own_id(), name.as_mut_ptr().cast(), 16) };
            assert_eq!(CStr::from_bytes_until_nul(&name).unwrap(), c"a-rather-long-n");
            assert_eq!(thread::current().name(), Some("a-rather-long-name"));
            std::hint::black_box(&mem::MaybeUninit::<[u8; 10 << 20]>::uninit());
            assert_eq!(receiver.recv().unwrap(), (own_id(), stack_of(own_id())));
        });
        let thread = thread.unwrap();
        let stack = stack_of(thread.as_pthread_t());
        assert!(stack.len() >= 23 << 20);
        sender.send((thread.as_pthread_t(), stack)).unwrap();
        thread.join().unwrap();
    });
}

#[test]
fn an_adopted_thread_goes_on_after_run_has_returned_and_is_not_cancelled() {
    let (mut reader, mut writer) = io::pipe().unwrap();
    let thread = adopting(2, || {
        thread::spawn(move || {
            let text = io::read_to_string(&mut reader).unwrap();
            (text, withy::is_cancelled(), spawns_a_task())
        })
    });
    writer.write_all(b"late").unwrap();
    drop(writer);
    assert_eq!(within_limit(|| thread.join().unwrap()), ("late".to_owned(), false, true));
}

#[test]
fn a_thread_for_each_connection_takes_no_kernel_thread() {
    adopting_alone(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        thread::spawn(move || {
            for stream in listener.incoming().take(CROWD).flatten() {
                thread::spawn(move || io::copy(&mut &stream, &mut &stream));
            }
        });
        let echo = |mut stream: &TcpStream| {
            let mut reply = [0; 2];
            stream.write_all(b"hi").and_then(|()| stream.read_exact(&mut reply)).unwrap();
            assert_eq!(&reply, b"hi");
        };
        let connect = |_| TcpStream::connect(address).unwrap();
        let clients: Vec<_> = (0..CROWD).map(connect).inspect(echo).collect();
        assert_few_kernel_threads();
        clients.iter().for_each(echo);
    });
}

#[test]
fn the_ways_to_join_give_glibcs_answers() {
    // SAFETY: the thread is joined once, and each pointer is to a local.
    both_ways(|| unsafe {
        let (reader, writer) = io::pipe().unwrap();
        let thread = thread::spawn(|| io::read_to_string(reader)).into_pthread_t();
        let mut result = ptr::dangling_mut();
        assert_eq!(libc::pthread_tryjoin_np(thread, &mut result), libc::EBUSY);
        let past = libc::timespec { tv_sec: 1, tv_nsec: 0 };
        assert_eq!(libc::pthread_timedjoin_np(thread, &mut result, &past), libc::ETIMEDOUT);
        assert_eq!(libc::pthread_join(own_id(), &mut result), libc::EDEADLK);
        assert_eq!(libc::pthread_kill(thread, 0), 0);
        drop(writer);
        assert_eq!((libc::pthread_join(thread, &mut result), result), (0, ptr::null_mut()));
    });
}

#[test]
fn a_dump_has_the_whole_name_of_a_thread() {
    adopting(1, || {
        let builder = thread::Builder::new().name("a-rather-long-name".to_owned());
        let dump = builder.spawn(|| withy::Handle::current().unwrap().dump().to_string());
        assert_says(dump.unwrap().join().unwrap(), &["\"a-rather-long-name\""]);
    });
}

#[test]
fn a_dump_says_what_a_thread_was_started_with() {
    #[inline(never)]
    fn take_a_dump() -> withy::Dump {
        std::hint::black_box(withy::Handle::current().unwrap().dump())
    }
    adopting(1, || {
        let dump = thread::spawn(take_a_dump).join().unwrap().to_string();
        let heading = dump.lines().find(|line| line.contains("at a `thread::spawn` of"));
        assert_says(heading.expect(&dump), &["take_a_dump"]);
    });
}

#[test]
fn joining_a_real_thread_holds_up_no_other_task() {
    virtually(|| {
        let (sender, receiver) = mpsc::channel();
        let real = thread::spawn(move || receiver.recv());
        withy::spawn(move || sender.send(4));
        assert_eq!(real.join().unwrap(), Ok(4));
    });
}

#[test]
fn withys_own_threads_stay_real() {
    adopting_alone(|| {
        withy::os::termination().unwrap();
        let mut child =
            withy::os::process::spawn(Command::new("cat").stdin(Stdio::piped())).unwrap();
        let _keeps_it_alive = child.stdin.take();
        drop(child);
        assert_eq!(withy::Handle::current().unwrap().metrics().tasks_alive, 1);
    });
}

#[test]
fn what_cannot_be_faked_fails_and_says_so() {
    // SAFETY: the thread is alive.
    let refused = || unsafe {
        let waiter = thread::spawn(thread::park);
        assert_eq!(libc::pthread_kill(waiter.as_pthread_t(), libc::SIGUSR1), libc::ENOTSUP);
        assert_eq!(libc::pthread_cancel(waiter.as_pthread_t()), libc::ENOTSUP);
        libc::pthread_exit(ptr::null_mut())
    };
    if let Some(output) = in_child(move || adopting(1, refused)) {
        assert_eq!(
            std::os::unix::process::ExitStatusExt::signal(&output.status),
            Some(libc::SIGABRT)
        );
        let calls = ["pthread_kill does", "pthread_cancel does", "pthread_exit does"];
        assert_says(String::from_utf8_lossy(&output.stderr), &calls);
    }
}
