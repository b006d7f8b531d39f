//! What a file call waits for, and how that is cancelled.

use std::io::{self, Read, Write};
#[cfg(unix)]
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use withy::fs::{self, File};
use withy::{Cancelled, with_timeout};
use withy_harness::probes::{SHORT, assert_timed_out, cancelled, start, waiting};
use withy_harness::{everywhere, on_workers};

use super::{Scratch, evict, pattern};

/// Calls `step` in one cancelled region after another until it says that it is done. Gives how often
/// it failed for the cancel.
fn despite_cancels(mut step: impl FnMut() -> io::Result<bool>) -> usize {
    let mut failures = 0;
    loop {
        match cancelled(&mut step) {
            Ok(true) => return failures,
            Ok(false) => {}
            Err(error) => {
                assert!(Cancelled::from_io(&error).is_some(), "{error}");
                failures += 1;
            }
        }
    }
}

fn fifo(dir: &Scratch) -> PathBuf {
    let path = dir.path("fifo");
    assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
    path
}

#[cfg(unix)]
fn pipe() -> (File, File) {
    let (reader, writer) = io::pipe().unwrap();
    (OwnedFd::from(reader).into(), OwnedFd::from(writer).into())
}

#[test]
#[cfg(all(target_os = "linux", not(withy_portable)))]
fn a_cached_file_is_opened_and_read_without_leaving_the_worker() {
    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

    let probe = openat2(CWD, "/", OFlags::PATH, Mode::empty(), ResolveFlags::CACHED);
    withy_harness::skip_if!(probe.is_err(), "the kernel has no RESOLVE_CACHED");
    on_workers(1, || {
        let is_ext4 = |dir: &Scratch| rustix::fs::statfs(dir.0.path()).unwrap().f_type == 0xef53;
        let on_disk = Some(Scratch::new()).filter(is_ext4);
        for dir in on_disk.into_iter().chain([Scratch::under("/dev/shm".as_ref())]) {
            let path = dir.path("file");
            std::fs::write(&path, "cached").unwrap();
            let use_it = || {
                assert_eq!(fs::read_to_string(&path).unwrap(), "cached");
                assert_eq!(fs::metadata(&path).unwrap().len(), 6);
                assert_eq!(File::open(&path).unwrap().read(&mut vec![0; 1 << 20]).unwrap(), 6);
            };
            // The first look at a mount is on the pool, and the kernel may refuse any one look-up.
            assert!((0..100).any(|_| withy_harness::probes::switches_in(use_it) == 0));
        }
    });
}

#[test]
#[cfg(unix)] // Windows closes every file on the pool.
fn the_close_that_frees_a_deleted_file_is_made_on_the_pool() {
    let dir = Scratch::new();
    std::fs::write(dir.path("file"), pattern(1 << 20)).unwrap();
    let file = File::open(dir.path("file")).unwrap();
    std::fs::remove_file(dir.path("file")).unwrap();
    let pool_threads =
        on_workers(1, || (drop(file), withy_harness::probes::metrics().pool_threads).1);
    assert_eq!(pool_threads, 1);
}

#[test]
fn a_cancelled_task_can_still_flush_and_remove_its_files() {
    everywhere(|| {
        let dir = Scratch::new();
        let mut log = io::BufWriter::new(File::create(dir.path("log")).unwrap());
        log.write_all(b"last words").unwrap();
        cancelled(|| {
            drop(log);
            assert_eq!(fs::read(dir.path("log")).unwrap(), b"last words");
            fs::remove_file(dir.path("log")).unwrap();
        });
    });
}

#[test]
fn a_cancel_ends_a_loop_on_a_file_and_neither_loses_nor_repeats_a_byte() {
    everywhere(|| {
        let (dir, data) = (Scratch::new(), pattern(30_000));
        let (mut file, mut rest) = (File::create(dir.path("file")).unwrap(), &data[..]);
        let failures = despite_cancels(|| {
            rest = &rest[file.write(&rest[..100])?..];
            Ok(rest.is_empty())
        });
        assert!(failures > 0);

        evict(&dir.path("file"), 8192);
        let (mut file, mut read) = (File::open(dir.path("file")).unwrap(), Vec::<u8>::new());
        let failures = despite_cancels(|| {
            let mut buf = [0; 100];
            let count = file.read(&mut buf)?;
            read.extend(&buf[..count]);
            Ok(count == 0)
        });
        assert!(failures > 0 && read == data);
    });
}

