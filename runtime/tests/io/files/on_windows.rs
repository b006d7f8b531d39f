//! Files and the standard streams, where Windows has its own calls.
#![allow(unsafe_code)]

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::windows::fs::{FileExt, OpenOptionsExt};
use std::os::windows::io::{AsRawHandle, OwnedHandle, RawHandle};
use std::path::Path;

use withy::io::{stdin, stdout};
use withy::with_timeout;
use withy_harness::probes::{SHORT, assert_timed_out, on_drop, start, waiting};
use withy_harness::{alone, everywhere, on_workers};

use super::{Scratch, pattern};

/// Makes the same calls on either `fs`, and gives what each gave.
macro_rules! calls {
    ($module:path, $dir:expr) => {{
        use $module as fs;
        let dir: &Path = $dir;
        let [a, b, sub] = ["a", "b", "sub"].map(|name| dir.join(name));
        let mut log = Vec::new();
        let mut note = |result: &dyn std::fmt::Debug| log.push(format!("{result:?}"));
        for bits in 0..64 {
            let on = |bit: u8| bits >> bit & 1 == 1;
            let mut options = fs::OpenOptions::new();
            options.read(on(0)).write(on(1)).append(on(2)).truncate(on(3)).create(on(4));
            let opened = options.create_new(on(5)).open(&a);
            note(&opened.map(|mut file| (file.read(&mut [0; 2]), file.write(b"x"))));
            note(&fs::read(&a));
        }
        note(&fs::write(&a, pattern(9000)));
        let mut file = fs::File::options().read(true).write(true).share_mode(0).open(&a).unwrap();
        let mut buf = [0; 5];
        note(&fs::File::open(&a).map(drop));
        note(&(file.seek_read(&mut buf, 8997), buf, file.stream_position()));
        note(&(file.seek_write(b"new", 7), file.stream_position()));
        note(&(file.seek(SeekFrom::Current(-4)), file.read(&mut buf), buf));
        note(&(file.set_len(20), file.sync_all(), file.metadata().map(|it| it.len())));
        note(&fs::File::from(OwnedHandle::from(file)).stream_position());
        note(&(
            fs::copy(&a, &b),
            fs::create_dir_all(sub.join("deep")),
            fs::rename(&a, sub.join("a")),
        ));
        note(&(fs::exists(&a), fs::read(&b), fs::read(&sub), fs::remove_dir(&sub)));
        let mut names: Vec<_> =
            fs::read_dir(&sub).unwrap().map(|it| it.unwrap().file_name()).collect();
        names.sort();
        note(&(names, fs::remove_dir_all(&sub), fs::metadata(&sub).map(drop)));
        log
    }};
}

#[test]
fn files_and_paths_answer_as_stds_do() {
    let dir = Scratch::new();
    let expected = calls!(std::fs, dir.0.path());
    everywhere(move || {
        let dir = Scratch::new();
        assert_eq!(calls!(withy::fs, dir.0.path()), expected);
    });
}

const STDIN: i32 = -10;
const STDOUT: i32 = -11;

fn redirect(stream: i32, to: RawHandle) {
    unsafe extern "system" {
        fn SetStdHandle(stream: i32, to: RawHandle) -> i32;
    }
    // SAFETY: each caller keeps the handle open for as long as it uses the stream.
    assert_ne!(unsafe { SetStdHandle(stream, to) }, 0);
}

#[test]
fn a_read_of_stdin_holds_up_only_its_task_and_a_timeout_loses_nothing() {
    alone(|| {
        everywhere(|| {
            let (reader, mut writer) = io::pipe().unwrap();
            redirect(STDIN, reader.as_raw_handle());
            let mut line = String::new();
            assert_timed_out(with_timeout(SHORT, || stdin().read_line(&mut line)));
            let typist = start(move || writer.write_all(b"first\r\nsecond\nrest"));
            stdin().read_line(&mut line).unwrap();
            assert_eq!(stdin().lines().next().unwrap().unwrap(), "second");
            stdin().read_to_string(&mut line).unwrap();
            assert_eq!(line, "first\r\nrest");
            typist().unwrap();
        });
    });
}

#[test]
fn a_slow_reader_of_stdout_holds_up_only_the_writer() {
    alone(|| {
        on_workers(1, || {
            let ((mut reader, writer), before) =
                (io::pipe().unwrap(), io::stdout().as_raw_handle());
            let _restore = on_drop(|| redirect(STDOUT, before));
            redirect(STDOUT, writer.as_raw_handle());
            let sender = waiting(|| stdout().write_all(&pattern(1 << 20)));
            let mut received = vec![0; 1 << 20];
            withy::unblock(|| reader.read_exact(&mut received)).unwrap();
            sender.join().unwrap().unwrap();
            assert!(received == pattern(1 << 20));
        });
    });
}
