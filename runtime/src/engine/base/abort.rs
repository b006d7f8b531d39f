//! Code that must not unwind.

/// Runs `f`, which must reach its end since others borrow from the frames above it. A panic aborts.
#[inline]
pub(crate) fn without_unwinding<T>(f: impl FnOnce() -> T) -> T {
    struct Abort;
    impl Drop for Abort {
        fn drop(&mut self) {
            std::process::abort();
        }
    }
    let abort = Abort;
    let value = f();
    std::mem::forget(abort);
    value
}
