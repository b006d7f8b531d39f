//! All that belongs to the running coroutine.
//!
//! Each task, generator, pool job and plain thread has one [`Ambient`], which outlives its stack
//! frames. Code only ever borrows that of the coroutine that it runs in, so the borrow stays good
//! across any switch, whoever resumes it.
#![allow(unsafe_code)]

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::mem::{self, ManuallyDrop};
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::rc::Rc;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};
use std::time::Instant;

use super::header::Header;
use super::held::HeldLocks;
use super::regions::Regions;
use crate::engine::base::{per_thread, thread_local};

/// The value of one `task_local!`, by the address of its key.
pub(crate) struct Local {
    pub(crate) key: usize,
    pub(crate) value: Rc<dyn Any>,
}

/// How far `checkpoint` has got in this turn. Only its second call reads the clock.
#[derive(Clone, Copy, Default)]
pub(crate) enum Slice {
    #[default]
    Unused,
    Begun,
    EndsAt(Instant),
}

/// Whether the hooks of `withy-patch` apply to a coroutine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// They do on a TLS block, and after `patch_all`.
    #[default]
    Usual,
    /// They do.
    Patched,
    /// They do not.
    Unpatched,
}

/// The extra time that `withy-patch` gives a cancelled coroutine's library calls. The runtime only keeps
/// it, and resets it when the coroutine is no longer cancelled.
#[derive(Clone, Copy, Debug, Default)]
pub struct Grace {
    /// When the present period ends, if one has begun.
    pub ends: Option<Instant>,
    /// How many periods have run out.
    pub used_up: u16,
}

/// `run_task` must know of each field that has a destructor.
#[derive(Default)]
pub(crate) struct Ambient {
    /// The calls made in this turn. It and `slice` pass between a generator and its resumer.
    pub(crate) spent: Cell<u16>,
    pub(crate) slice: Cell<Slice>,
    /// The waits that have failed since it was last not cancelled.
    pub(crate) refusals: Cell<u16>,
    pub(crate) mode: Cell<Mode>,
    /// It is the default while `refusals` is zero.
    pub(crate) grace: Cell<Grace>,
    pub(crate) regions: Regions,
    pub(crate) locals: RefCell<Vec<Local>>,
    pub(crate) held_locks: HeldLocks,
    /// The reactor of the innermost `block_on` on its stack. Only `future/reactor.rs` touches this.
    pub(crate) reactor: Cell<Option<NonNull<()>>>,
    /// Its stack, or an empty range if that is a thread's.
    pub(crate) stack: Range<usize>,
    /// A task's or a pool job's header, and whether its `cancelled` is watched yet.
    header: Option<NonNull<Header>>,
    pub(crate) watches_header: Cell<bool>,
    /// A generator's resumer while it runs, and whether it is being dropped.
    resumer: Cell<Option<NonNull<Ambient>>>,
    pub(crate) is_dropped: Cell<bool>,
}

per_thread! {
    /// Null for a plain thread's own, and in a worker's loop.
    static CURRENT: Cell<*const Ambient> = Cell::new(ptr::null());
}

thread_local! {
    static THREAD: Ambient = Ambient::default();
}

std::thread_local! {
    /// Serves once `THREAD` has gone. It has no destructor, so task-locals made that late are leaked.
    static LATE: ManuallyDrop<Ambient> = ManuallyDrop::default();
}

impl Ambient {
    /// Calls `f` with the caller's. `f` may wait, and may run a user's code.
    #[inline(always)]
    pub(crate) fn with<R>(f: impl FnOnce(&Ambient) -> R) -> R {
        let current = Self::current();
        // SAFETY: it belongs to the coroutine whose stack this frame is on, or to this thread.
        f(unsafe { &*if current.is_null() { Self::of_thread() } else { current } })
    }

    /// A thread's own is destroyed only once its frames have gone, or by an `exit`, which never returns.
    #[cold]
    fn of_thread() -> *const Ambient {
        THREAD.try_with(ptr::from_ref).unwrap_or_else(|_| LATE.with(|late| ptr::from_ref(&**late)))
    }

    /// Whether nothing will ever drop it.
    pub(crate) fn is_late(&self) -> bool {
        Self::current().is_null() && THREAD.try_with(|_| ()).is_err()
    }

