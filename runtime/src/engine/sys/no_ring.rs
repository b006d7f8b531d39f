//! The ring of a system that has none. `unix/ring.rs` says what each method does.

use std::io;

use super::transfer::Transfer;

pub(crate) enum Ring {}

impl Ring {
    pub(crate) fn new(_capacity: usize) -> io::Result<Self> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "only Linux has io_uring"))
    }

    pub(crate) fn run<'a>(
        self,
        _: usize,
        _: impl Fn(usize) -> &'a Transfer<'a>,
    ) -> io::Result<Self> {
        match self {}
    }
}
