//! An array that is allocated where it is used, and whose items never move.

use std::sync::OnceLock;

const CHUNK: usize = 64;

type Lazy<T> = OnceLock<Box<[T]>>;

/// Items come in chunks, and row `n` has `2^n` chunks. Reading takes no lock.
pub(crate) struct Sparse<T>([Lazy<Lazy<T>>; 27]);

impl<T> Sparse<T> {
    pub(crate) const fn new() -> Self {
        Self([const { OnceLock::new() }; 27])
    }

    /// The item, unless nobody has needed its chunk yet. It never allocates.
    pub(crate) fn find(&self, index: u32) -> Option<&T> {
        let (row, chunk, item) = split(index);
        Some(&self.0[row].get()?[chunk].get()?[item])
    }

    pub(crate) fn get(&self, index: u32) -> &T
    where
        T: Default,
    {
        fn fill<T: Default>(lazy: &Lazy<T>, len: usize) -> &[T] {
            if let Some(items) = lazy.get() { items } else { allocate(lazy, len) }
        }
        /// A hook in the allocator may suspend the caller, so nobody must have to wait for it.
        #[cold]
        fn allocate<T: Default>(lazy: &Lazy<T>, len: usize) -> &[T] {
            let items = (0..len).map(|_| T::default()).collect();
            lazy.get_or_init(|| items)
        }
        let (row, chunk, item) = split(index);
        &fill(&fill(&self.0[row], 1 << row)[chunk], CHUNK)[item]
    }
}

impl<T> Default for Sparse<T> {
    fn default() -> Self {
        Self::new()
    }
}

fn split(index: u32) -> (usize, usize, usize) {
    let chunks = index as usize / CHUNK + 1;
    (chunks.ilog2() as usize, chunks - (1 << chunks.ilog2()), index as usize % CHUNK)
}
