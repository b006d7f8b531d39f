//! Signal handlers that can be taken back, and what makes them safe after a fork.
//!
//! One handler serves every signal. It calls the handler that it displaced, and then the signal's actions.
//! When the last action goes, what it displaced is put back, unless someone else's handler has displaced
//! this one in turn: that one may call this, which then only passes the signal on.
//!
//! A forked child inherits the handlers, and shares the descriptors that they write to with its parent.
//! So every action here is told which process it runs in, and wakes only the one that installed it.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicUsize, Ordering::SeqCst};
use std::{io, mem, ptr, thread};

use libc::{SIG_DFL, SIG_IGN, pid_t, siginfo_t};
use signal_hook::low_level;
use withy_runtime::internal::unpatched;

/// One arrival of a signal.
#[derive(Clone, Copy)]
pub(crate) struct Delivery {
    pub(crate) signal: c_int,
    /// The process that it came to.
    pub(crate) receiver: pid_t,
    /// The process that sent it, or 0 for the kernel and a process outside our PID namespace.
    pub(crate) sender: pid_t,
}

type Action = Arc<dyn Fn(Delivery) + Send + Sync>;

/// A signal that has had an action.
#[derive(Clone)]
struct Caught {
    displaced: libc::sigaction,
    actions: Vec<Action>,
    /// Whether the signal still reaches `on_signal`, directly or through a later handler.
    is_reached: bool,
}

type Table = BTreeMap<c_int, Caught>;

/// The process in which a thread is changing the table, or 0. Unlike a mutex, this lock can be taken over
/// by the child of a fork, in which that thread does not exist.
static WRITER: AtomicI32 = AtomicI32::new(0);
/// A change replaces the whole table, since `on_signal` cannot take a lock.
static PUBLISHED: AtomicPtr<Table> = AtomicPtr::new(ptr::null_mut());
/// How many calls of `on_signal` are reading a copy.
static READERS: AtomicUsize = AtomicUsize::new(0);

/// An action, which runs for as long as this lives.
pub(crate) struct Installed {
    pub(crate) signal: c_int,
    action: Action,
}

/// Has `action` run whenever `signal` arrives, after the actions that were installed before it.
///
/// # Safety
///
/// `action` must be async-signal-safe: it takes no lock, does not allocate, and does not panic.
pub(crate) unsafe fn install(
    signal: c_int,
    action: impl Fn(Delivery) + Send + Sync + 'static,
) -> io::Result<Installed> {
    // After an error, its drop takes the action out again.
    let installed = Installed { signal, action: Arc::new(action) };
    change_table(|table| {
        let present = sigaction(signal, None)?;
        // Another's handler that has displaced this one is taken to call it.
        let new = Caught { displaced: present, actions: vec![], is_reached: false };
        let caught = table.entry(signal).or_insert(new);
        // Code that saves an action and restores it, as `system` does, may have put this handler back.
        let is_ours = present.sa_sigaction == on_signal as *const () as usize;
        let is_reached =
            (mem::replace(&mut caught.is_reached, true) && is_handler(&present)) || is_ours;
        caught.actions.push(installed.action.clone());
        if !is_reached {
            caught.displaced = present;
        }
        publish(table);
        if !is_reached {
            let mut ours = present;
            ours.sa_sigaction = on_signal as *const () as usize;
            ours.sa_flags =
                libc::SA_SIGINFO | libc::SA_RESTART | present.sa_flags & libc::SA_ONSTACK;
            sigaction(signal, Some(&ours)).inspect_err(|_| drop(table.remove(&signal)))?;
        }
        io::Result::Ok(())
    })?;
    Ok(installed)
}

impl Drop for Installed {
    fn drop(&mut self) {
        change_table(|table| {
            if let Some(caught) = table.get_mut(&self.signal) {
                caught.actions.retain(|action| !Arc::ptr_eq(action, &self.action));
                if caught.actions.is_empty()
                    && is_in_place(self.signal)
                    && sigaction(self.signal, Some(&caught.displaced)).is_ok()
                {
                    caught.is_reached = false;
                }
            }
        });
    }
}

