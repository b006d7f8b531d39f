//! File calls that never block: Linux answers them from its caches, or refuses. `None` is a refusal,
//! after which the caller makes the ordinary call on another thread.
//!
//! `RESOLVE_CACHED` keeps a look-up of a path from blocking, and `RWF_NOWAIT` a read. But on NFS or
//! FUSE, opening, `stat` and closing ask the server whatever is cached. So a file is used here only
//! if its mount is known to be of a local type. [`examine`] finds that out, which may block.

use std::fs::{File, Metadata};
use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, Statx, StatxFlags};
use rustix::io::{Errno, ReadWriteFlags};
use rustix::pipe::SpliceFlags;

/// The `statfs` types of ext2 to ext4, XFS, Btrfs, F2FS and EROFS.
const ON_DISK: [u32; 5] = [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0xe0f5_e1e2];
/// Those of tmpfs and ramfs. They refuse `RWF_NOWAIT`, and have no need of it.
const IN_MEMORY: [u32; 2] = [0x0102_1994, 0x8584_58f6];

/// The mounts that are known to be local, each in the slot that its id picks: a `mount_key`, whose
/// lowest bit is set for one in memory.
static LOCAL_MOUNTS: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];
static ROOT_IS_LOCAL: AtomicBool = AtomicBool::new(false);

/// A regular file on a local mount.
#[derive(Clone, Copy)]
pub(crate) struct CachedFile {
    /// Its length when it was examined.
    pub(crate) len: u64,
    in_memory: bool,
}

impl CachedFile {
    /// Reads what is cached at `offset`, or else at the file's position. That may be less than there is.
    pub(crate) fn read(self, file: &File, buf: &mut [u8], offset: Option<u64>) -> Option<usize> {
        let flags = if self.in_memory { ReadWriteFlags::empty() } else { ReadWriteFlags::NOWAIT };
        let offset = match offset {
            Some(AT_POSITION) => return None,
            offset => offset.unwrap_or(AT_POSITION),
        };
        rustix::io::preadv2(file, &mut [IoSliceMut::new(buf)], offset, flags).ok()
    }

    /// Whether the file has no name left, so that its last close frees its pages and its blocks.
    pub(crate) fn is_deleted(self, file: &File) -> bool {
        rustix::fs::fstat(file).is_ok_and(|status| status.st_nlink == 0)
    }
}

/// The offset that stands for the file's own position.
const AT_POSITION: u64 = u64::MAX;

fn cached_attributes(file: impl AsFd) -> Option<Statx> {
    let wanted = StatxFlags::TYPE | StatxFlags::SIZE | StatxFlags::MNT_ID;
    rustix::fs::statx(file, c"", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, wanted).ok()
}

/// A mount's slot and key. Ids and device numbers are each used again after an unmount, so it has both.
fn mount_key(file: &Statx) -> (&'static AtomicU64, u64) {
    let device = u64::from(file.stx_dev_major << 20 | file.stx_dev_minor);
    let slot = &LOCAL_MOUNTS[file.stx_mnt_id as usize % LOCAL_MOUNTS.len()];
    (slot, file.stx_mnt_id << 33 | device << 1)
}

/// If the file's mount is known to be local, whether it is in memory.
fn local_mount(file: &Statx) -> Option<bool> {
    let (slot, key) = mount_key(file);
    let known = slot.load(Relaxed);
    (known & !1 == key).then_some(known & 1 == 1)
}

fn cached_file(file: impl AsFd) -> Option<CachedFile> {
    let file = cached_attributes(file)?;
    let is_regular = FileType::from_raw_mode(file.stx_mode.into()) == FileType::RegularFile;
    is_regular.then_some(CachedFile { len: file.stx_size, in_memory: local_mount(&file)? })
}

/// Notes the file's mount if it is local. This may block.
fn learn_mount(file: impl AsFd) -> Option<()> {
    let attributes = cached_attributes(&file)?;
    if local_mount(&attributes).is_none() {
        let kind = rustix::fs::fstatfs(file).ok()?.f_type as u32;
        let in_memory = IN_MEMORY.contains(&kind);
        (in_memory || ON_DISK.contains(&kind)).then_some(())?;
        // `RESOLVE_CACHED` came in Linux 5.12. In 5.9 and 5.10, `RWF_NOWAIT` can give a false end of file.
        let root = open(Path::new("/"), OFlags::PATH, ResolveFlags::empty()).ok()?;
        let (slot, key) = mount_key(&attributes);
        slot.store(key | u64::from(in_memory), Relaxed);
        ROOT_IS_LOCAL
            .store(cached_attributes(root).and_then(|it| local_mount(&it)).is_some(), Relaxed);
    }
    Some(())
}