    /// The caller's, or null on a plain thread. A signal handler may ask.
    #[inline]
    pub(crate) fn current() -> *const Ambient {
        CURRENT.with(Cell::get)
    }

    /// # Safety
    ///
    /// It must be null, or what [`current`](Self::current) gave on this stack before a switch.
    #[inline]
    pub(crate) unsafe fn set_current(ambient: *const Ambient) {
        CURRENT.with(|current| current.set(ambient));
    }

    /// Runs a task or a pool job, with an ambient of its own. `f` must not unwind.
    #[inline]
    pub(crate) fn run_task(header: &Header, stack: Range<usize>, f: impl FnOnce()) {
        let mut ambient =
            ManuallyDrop::new(Self { header: Some(header.into()), stack, ..Self::default() });
        CURRENT.with(|current| current.set(&*ambient));
        f();
        CURRENT.with(|current| current.set(ptr::null()));
        // Most tasks have allocated nothing here. Asking first saves a spawn and join 2%.
        if ambient.locals.get_mut().capacity() > 0 || ambient.regions.has_allocated() {
            drop(mem::take(&mut *ambient));
        }
    }

    pub(crate) fn of_generator(stack: Range<usize>) -> Self {
        Self { stack, ..Self::default() }
    }

    /// Makes this generator's ambient current, inside the caller's, while `resume` runs its body.
    ///
    /// # Safety
    ///
    /// `resume` must not unwind, and `self` must stay where it is until that body has ended.
    pub(crate) unsafe fn resume<R>(&self, resume: impl FnOnce() -> R) -> R {
        let pass_turn = |from: &Self, to: &Self| {
            (to.spent.set(from.spent.get()), to.slice.set(from.slice.get()))
        };
        Self::with(|resumer| {
            pass_turn(resumer, self);
            self.resumer.set(Some(resumer.into()));
            let before = CURRENT.with(|current| current.replace(self));
            let result = resume();
            CURRENT.with(|current| current.set(before));
            self.resumer.set(None);
            pass_turn(self, resumer);
            result
        })
    }

    #[inline]
    pub(crate) fn header(&self) -> Option<&Header> {
        // SAFETY: `run_task` borrows it for longer than this ambient lives.
        self.header.map(|header| unsafe { header.as_ref() })
    }

    /// The ambient of whoever is running this generator.
    ///
    /// # Safety
    ///
    /// The borrow must end before any code of a user's runs, since that could emit.
    #[inline]
    pub(crate) unsafe fn resumer(&self) -> Option<&Ambient> {
        // SAFETY: the resumer is inside `resume` until the generator emits.
        self.resumer.get().map(|resumer| unsafe { resumer.as_ref() })
    }

    #[inline]
    pub(crate) fn begin_turn(&self) {
        self.spent.set(0);
        self.slice.set(Slice::Unused);
    }
}

/// Runs `f` with libc's own calls: it may hold a lock, or start a thread that must be real.
#[inline]
pub fn unpatched<T>(f: impl FnOnce() -> T) -> T {
    // SAFETY: this mode asks nothing.
    unsafe { in_mode(Mode::Unpatched, f) }
}

/// Runs `f` in `mode`. A plain thread has none, so there `f` just runs. A signal handler may call this.
///
/// # Safety
///
/// [`Mode::Patched`] asks what `withy_patch::patched` does.
#[inline]
pub unsafe fn in_mode<T>(mode: Mode, f: impl FnOnce() -> T) -> T {
    struct Restore<'a>(Option<(&'a Cell<Mode>, Mode)>);

    impl Drop for Restore<'_> {
        #[inline]
        fn drop(&mut self) {
            self.0.inspect(|(place, before)| _ = replace(place, *before));
        }
    }

    /// The compiler knows `read` and `write` by name, and assumes that they do not look at the mode.
    #[inline]
    fn replace(place: &Cell<Mode>, mode: Mode) -> Mode {
        compiler_fence(SeqCst);
        let before = place.replace(mode);
        compiler_fence(SeqCst);
        before
    }

    // SAFETY: it belongs to the coroutine whose stack this frame is on.
    let ambient = unsafe { Ambient::current().as_ref() };
    let _restore = Restore(ambient.map(|it| (&it.mode, replace(&it.mode, mode))));
    f()
}
