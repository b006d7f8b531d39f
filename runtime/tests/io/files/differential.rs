//! The same scenarios on `std::fs` and on `withy::fs`, which must give the same results and errors.

use std::path::{Path, PathBuf};

use withy_harness::{everywhere, seeds};

use super::Scratch;

/// Notes a call and what it gave.
macro_rules! note {
    ($log:ident: $($call:expr;)+) => {$(
        $log.push(format!("{} = {:?}", stringify!($call), $call));
    )+};
}

macro_rules! scenarios {
    ($name:ident, $fs:path, $unix:path) => {
        mod $name {
            use std::io::{IoSlice, IoSliceMut, Read, Seek, SeekFrom, Write};
            use std::os::fd::{AsFd, OwnedFd};
            use std::os::unix::fs::{DirBuilderExt, DirEntryExt, FileExt, MetadataExt};
            use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
            use std::path::Path;
            use std::time::{Duration, SystemTime};

            use fs::{DirBuilder, File, FileTimes, OpenOptions, Permissions};
            use $fs as fs;
            use $unix as unix;

            use crate::files::{evict, pattern};

            fn shape(it: fs::Metadata) -> (u32, u64, u64) {
                (it.mode(), it.nlink(), if it.is_dir() { 0 } else { it.len() })
            }

            fn flags(file: &File) -> String {
                let (status, own) = (rustix::fs::fcntl_getfl(file), rustix::io::fcntl_getfd(file));
                format!("{status:?} {own:?}")
            }

            pub fn options(dir: &Path, log: &mut Vec<String>, _: u64) {
                let path = dir.join("file");
                for bits in 0..128 {
                    let on = |bit: u8| bits >> bit & 1 == 1;
                    let _ = std::fs::remove_file(&path);
                    if on(6) {
                        std::fs::write(&path, "before").unwrap();
                    }
                    let mut options = OpenOptions::new();
                    options.read(on(0)).write(true).write(on(1)).append(on(2)).truncate(on(3));
                    let use_it = |mut file: File| {
                        (flags(&file), file.read(&mut [0; 2]), file.write(b"x"), file.metadata().map(shape))
                    };
                    note! { log:
                        options.create(on(4)).create_new(on(5)).mode(0o600).open(&path).map(use_it);
                        fs::read_to_string(&path);
                        fs::metadata(&path).map(shape);
                    }
                }
            }

            pub fn paths(dir: &Path, log: &mut Vec<String>, _: u64) {
                let [a, b, c, link, sub, deep] =
                    ["a", "b", "c", "link", "sub", "sub/x/y"].map(|name| dir.join(name));
                let odd = ["a/", "a/below", "nul\0", &"long".repeat(100), "sub/../a", "."];
                let odd = odd.map(|name| dir.join(name));
                let survey = |log: &mut Vec<String>| {
                    for path in odd.iter().chain([&a, &b, &c, &link, &sub, &"".into(), &"/dev/null".into()]) {
                        note! { log:
                            fs::exists(path);
                            fs::metadata(path).map(shape);
                            fs::symlink_metadata(path).map(shape);
                            fs::read(path);
                            fs::read_to_string(path);
                            File::open(path).map(|mut file| (flags(&file), file.read(&mut [0; 9])));
                            fs::read_link(path);
                            fs::canonicalize(path).map(|it| it.ends_with("a"));
                        }
                    }
                };
                survey(log);
                note! { log:
                    fs::write(&a, "text");
                    fs::write(&deep, "no parent");
                    fs::write("/dev/null", "nothing");
                    File::create_new(&a).map(drop);
                    File::create(&b).and_then(|mut file| file.write_all(b"\xff"));
                    fs::create_dir(&deep);
                    fs::create_dir_all(&deep);
                    DirBuilder::new().mode(0o700).recursive(true).create(deep.join("z/z"));
                    fs::metadata(deep.join("z")).map(shape);
                    fs::hard_link(&a, &c);
                    unix::symlink("a", &link);
                    File::options().read(true).custom_flags(libc::O_NOFOLLOW).open(&link).map(drop);
                    unix::chown(&link, None, None);
                    unix::lchown(&deep.join("none"), None, None);
                    unix::fchown(File::open(&a).unwrap().as_fd(), None, None);
                    fs::set_permissions(&a, Permissions::from_mode(0o640));
                }
                survey(log);
                note! { log:
                    fs::copy(&a, &b);
                    fs::copy(&sub, &b);
                    fs::rename(&a, &sub);
                    fs::remove_file(&sub);
                    fs::remove_dir(&sub);
                    fs::remove_dir_all(&sub);
                    fs::remove_file(&c);
                    fs::rename(&a, &c);
                }
                survey(log);
            }

            pub fn listing(dir: &Path, log: &mut Vec<String>, _: u64) {
                note!(log: fs::read_dir(dir.join("none")).map(drop););
                fs::create_dir(dir.join("sub")).unwrap();
                unix::symlink("sub", dir.join("link")).unwrap();
                for n in 0..130 {
                    std::fs::write(dir.join(n.to_string()), pattern(n)).unwrap();
                    note!(log: fs::read_dir(dir).unwrap().count(););
                }
                let mut entries: Vec<_> = fs::read_dir(dir).unwrap().map(Result::unwrap).collect();
                entries.sort_by_key(fs::DirEntry::file_name);
                for entry in entries {
                    note! { log:
                        entry.path().strip_prefix(dir);
                        entry.file_type().map(|it| (it.is_dir(), it.is_symlink()));
                        entry.metadata().map(|it| (it.ino() == entry.ino(), shape(it)));
                    }
                }
            }

            pub fn handles(dir: &Path, log: &mut Vec<String>, _: u64) {
                let path = dir.join("file");
                let (mut file, other) = (File::create_new(&path).unwrap(), File::open(&path).unwrap());
                let time = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
                let mut text = String::from("kept ");
                note! { log:
                    write!(file, "{} and {}", 1, text);
                    (file.flush(), file.sync_all(), file.sync_data(), other.set_len(0));
                    file.set_times(FileTimes::new().set_accessed(time(1)));
                    file.set_modified(time(2));
                    file.set_permissions(Permissions::from_mode(0o604));
                    other.metadata().map(|it| (it.accessed(), it.modified(), shape(it)));
                    (file.lock(), other.try_lock(), other.try_lock_shared(), file.unlock());
                    (file.lock_shared(), other.try_lock(), other.try_lock_shared());
                    (other.read_at(&mut [0], u64::MAX), other.read_exact_at(&mut [0; 99], 0));
                    ((&other).read_to_string(&mut text), &text);
                    (file.write(b"\xff"), (&other).read_to_string(&mut text), &text);
                    File::from(OwnedFd::from(other)).stream_position();
                    file.try_clone().and_then(|mut clone| clone.rewind());
                    file.stream_position();
                }
            }

            pub fn random(dir: &Path, log: &mut Vec<String>, seed: u64) {
                let (mut rng, path) = (fastrand::Rng::with_seed(seed), dir.join("file"));
                let source = pattern(300_000);
                std::fs::write(&path, &source[..[0, 5000, 300_000][seed as usize % 3]]).unwrap();
                let open = || File::options().read(true).write(true).open(&path).unwrap();
                let mut files = [open(), File::open(&path).unwrap()];
                for _ in 0..60 {
                    let mut size = || {
                        let limit = [2, 10_000, 300_000][rng.usize(..3)];
                        rng.usize(..limit)
                    };
                    let (len, at) = (size(), size() as u64);
                    let (mut buf, file) = (vec![0; len], &mut files[rng.usize(..2)]);
                    let (front, back) = source[..len].split_at(len / 3);
                    let done = match rng.u8(..13) {
                        0..3 => file.read(&mut buf),
                        3 => file.read_at(&mut buf, at),
                        4 => file.read_to_end(&mut buf),
                        5 => {
                            let (front, back) = buf.split_at_mut(len / 3);
                            file.read_vectored(&mut [front, back].map(IoSliceMut::new))
                        }
                        6 => file.write(back),
                        7 => file.write_at(back, at),
                        8 => file.write_vectored(&[back, front].map(IoSlice::new)),
                        9 => file.seek(SeekFrom::End(-(at as i64))).map(|at| at as usize),
                        10 => file.set_len(at).map(|()| 0),
                        _ => {
                            evict(&path, at);
                            file.rewind().map(|()| 0)
                        }
                    };
                    let hash = std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new();
                    note!(log: (done, std::hash::BuildHasher::hash_one(&hash, buf), file.stream_position()););
                }
            }
        }
    };
}

