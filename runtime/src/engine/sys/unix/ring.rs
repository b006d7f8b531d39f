//! io_uring, used only to make several socket calls in one system call.
//!
//! Each passes `MSG_DONTWAIT`, so the kernel ends it inside `io_uring_enter`, and nothing is in flight
//! afterwards. The ring has none of the flags that would tie it to one thread: a worker can change thread.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use io_uring::types::Fd;
use io_uring::{IoUring, opcode, squeue};

use super::descriptor::poll;
use crate::engine::sys::readiness::{Direction, Sock};
use crate::engine::sys::transfer::Transfer;

/// The kernel frees a ring in some tens of milliseconds, unless a forked child still has it open.
const LONGEST_TEARDOWN: Duration = Duration::from_secs(1);

pub(crate) struct Ring {
    uring: Box<IoUring>,
    /// After `uring`, so that it is dropped once that is closed.
    teardown: Teardown,
}

/// Waits, when it is dropped, until the kernel has freed a ring.
///
/// The kernel does that some time after the close, and interrupts each thread that has used the ring, as a
/// signal would. A socket call with a timeout would fail with `EINTR`, long after the runtime had ended. So
/// the ring is given the only writing end of a pipe, which the kernel closes after those interruptions.
struct Teardown(Option<io::PipeReader>);

impl Drop for Ring {
    fn drop(&mut self) {
        if let Ok((reader, writer)) = io::pipe()
            && self.uring.submitter().register_files(&[writer.as_raw_fd()]).is_ok()
        {
            self.teardown.0 = Some(reader);
        }
    }
}

impl Drop for Teardown {
    fn drop(&mut self) {
        let Some(reader) = &self.0 else { return };
        let (end, limit) = (Sock::of(reader.as_fd()), Instant::now() + LONGEST_TEARDOWN);
        while let Some(left) = limit.checked_duration_since(Instant::now())
            && matches!(poll([(end, Direction::Recv)], Some(left)), Ok(None))
        {}
    }
}

impl Ring {
    /// It fails before Linux 5.18, and where a sysctl or a container forbids io_uring.
    pub(crate) fn new(capacity: usize) -> io::Result<Self> {
        let uring = Box::new(IoUring::builder().setup_submit_all().build(capacity as u32)?);
        Ok(Self { uring, teardown: Teardown(None) })
    }

    /// Makes the calls in their order, and gives each its outcome. They must fit the capacity.
    ///
    /// After an error, those with no outcome have not been made, and the ring is gone.
    pub(crate) fn run<'a>(
        mut self,
        count: usize,
        transfer: impl Fn(usize) -> &'a Transfer<'a>,
    ) -> io::Result<Self> {
        let mut queue = self.uring.submission();
        for index in 0..count {
            // SAFETY: the buffer is borrowed until this returns. By then the call has ended, or its entry
            // is gone with the ring.
            unsafe { queue.push(&entry(transfer(index)).user_data(index as u64)) }
                .expect("the calls fit the ring");
        }
        drop(queue);
        let mut left = count;
        while left > 0 {
            let entered = self.uring.submit_and_wait(left);
            for completion in self.uring.completion() {
                transfer(completion.user_data() as usize).outcome.set(Some(completion.result()));
                left -= 1;
            }
            match entered {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
        Ok(self)
    }
}

#[inline]
fn entry(transfer: &Transfer<'_>) -> squeue::Entry {
    let (fd, bytes) = (Fd(transfer.sock.0 as i32), transfer.bytes);
    // The kernel's own calls move less than this at a time too.
    let len = bytes.len().min(i32::MAX as usize) as u32;
    match transfer.direction {
        Direction::Recv => {
            opcode::Recv::new(fd, bytes.cast(), len).flags(libc::MSG_DONTWAIT).build()
        }
        Direction::Send => opcode::Send::new(fd, bytes.cast(), len)
            .flags(libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL)
            .build(),
    }
}
