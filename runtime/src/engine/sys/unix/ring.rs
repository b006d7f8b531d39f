//! io_uring, used only to make several socket calls in one system call.
//!
//! Each passes `MSG_DONTWAIT`, so the kernel ends it inside `io_uring_enter`, and nothing is in flight
//! afterwards. The ring has none of the flags that would tie it to one thread: a worker can change thread.

use std::io;

use io_uring::types::Fd;
use io_uring::{IoUring, opcode, squeue};

use crate::engine::sys::readiness::Direction;
use crate::engine::sys::transfer::Transfer;

pub(crate) struct Ring(Box<IoUring>);

impl Ring {
    /// It fails before Linux 5.18, and where a sysctl or a container forbids io_uring.
    pub(crate) fn new(capacity: usize) -> io::Result<Self> {
        IoUring::builder().setup_submit_all().build(capacity as u32).map(Box::new).map(Self)
    }

    /// Makes the calls in their order, and gives each its outcome. They must fit the capacity.
    ///
    /// After an error, those with no outcome have not been made, and the ring is gone.
    pub(crate) fn run<'a>(
        mut self,
        count: usize,
        transfer: impl Fn(usize) -> &'a Transfer<'a>,
    ) -> io::Result<Self> {
        let mut queue = self.0.submission();
        for index in 0..count {
            // SAFETY: the buffer is borrowed until this returns. By then the call has ended, or its entry
            // is gone with the ring.
            unsafe { queue.push(&entry(transfer(index)).user_data(index as u64)) }
                .expect("the calls fit the ring");
        }
        drop(queue);
        let mut left = count;
        while left > 0 {
            let entered = self.0.submit_and_wait(left);
            for completion in self.0.completion() {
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