fn change_table<T>(change: impl FnOnce(&mut Table) -> T) -> T {
    let own = this_process();
    // No hook may switch tasks while the lock is held.
    unpatched(|| {
        while WRITER.swap(own, SeqCst) == own {
            thread::yield_now();
        }
        // SAFETY: only the holder of the lock frees a table.
        let mut table = unsafe { PUBLISHED.load(SeqCst).as_ref() }.cloned().unwrap_or_default();
        let result = change(&mut table);
        publish(&table);
        WRITER.store(0, SeqCst);
        result
    })
}

fn publish(table: &Table) {
    let old = PUBLISHED.swap(Box::into_raw(Box::new(table.clone())), SeqCst);
    // A reader counts itself before it loads the pointer, so later ones get the new copy. The wait has a
    // bound, since the child of a fork inherits the count of readers that will never finish there.
    let is_unread = (0..100_000).any(|_| (thread::yield_now(), READERS.load(SeqCst) == 0).1);
    if is_unread && !old.is_null() {
        // SAFETY: it came from a `Box`, and nobody reads it any more.
        drop(unsafe { Box::from_raw(old) });
    }
}

/// Gives the signal's action, and replaces it with `new`, if any.
fn sigaction(signal: c_int, new: Option<&libc::sigaction>) -> io::Result<libc::sigaction> {
    // SAFETY: all zeros is a valid `sigaction`. `new` is one that the system gave, or names `on_signal`
    // with the flag that fits it.
    unsafe {
        let mut old = mem::zeroed();
        let code = libc::sigaction(signal, new.map_or(ptr::null(), ptr::from_ref), &mut old);
        if code == 0 { Ok(old) } else { Err(io::Error::last_os_error()) }
    }
}

fn is_in_place(signal: c_int) -> bool {
    sigaction(signal, None).is_ok_and(|it| it.sa_sigaction == on_signal as *const () as usize)
}

fn is_handler(action: &libc::sigaction) -> bool {
    ![SIG_DFL, SIG_IGN].contains(&action.sa_sigaction)
}

extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let errno = errno::errno();
    // The displaced handler may never return, so it does not run as a reader.
    let (mut displaced, mut is_unwanted) = (None, false);
    read_table(signal, |it| (displaced, is_unwanted) = (Some(it.displaced), it.actions.is_empty()));
    // A later handler has put this one back, after its last action had gone.
    if let Some(default) = displaced.filter(|it| is_unwanted && it.sa_sigaction == SIG_DFL)
        && is_in_place(signal)
        && sigaction(signal, Some(&default)).is_ok()
    {
        let _ = low_level::raise(signal);
    }
    if let Some(libc::sigaction { sa_sigaction: handler, sa_flags, .. }) =
        displaced.filter(is_handler)
    {
        type WithInfo = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);
        // SAFETY: a handler is called in the form that its flags declare.
        unsafe {
            match sa_flags & libc::SA_SIGINFO {
                0 => mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
                _ => mem::transmute::<usize, WithInfo>(handler)(signal, info, context),
            }
        }
    }
    // SAFETY: the kernel fills in all of `info`, and any bytes are a valid `pid_t`. Another's handler may
    // pass none.
    let sender = unsafe { info.as_ref().map_or(0, |info| info.si_pid()) };
    let delivery = Delivery { signal, receiver: this_process(), sender };
    read_table(signal, |caught| caught.actions.iter().for_each(|action| action(delivery)));
    errno::set_errno(errno);
}

/// It is async-signal-safe.
fn read_table(signal: c_int, read: impl FnOnce(&Caught)) {
    READERS.fetch_add(1, SeqCst);
    // SAFETY: `publish` frees no copy while a reader is counted.
    if let Some(caught) = unsafe { PUBLISHED.load(SeqCst).as_ref() }.and_then(|it| it.get(&signal))
    {
        read(caught);
    }
    READERS.fetch_sub(1, SeqCst);
}

pub(crate) fn this_process() -> pid_t {
    std::process::id().cast_signed()
}

/// Ends the process, as SIGINT or SIGTERM does where it has no handler. It is async-signal-safe.
pub(crate) fn die_of(signal: c_int) -> ! {
    // The kernel discards such a signal if it is for process 1, as in a container.
    if this_process() != 1 {
        let _ = low_level::emulate_default_handler(signal);
    }
    // The status that a shell reports for a process that the signal ended.
    low_level::exit(128 + signal)
}
