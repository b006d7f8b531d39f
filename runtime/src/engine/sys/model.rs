//! The system as the loom models see it. All of a model's threads take turns on one real thread, so no
//! call may block that, and each run of an interleaving must see the same.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{io, iter, ptr};

use loom::sync::atomic::{AtomicU32, Ordering::Relaxed};
use loom::sync::{Condvar, Mutex};

use super::readiness::{Direction, Event, Interest, Sock, Timeout};

/// What lasts for one interleaving.
#[derive(Default)]
struct Machine {
    uptime: Duration,
    futexes: Rc<(Mutex<()>, Condvar)>,
    /// By thread pointer, and by the address of their key.
    thread_locals: BTreeMap<(usize, usize), Rc<dyn Any>>,
    /// A socket is here once for each poller that has it.
    watched: Vec<Sock>,
}

thread_local! {
    static MACHINE: RefCell<Option<Machine>> = const { RefCell::new(None) };
}

loom::thread_local! {
    static THREAD_POINTER: Cell<Option<usize>> = Cell::new(None);
}

pub(crate) fn boot() {
    MACHINE.set(Some(Machine::default()));
}

fn machine<R>(f: impl FnOnce(&mut Machine) -> R) -> R {
    MACHINE.with_borrow_mut(|machine| f(machine.as_mut().expect("`boot` comes first")))
}

/// Time stands still, but for this and for the waits that time out.
pub(crate) fn pass_time(time: Duration) {
    machine(|machine| machine.uptime += time);
}

/// It takes the place of libc's, and so is behind `Instant::now`.
#[unsafe(no_mangle)]
extern "C" fn clock_gettime(clock: libc::clockid_t, time: &mut libc::timespec) -> libc::c_int {
    let uptime = MACHINE.try_with(|it| Some(it.borrow().as_ref()?.uptime)).ok().flatten();
    let Some(uptime) = uptime else {
        // SAFETY: the call writes one `timespec`.
        return unsafe { libc::syscall(libc::SYS_clock_gettime, clock, time) } as _;
    };
    (time.tv_sec, time.tv_nsec) = (uptime.as_secs() as _, uptime.subsec_nanos().into());
    0
}

/// A wait with a time limit times out at once.
pub(crate) fn futex_wait(word: &AtomicU32, expected: u32, time: Option<Duration>) {
    if let Some(time) = time {
        // So short a wait is a pause in a loop, which loom must be told of.
        if time < Duration::from_millis(1) {
            loom::thread::yield_now();
        }
        return pass_time(time);
    }
    let (lock, sleepers) = &*machine(|machine| machine.futexes.clone());
    let mut guard = lock.lock().unwrap();
    while word.load(Relaxed) == expected {
        guard = sleepers.wait(guard).unwrap();
    }
}

pub(crate) fn futex_wake(_word: &AtomicU32) {
    let (lock, sleepers) = &*machine(|machine| machine.futexes.clone());
    drop(lock.lock());
    sleepers.notify_all();
}

/// It asks the real poll(2), turn by turn. If nothing ends that, loom fails the model for its length.
pub(crate) fn poll(
    socks: impl IntoIterator<Item = (Sock, Direction)>,
    time: Option<Duration>,
) -> io::Result<Option<usize>> {
    let socks = Vec::from_iter(socks);
    loop {
        match super::unix::descriptor::poll(socks.clone(), Some(Duration::ZERO))? {
            None if time.is_none() => loom::thread::yield_now(),
            ready => return Ok(ready),
        }
    }
}

/// No socket is ever ready in it. It holds whether it has been notified.
pub(crate) struct Poller(Mutex<bool>, Condvar);

pub(crate) fn is_watched(sock: Sock) -> bool {
    machine(|machine| machine.watched.contains(&sock))
}

impl Poller {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(Mutex::new(false), Condvar::new()))
    }

    pub(crate) fn add(&self, sock: Sock, _: u64, _: Interest, _: bool) -> io::Result<bool> {
        machine(|machine| machine.watched.push(sock));
        Ok(true)
    }

    pub(crate) fn modify(&self, _: Sock, _: u64, _: Interest) -> io::Result<bool> {
        Ok(true)
    }

    pub(crate) fn delete(&self, sock: Sock) -> io::Result<()> {
        machine(|Machine { watched, .. }| {
            watched.remove(watched.iter().position(|it| *it == sock).expect("it was added"))
        });
        Ok(())
    }

    pub(crate) fn clear(&self) -> io::Result<()> {
        unreachable!("it has no events")
    }

    pub(crate) fn notify(&self) {
        *self.0.lock().unwrap() = true;
        self.1.notify_one();
    }
}

pub(crate) struct Events;

impl Events {
    pub(crate) fn new() -> Self {
        Self
    }

    /// It is only a hint, which this has no use for.
    pub(crate) fn limit(&mut self, _most: usize) {}

    /// A near timeout comes at once. A far one never does, so that no chore makes up for a lost wake-up.
    pub(crate) fn wait(&mut self, poller: &Poller, timeout: Timeout) -> io::Result<()> {
        let left = match timeout {
            Timeout::Zero => Duration::ZERO,
            Timeout::At(deadline) => deadline.saturating_duration_since(Instant::now()),
            Timeout::Never => Duration::MAX,
        };
        if left < Duration::from_millis(10) {
            return Ok(pass_time(left));
        }
        let mut is_notified = poller.0.lock().unwrap();
        while !std::mem::take(&mut *is_notified) {
            is_notified = poller.1.wait(is_notified).unwrap();
        }
        Ok(())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Event> {
        iter::empty()
    }
}

pub(crate) fn before_thread_locals_end(_callback: fn()) {}

pub(crate) fn thread_pointer() -> usize {
    THREAD_POINTER.with(|own| own.get().unwrap_or(ptr::from_ref(own).addr()))
}

pub(crate) unsafe fn set_thread_pointer(pointer: usize) {
    THREAD_POINTER.with(|own| own.set(Some(pointer)));
}

/// A thread-local that follows the thread pointer, as a real one does. It holds its first value.
pub(crate) struct LocalKey<T>(pub(crate) fn() -> T);

impl<T: Copy + 'static> LocalKey<Cell<T>> {
    pub(crate) fn with<R>(&'static self, f: impl FnOnce(&Cell<T>) -> R) -> R {
        let key = (thread_pointer(), ptr::from_ref(self).addr());
        let new = || Rc::new(self.0()) as Rc<dyn Any>;
        let value = machine(|machine| machine.thread_locals.entry(key).or_insert_with(new).clone());
        f(value.downcast_ref().expect("a key has one type"))
    }

    pub(crate) fn get(&'static self) -> T {
        self.with(Cell::get)
    }

    pub(crate) fn set(&'static self, value: T) {
        self.replace(value);
    }

    pub(crate) fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }
}