scenarios!(on_std, std::fs, std::os::unix::fs);
scenarios!(on_withy, withy::fs, withy::fs::unix);

type Scenario = fn(&Path, &mut Vec<String>, u64);

/// Directories that take different paths through withy: by an absolute name, by a relative one, and
/// on a mount of its own that is in memory.
fn places() -> Vec<PathBuf> {
    let absolute = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let to_root: PathBuf = std::env::current_dir().unwrap().iter().skip(1).map(|_| "..").collect();
    let mut places = vec![absolute.into(), to_root.join(absolute.strip_prefix("/").unwrap())];
    places.extend(cfg!(target_os = "linux").then(|| "/dev/shm".into()));
    places
}

fn compare(expected: Scenario, actual: Scenario, seed: u64, place: PathBuf) {
    let run = move |scenario: Scenario| {
        let mut log = Vec::new();
        // `tempfile` makes its path absolute.
        let scratch = Scratch::under(&place);
        scenario(&place.join(scratch.0.path().file_name().unwrap()), &mut log, seed);
        log
    };
    let expected = run(expected);
    everywhere(move || {
        let actual = run(actual);
        expected.iter().zip(&actual).for_each(|(of_std, of_withy)| assert_eq!(of_std, of_withy));
        assert_eq!(expected.len(), actual.len());
    });
}

#[test]
fn every_set_of_options_opens_as_in_std() {
    compare(on_std::options, on_withy::options, 0, places().remove(0));
}

#[test]
fn the_functions_on_paths_answer_as_stds_do() {
    places().into_iter().for_each(|place| compare(on_std::paths, on_withy::paths, 0, place));
}

#[test]
fn directories_are_listed_as_in_std() {
    compare(on_std::listing, on_withy::listing, 0, places().pop().unwrap());
}

#[test]
fn an_open_file_answers_as_stds_does() {
    places().into_iter().for_each(|place| compare(on_std::handles, on_withy::handles, 0, place));
}

#[test]
fn random_reads_writes_and_seeks_agree_with_std_whatever_is_cached() {
    for seed in seeds(6) {
        let place = if seed % 2 == 0 { places().remove(0) } else { places().pop().unwrap() };
        compare(on_std::random, on_withy::random, seed, place);
    }
}
