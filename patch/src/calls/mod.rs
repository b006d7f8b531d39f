//! What each call does in a patched task.
//!
//! An `unsafe fn` here has the name of a libc function, and asks of its arguments what that one
//! does. Arguments that the kernel refuses are passed to it, so that the error is its own.

mod buffers;
pub(crate) mod child;
pub(crate) mod connection;
pub(crate) mod lookup;
mod room;
pub(crate) mod sleep;

pub(crate) mod poll;
pub(crate) mod send;

pub(crate) mod receive;
pub(crate) mod splice;

pub(crate) mod file;
