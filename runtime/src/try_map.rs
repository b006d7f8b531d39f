//! Mapping over items with a bounded number of tasks.

use std::panic::Location;

use crate::engine::InnerMutex as Mutex;
use crate::engine::internal::spawn_scoped_at;
use crate::sync::Semaphore;
use crate::task::Builder;
use crate::{Cancelled, checkpoint, scope};

/// Calls `f` on each item, each in a task of its own and at most `limit` at a time, and returns the
/// results in the items' order.
///
/// `f` and the items may borrow from the caller. Items are drawn as they are needed, one ahead of
/// the tasks. Every task has ended when this returns.
///
/// # Errors
///
/// The first error of `f` cancels the calls that are running, starts no more, and is returned.
/// Cancelling the caller does the same; if it cuts the items short and no call fails, the error is
/// made from the [`Cancelled`].
///
/// # Panics
///
/// If `limit` is 0, or if there is an item but no runtime or no stack for it. A panic in `f` cancels
/// the other calls, and is raised again here.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// let lengths = withy::run(|| {
///     withy::try_map(["osier", "sallow", "willow"], 2, |name| {
///         withy::sleep(Duration::from_millis(1))?;
///         std::io::Result::Ok(name.len())
///     })
/// })?;
/// assert_eq!(lengths, [5, 6, 6]);
/// # std::io::Result::Ok(())
/// ```
///
/// The calls may run on any worker, so `f` cannot share what is not `Sync`:
///
/// ```compile_fail,E0277
/// let total = std::cell::Cell::new(0);
/// withy::try_map(1..4, 2, |n| std::io::Result::Ok(total.set(total.get() + n)));
/// ```
#[track_caller]
pub fn try_map<I, T, E>(
    items: I,
    limit: usize,
    f: impl Fn(I::Item) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E>
where
    I: IntoIterator,
    I::Item: Send,
    T: Send,
    E: Send + From<Cancelled>,
{
    assert!(limit > 0, "try_map cannot run anything with a limit of 0: give it at least 1");
    let places = Semaphore::new(limit);
    let results = Mutex::new(Vec::new());
    let first_error = Mutex::new(None);
    let caller = Location::caller();

    let started_all = scope(|scope| {
        for (index, item) in items.into_iter().enumerate() {
            let place = places.acquire()?;
            checkpoint()?;
            results.lock().push(None);
            let (f, results, first_error) = (&f, &results, &first_error);
            let call = move || {
                // Held until an error has cancelled the scope, so that no later item starts.
                let _place = place;
                match f(item) {
                    Ok(result) => results.lock()[index] = Some(result),
                    Err(error) => {
                        keep_first(first_error, error);
                        scope.cancel();
                    }
                }
            };
            if let Err(error) = spawn_scoped_at(Builder::new(), caller, scope, call) {
                panic!("{error}");
            }
        }
        // An iterator that waits, such as a channel's, ends early when it is cancelled.
        checkpoint()
    });

    if let Some(error) = first_error.lock().take() {
        return Err(error);
    }
    started_all?;
    let results = std::mem::take(&mut *results.lock());
    Ok(results.into_iter().map(|result| result.expect("every call has succeeded")).collect())
}

/// A later error is dropped as an argument, which is after the lock has been released.
fn keep_first<E>(first: &Mutex<Option<E>>, error: E) {
    let mut first = first.lock();
    if first.is_none() {
        *first = Some(error);
    }
}
