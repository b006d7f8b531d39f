//! A task's closure and result, which live in its header, and who may touch them when.
//!
//! The closure belongs to whoever has the task's `Runnable`. The result is written once, by the task.
//! A `Claim` may take it once the task has finished. If the claim is dropped instead, the later of that
//! and the writing drops the result: `Outcome::half_done` tells each which it is.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop, MaybeUninit};
use std::panic::Location;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::thread;

use super::handle::Task;
use super::local::drop_locals;
use super::nursery::{Membership, Nursery};
use super::panics::{catch, log_panic};
use crate::engine::base::atomic::{AtomicBool, Ordering};
use crate::engine::base::{LeanArc, Owners};
use crate::engine::task::{Body, Header, Origin, Role, Runnable, TaskId};
use crate::engine::wake::{Latch, Reason};

/// All about a new task but its closure.
pub(crate) struct Options {
    pub(crate) name: Option<String>,
    pub(crate) spawned_at: Origin,
    pub(crate) stack_size: Option<usize>,
    pub(crate) role: Role,
    pub(crate) is_pool_job: bool,
    pub(crate) scope: Option<Membership>,
}

impl Options {
    #[inline]
    #[track_caller]
    pub(crate) fn new() -> Self {
        let spawned_at = Origin::At(Location::caller());
        Self {
            name: None,
            spawned_at,
            stack_size: None,
            role: Role::Free,
            is_pool_job: false,
            scope: None,
        }
    }
}

struct Job<F, T> {
    closure: UnsafeCell<MaybeUninit<F>>,
    membership: UnsafeCell<Option<Membership>>,
    outcome: Outcome<T>,
}

struct Outcome<T> {
    result: UnsafeCell<MaybeUninit<thread::Result<T>>>,
    half_done: AtomicBool,
    /// The claim is in `join`, and will not be dropped. This spares the task its swap, which is
    /// 5% of a spawn and join.
    joining: AtomicBool,
    /// Gets the panic that nobody joins.
    scope: Option<Arc<Nursery>>,
}

// SAFETY: sharing or dropping a `Job` touches neither the closure nor the result. `Runnable` and
// `Claim`, which do, each have their own rule about threads.
unsafe impl<F, T> Send for Job<F, T> {}
// SAFETY: as above.
unsafe impl<F, T> Sync for Job<F, T> {}