#[test]
#[cfg(unix)] // Windows cannot poll a pipe.
fn a_full_or_empty_pipe_holds_up_only_its_task_and_a_timeout_moves_no_byte() {
    everywhere(|| {
        let ((mut reader, mut writer), data) = (pipe(), pattern(1 << 20));
        assert_timed_out(with_timeout(SHORT, || reader.read(&mut [0])));
        assert_eq!(reader.read(&mut []).unwrap(), 0);
        let mut sent = 0;
        while let Ok(count) = with_timeout(SHORT, || writer.write(&data[sent..])) {
            sent += count;
        }
        assert!(sent < data.len());
        let sender = start(move || writer.write_all(&data[sent..]).map(|()| data));
        let mut received = Vec::new();
        reader.read_to_end(&mut received).unwrap();
        assert!(received == sender().unwrap());
    });
}

#[test]
#[cfg(unix)] // Windows cannot poll a pipe.
fn a_pipe_fails_at_once_in_the_wrong_direction_or_in_non_blocking_mode() {
    everywhere(|| {
        let (mut reader, mut writer) = pipe();
        assert_eq!(writer.read(&mut [0]).unwrap_err().raw_os_error(), Some(libc::EBADF));
        assert_eq!(reader.write(&[0]).unwrap_err().raw_os_error(), Some(libc::EBADF));
        rustix::io::ioctl_fionbio(&reader, true).unwrap();
        assert_eq!(reader.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
    });
}

#[test]
#[cfg(unix)] // Windows has no FIFOs.
fn tasks_on_one_worker_meet_at_a_fifo_whichever_opens_first() {
    on_workers(1, || {
        let (dir, data) = (Scratch::new(), pattern(200_000));
        let path = fifo(&dir);
        let (theirs, sent) = (path.clone(), data.clone());
        let writer = waiting(move || fs::write(theirs, sent));
        assert!(fs::read(&path).unwrap() == data);
        writer.join().unwrap().unwrap();

        // A child that another test starts may hold the first FIFO's reader open until its `exec`.
        let second_dir = Scratch::new();
        let path = fifo(&second_dir);
        let theirs = path.clone();
        let reader = waiting(move || fs::read(theirs));
        drop(File::create(&path).unwrap());
        assert_eq!(reader.join().unwrap().unwrap(), b"");
    });
}

#[test]
#[cfg(all(target_os = "linux", not(withy_portable)))]
fn opening_a_fifo_waits_for_its_other_end_and_can_be_cancelled() {
    // A child that another test starts holds the cancelled reader open until its `exec`.
    withy_harness::alone(|| {
        everywhere(|| {
            let dir = Scratch::new();
            let path = fifo(&dir);
            assert_timed_out(with_timeout(SHORT, || File::open(&path)));
            assert_timed_out(with_timeout(SHORT, || File::create(&path)));

            let theirs = path.clone();
            let silent_writer = start(move || File::create(theirs).unwrap());
            let (mut reader, writer) = (File::open(&path).unwrap(), silent_writer());
            assert_timed_out(with_timeout(SHORT, || reader.read(&mut [0])));
            drop(writer);
            assert_eq!(reader.read(&mut [0]).unwrap(), 0);
        });
    });
}

#[test]
fn a_wait_for_a_file_lock_can_be_cancelled_and_ends_when_the_holder_closes() {
    everywhere(|| {
        let dir = Scratch::new();
        let [holder, other] = [(); 2].map(|()| File::create(dir.path("lock")).unwrap());
        holder.lock().unwrap();
        assert_timed_out(with_timeout(SHORT, || other.lock_shared()));
        let waiter = start(move || other.lock());
        drop(holder);
        waiter().unwrap();
    });
}
