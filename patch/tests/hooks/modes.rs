//! Who is patched and who is not, and what must keep working around a patched task.

use std::ffi::c_int;
use std::io::{Read, Write};
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use withy::Generator;
use withy_harness::in_child;
use withy_patch::unpatched;

use crate::stage::*;

/// Only a patched call notices a deadline. If the first wait begins too late for that, it starts the grace,
/// which the second outlasts.
pub fn is_patched() -> bool {
    let times_out = |millis| c!(poll(std::ptr::null_mut(), 0, millis)) == Err(libc::ETIMEDOUT);
    withy::with_timeout(Duration::from_millis(2), || times_out(3) || times_out(247))
}

fn patch_all() {
    // SAFETY: the tests hold no thread lock and no thread-local across a wait.
    unsafe { withy_patch::patch_all() };
}

#[test]
fn the_innermost_of_patched_and_unpatched_decides() {
    on_workers(1, || {
        assert!(!is_patched());
        patched(|| {
            assert!(!unpatched(is_patched));
            assert!(unpatched(|| patched(is_patched)));
            assert!(is_patched());
        });
        catch_unwind(|| patched(|| std::panic::resume_unwind(Box::new(())))).unwrap_err();
        assert!(!is_patched());
    });
}

#[test]
fn the_patch_stays_with_its_task() {
    assert!(!patched(is_patched));
    in_patched_task(|| {
        assert!(!withy::spawn(is_patched).join().unwrap());
        assert!(!withy::unblock(is_patched));
        assert!(is_patched());
    });
}

#[test]
fn a_generator_and_its_consumer_each_keep_their_own_mode() {
    on_workers(1, || {
        let mut modes = Generator::new(|out| {
            out.emit(is_patched())?;
            patched(|| (0..2).try_for_each(|_| out.emit(is_patched())))
        });
        assert_eq!(patched(|| (modes.next(), is_patched())), (Some(false), true));
        assert_eq!((modes.next(), is_patched()), (Some(true), false));
        assert_eq!(modes.collect::<Vec<_>>(), [true]);
    });
}

#[test]
fn patch_all_reaches_every_task_and_no_thread() {
    alone(|| {
        on_workers(3, || {
            patch_all();
            assert!(is_patched() && !unpatched(is_patched));
            assert!((0..9).map(|_| withy::spawn(is_patched)).all(|task| task.join().unwrap()));
            assert!(!withy::unblock(is_patched));
        });
        assert!(!is_patched());
        on_workers(1, || assert!(is_patched()));
    });
}

#[test]
fn a_destructor_makes_plain_calls_while_its_task_unwinds() {
    struct Farewell<'a>(&'a mut Option<Seen>);
    impl Drop for Farewell<'_> {
        fn drop(&mut self) {
            *self.0 = Some(c!(poll(std::ptr::null_mut(), 0, 1)));
        }
    }
    in_patched_task(|| {
        let mut seen = None;
        let unwind = std::panic::AssertUnwindSafe(|| {
            let _farewell = Farewell(&mut seen);
            std::panic::resume_unwind(Box::new(()))
        });
        catch_unwind(unwind).unwrap_err();
        assert_eq!(seen, Some(Ok(0)));
    });
}

#[test]
fn printing_logging_and_panics_work_from_patched_tasks() {
    // Each line overfills the pipe, so a write that yielded would let a second task at std's lock.
    let line = |name: &str| name.repeat(100_000 / name.len());
    let Some(output) = in_child(move || {
        env_logger::Builder::new().filter_level(log::LevelFilter::Debug).init();
        patch_all();
        on_workers(1, move || {
            let speak = move || {
                println!("{}", line("print "));
                log::info!("{}", line("log "));
                thread::sleep(Duration::from_millis(1));
                panic!("{}", line("panic "));
            };
            assert!(
                [(); 3].map(|()| withy::spawn(speak)).into_iter().all(|task| task.join().is_err())
            );
        });
    }) else {
        return;
    };
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{}", &stderr[stderr.len().saturating_sub(2000)..]);
    assert_eq!(stdout.matches(&line("print ")).count(), 3);
    assert_eq!(stderr.matches(&line("log ")).count(), 3);
    assert_eq!(stderr.matches(&line("panic ")).count(), 3);
}

