//! Socket calls that join their worker's batch, if the runtime has one and it pays.

use std::io;

use crate::Runtime;
use crate::engine::batch;
use crate::engine::sys::{BorrowedFd, Sock, Transfer};

/// A `recv` with `MSG_DONTWAIT`. It gives `None` if the caller must make the call itself.
#[inline(always)]
pub fn recv_in_batch(socket: BorrowedFd<'_>, buffer: &mut [u8]) -> Option<io::Result<usize>> {
    batch::join(Transfer::recv(Sock::of(socket), buffer))
}

/// The same for a `send`, which also has `MSG_NOSIGNAL`.
#[inline(always)]
pub fn send_in_batch(socket: BorrowedFd<'_>, bytes: &[u8]) -> Option<io::Result<usize>> {
    batch::join(Transfer::send(Sock::of(socket), bytes))
}

/// For tests: [`Runtime::batch_io`], even for a call that has no company.
pub fn batch_every_call(mut runtime: Runtime) -> Runtime {
    runtime.least_batch = Some(1);
    runtime
}