/// Makes a task.
///
/// # Safety
///
/// The `Runnable` must be run or dropped while the borrows of `F` and `T` last. That must be on this
/// thread unless both are `Send`.
#[inline]
pub(crate) unsafe fn new_task<'a, F, T>(options: Options, f: F) -> (Runnable, Claim<T>)
where
    F: FnOnce() -> T + 'a,
    T: 'a,
{
    let Options { name, spawned_at, role, is_pool_job, scope: membership, .. } = options;
    let (id, name) = (TaskId::new(), name.map(String::into_boxed_str));
    let scope = membership.as_ref().map(Membership::nursery);
    // The allocation comes first, so that the header is built in place.
    let header: Box<Header<Job<F, T>>> = Box::write(Box::new_uninit(), {
        let (result, half_done, joining) =
            (MaybeUninit::uninit().into(), false.into(), false.into());
        let outcome = Outcome::<T> { result, half_done, joining, scope };
        let body =
            Job { closure: MaybeUninit::new(f).into(), membership: membership.into(), outcome };
        Header {
            owners: Owners::default(),
            id,
            name,
            new_name: Default::default(),
            spawned_at,
            role,
            is_pool_job,
            cancelled: Latch::default(),
            finished: Latch::default(),
            body,
        }
    });
    // SAFETY: only the `Runnable` and the `Claim` use what is borrowed. The caller answers for the
    // first, and the type of the second holds it to `T`'s borrows.
    let (header, other) =
        LeanArc::pair(unsafe { mem::transmute::<Box<Header<dyn Body + 'a>>, Box<Header>>(header) });
    // SAFETY: that is the body's type.
    let outcome =
        NonNull::from(unsafe { &(*(&raw const header.body).cast::<Job<F, T>>()).outcome });
    let claim = Claim { task: Task(other), outcome, owns: PhantomData };
    // SAFETY: it is the only one, and the caller keeps the rest of its rule.
    (unsafe { Runnable::new(header) }, claim)
}

impl<F: FnOnce() -> T, T> Body for Job<F, T> {
    unsafe fn run(&self, header: &Header) {
        // SAFETY: the caller has given up the `Runnable`, so this is the only read.
        let (f, membership) =
            unsafe { (self.closure.get().read().assume_init(), &*self.membership.get()) };
        let _regions = membership.as_ref().map(Membership::enter);
        let result = catch(f);
        drop_locals(&header);
        // SAFETY: nobody reads the result before the swap or the latch below says that it is there.
        unsafe { self.outcome.result.get().write(MaybeUninit::new(result)) };
        if !self.outcome.joining.load(Ordering::Relaxed)
            && self.outcome.half_done.swap(true, Ordering::AcqRel)
        {
            // SAFETY: the claim was dropped first, and left the result to this.
            let result = unsafe { self.outcome.take() };
            if let Err(payload) = catch(|| self.outcome.abandon(result, header)) {
                log_panic(format_args!("dropping the result of {header}"), payload);
            }
            drop_locals(&header);
        }
    }

    unsafe fn finish(&self, header: &Header) {
        header.finished.set(Reason::Done);
        // SAFETY: `run` has returned. This is last, since the scope may then end, and what was borrowed.
        drop(unsafe { (*self.membership.get()).take() });
    }

    unsafe fn discard(&self) {
        // SAFETY: as in `run`. The closure is dropped before the membership.
        drop(unsafe { (self.closure.get().read().assume_init(), (*self.membership.get()).take()) });
    }
}

impl<T> Outcome<T> {
    /// # Safety
    ///
    /// The result must have been written, and nobody else may take it.
    #[inline]
    unsafe fn take(&self) -> thread::Result<T> {
        // SAFETY: the caller promises that it is written, and that this is the only read.
        unsafe { self.result.get().read().assume_init() }
    }

    /// Disposes of a result that nobody joins.
    #[inline]
    fn abandon(&self, result: thread::Result<T>, header: &Header) {
        let Err(payload) = result else { return };
        let unwanted = match &self.scope {
            Some(scope) => scope.fail(payload),
            None => Some(payload),
        };
        if let Some(payload) = unwanted {
            let place = header.spawned_at;
            log_panic(format_args!("{header}, spawned at {place} and never joined,"), payload);
        }
    }
}

/// The right to a task's result.
pub(crate) struct Claim<T> {
    pub(crate) task: Task,
    /// Inside the header that `task` keeps alive.
    outcome: NonNull<Outcome<T>>,
    owns: PhantomData<T>,
}

// SAFETY: it stands for a `T`. Where that is not `Send`, the task runs on the claim's thread.
unsafe impl<T: Send> Send for Claim<T> {}
// SAFETY: a shared claim gives no way to the result.
unsafe impl<T> Sync for Claim<T> {}

impl<T> Claim<T> {
    /// Promises to `take` the result. If the claim is dropped after all, the result may be leaked.
    #[inline]
    pub(crate) fn promise_to_take(&self) {
        // SAFETY: `self.task` keeps it alive.
        unsafe { self.outcome.as_ref() }.joining.store(true, Ordering::Relaxed);
    }

    /// The result of a task that has finished.
    #[inline]
    pub(crate) fn take(self) -> thread::Result<T> {
        assert!(self.task.0.finished.is_set());
        let this = ManuallyDrop::new(self);
        // SAFETY: `this` is not dropped, so the task moves out once.
        let _task = unsafe { ptr::read(&this.task) };
        // SAFETY: it was written before the latch was set, and the task left it, as this claim lived.
        unsafe { this.outcome.as_ref().take() }
    }
}

impl<T> Drop for Claim<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `self.task` keeps it alive.
        let outcome = unsafe { self.outcome.as_ref() };
        if outcome.half_done.swap(true, Ordering::AcqRel) {
            // SAFETY: the task wrote the result first, and left it to this.
            outcome.abandon(unsafe { outcome.take() }, &self.task.0);
        }
    }
}