#[test]
fn withys_own_descriptors_work_in_a_patched_task() {
    in_patched_task(|| {
        let bytes = pattern(PLENTY);
        for (reader, writer) in pairs() {
            let [reader, writer] =
                [reader, writer].map(|file| withy::io::Green::new(file).unwrap());
            let error = withy::with_timeout(BRIEF, || (&reader).read(&mut [0])).unwrap_err();
            assert!(withy::Cancelled::from_io(&error).is_some());
            let mut got = Vec::new();
            let (sent, _) =
                meanwhile(|| { writer }.write_all(&bytes), || (&reader).read_to_end(&mut got));
            assert!(sent.is_ok() && got == bytes);
        }
    });
}

#[test]
fn a_signal_handler_can_write_whatever_it_interrupts() {
    static ALARM: AtomicI32 = AtomicI32::new(-1);
    extern "C" fn ring(_: c_int) {
        let _ = WRITES[0](ALARM.load(SeqCst), b"!", 0);
    }
    alone(|| {
        let (reader, writer) = pipe();
        set_nonblocking(&writer, true);
        ALARM.store(fd(&writer), SeqCst);
        c!(signal(libc::SIGUSR2, ring as *const () as usize)).unwrap();
        let raise = || c!(raise(libc::SIGUSR2)).unwrap();
        on_workers(1, move || assert_eq!([patched(raise), raise(), withy::unblock(raise)], [0; 3]));
        drop(writer);
        assert_eq!(read_to_end(&reader), b"!!!");
    });
}

#[test]
fn a_thread_local_destructor_can_make_calls() {
    struct LastWords(std::fs::File);
    impl Drop for LastWords {
        fn drop(&mut self) {
            patched(|| put(&self.0, b"bye"));
        }
    }
    thread_local!(static WORDS: std::cell::OnceCell<LastWords> = const { std::cell::OnceCell::new() });
    let (reader, writer) = pipe();
    in_patched_task(|| WORDS.with(|words| assert!(words.set(LastWords(writer)).is_ok())));
    assert_eq!(withy_harness::within_limit(move || read_to_end(&reader)), b"bye");
}

#[test]
fn the_destructors_that_exit_runs_make_plain_calls() {
    struct LastWords;
    impl Drop for LastWords {
        fn drop(&mut self) {
            eprintln!("patched at exit: {}", is_patched());
        }
    }
    thread_local!(static WORDS: LastWords = const { LastWords });
    let exit = || in_patched_task(|| WORDS.with(|_| std::process::exit(7)));
    let Some(output) = in_child(exit) else { return };
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stderr.contains("patched at exit: false"), "{stderr}");
    assert_eq!(output.status.code(), Some(7));
}

#[test]
fn a_signal_handler_runs_unpatched_and_is_what_the_program_is_told() {
    static SEEN: AtomicI32 = AtomicI32::new(0);
    extern "C" fn plain(_: c_int) {
        SEEN.store(if is_patched() { -1 } else { 1 }, SeqCst);
    }
    extern "C" fn informed(_: c_int, info: &libc::siginfo_t, _: usize) {
        SEEN.store(if is_patched() { -1 } else { info.si_signo }, SeqCst);
    }
    alone(|| {
        let (plain, informed) = (plain as *const () as usize, informed as *const () as usize);
        // The first is installed before the patch is ever used.
        assert_eq!(c!(signal(libc::SIGUSR1, plain)), Ok(libc::SIG_DFL));
        in_patched_task(move || {
            c!(raise(libc::SIGUSR1)).unwrap();
            assert_eq!((SEEN.load(SeqCst), is_patched()), (1, true));

            let new =
                libc::sigaction { sa_sigaction: informed, sa_flags: libc::SA_SIGINFO, ..zeroed() };
            let mut old = zeroed();
            c!(sigaction(libc::SIGUSR1, &new, &mut old)).unwrap();
            c!(raise(libc::SIGUSR1)).unwrap();
            assert_eq!((SEEN.load(SeqCst), old.sa_sigaction), (libc::SIGUSR1, plain));
            assert_eq!(c!(signal(libc::SIGUSR1, libc::SIG_IGN)), Ok(informed));
            assert_eq!(c!(sigaction(libc::SIGKILL, &new, &mut old)), Err(libc::EINVAL));
        });
    });
}
