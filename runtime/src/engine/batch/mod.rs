//! The option of making the socket calls of a round together, with io_uring.

mod calls;

pub(crate) use self::calls::Batch;
