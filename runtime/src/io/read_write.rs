//! `Read` and `Write` for a `Green`, wherever `&T` has them.
//!
//! The bound goes through a trait on `T`. Written on `&T` itself, it would break other people's code:
//! to infer `S` in `&S: Read`, rustc would try `Green<Green<..>>` until it overflowed.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};

use super::green::Green;
use crate::engine::descriptor::AsFd;

/// `&Self` is `Read`.
pub trait ReadByRef {
    fn reader(&self) -> impl Read;
}

impl<T> ReadByRef for T
where
    for<'a> &'a T: Read,
{
    fn reader(&self) -> impl Read {
        self
    }
}

/// `&Self` is `Write`.
pub trait WriteByRef {
    fn writer(&self) -> impl Write;
}

impl<T> WriteByRef for T
where
    for<'a> &'a T: Write,
{
    fn writer(&self) -> impl Write {
        self
    }
}

macro_rules! read_and_write {
    ($($green:ty),*) => {$(
        impl<T: AsFd + ReadByRef> Read for $green {
            fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
                self.recv_with(|inner| inner.reader().read(buf))
            }

            fn read_vectored(&mut self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
                self.recv_with(|inner| inner.reader().read_vectored(bufs))
            }
        }

        impl<T: AsFd + WriteByRef> Write for $green {
            fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
                self.send_with(|inner| inner.writer().write(buf))
            }

            fn write_vectored(&mut self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
                self.send_with(|inner| inner.writer().write_vectored(bufs))
            }

            fn flush(&mut self) -> io::Result<()> {
                self.send_with(|inner| inner.writer().flush())
            }
        }
    )*};
}

read_and_write!(Green<T>, &Green<T>);
