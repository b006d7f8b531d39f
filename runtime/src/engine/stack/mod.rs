//! Stacks for tasks and generators.
//!
//! A stack is in one of three places: a `slab`, where it holds no memory; a worker's `cache`; or a
//! [`Stack`] that a coroutine has reserved or runs on.

mod slot;

mod slab;

mod cache;

pub(crate) use self::cache::StackCache;
pub(crate) use self::slab::{Stack, TRIM_PERIOD, mapped_bytes, trim_slabs, unmap_unused};
pub(crate) use self::slot::{DEFAULT_SIZE, round_size};