/// Finds out whether the calls here serve for `file`. This may block.
pub(super) fn examine(file: &File) -> Option<CachedFile> {
    learn_mount(file)?;
    // With `O_DIRECT`, even `RWF_NOWAIT` waits for the device.
    let is_direct = rustix::fs::fcntl_getfl(file).ok()?.contains(OFlags::DIRECT);
    cached_file(file).filter(|_| !is_direct)
}

/// Makes later calls here serve for the mount of `path`, if they can. This may block.
pub(crate) fn examine_mount(path: &Path) {
    let _ = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).map(learn_mount);
}

fn open(path: &Path, flags: OFlags, resolve: ResolveFlags) -> rustix::io::Result<OwnedFd> {
    let (flags, resolve) = (flags | OFlags::CLOEXEC, resolve | ResolveFlags::CACHED);
    rustix::fs::openat2(CWD, path, flags, Mode::empty(), resolve)
}

/// Passes on the one error that is common and that the ordinary call would give too.
fn if_missing<T>(error: Errno) -> Option<io::Result<T>> {
    (error == Errno::NOENT).then(|| Err(error.into()))
}

/// Opens a regular file for reading. A FIFO that it opens by chance comes with no `CachedFile`, and
/// may have no writer yet: to close it again could break the pipe of a writer that it has let in.
pub(crate) fn open_cached(path: &Path) -> Option<io::Result<(File, Option<CachedFile>)>> {
    let reading = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
    // A path that stays on a local root needs no look before it is opened, which halves the cost.
    let on_root = path.is_absolute() && ROOT_IS_LOCAL.load(Relaxed);
    let opened = match on_root.then(|| open(path, reading, ResolveFlags::NO_XDEV)) {
        // With `RESOLVE_CACHED`, the kernel reports a crossing into another mount as a miss.
        None | Some(Err(Errno::XDEV | Errno::AGAIN)) => {
            match open(path, OFlags::PATH, ResolveFlags::empty()) {
                Ok(name) => {
                    cached_file(name).map(|_| open(path, reading, ResolveFlags::empty()))?
                }
                Err(error) => Err(error),
            }
        }
        Some(opened) => opened,
    };
    let file = match opened {
        Ok(file) => File::from(file),
        Err(error) => return if_missing(error),
    };
    let cached = cached_file(&file);
    let is_fifo = |it: Statx| FileType::from_raw_mode(it.stx_mode.into()) == FileType::Fifo;
    (cached.is_some() || cached_attributes(&file).is_some_and(is_fifo)).then_some(())?;
    rustix::fs::fcntl_setfl(&file, OFlags::empty()).ok()?;
    Some(Ok((file, cached)))
}

/// The attributes of what `path` names, or of the last link in it unless `follow`.
pub(crate) fn metadata_cached(path: &Path, follow: bool) -> Option<io::Result<Metadata>> {
    let flags = if follow { OFlags::PATH } else { OFlags::PATH | OFlags::NOFOLLOW };
    match open(path, flags, ResolveFlags::empty()) {
        Ok(name) => local_mount(&cached_attributes(&name)?).map(|_| File::from(name).metadata()),
        Err(error) => if_missing(error),
    }
}

pub(super) const CAN_PROBE_FIFOS: bool = true;

/// Whether a writer has had the FIFO open at any time since this reading end was opened.
pub(crate) fn fifo_has_met_writer(reader: &File) -> io::Result<bool> {
    // `tee` takes nothing out. On an empty FIFO it would wait if there is a writer, and else gives 0.
    let (_unread, scratch) = io::pipe()?;
    if rustix::pipe::tee(reader, scratch, 1, SpliceFlags::NONBLOCK) != Ok(0) {
        return Ok(true);
    }
    // A writer that has come and gone has left a hang-up.
    let mut entry = [PollFd::new(reader, PollFlags::IN)];
    Ok(rustix::event::poll(&mut entry, Some(&Timespec::default())) == Ok(1))
}
