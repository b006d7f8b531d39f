//! How a hook takes the place of a function of libc's, finds the original, and reports as C does.

use std::ffi::{CStr, c_long, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::{io, ptr, thread};

use crate::{cancel, mode};

/// The function that a hook hides.
pub(crate) struct Real {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Real {
    /// `name` ends with a zero byte.
    pub(crate) const fn new(name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { unreachable!() };
        Self { name, address: AtomicPtr::new(ptr::null_mut()) }
    }

    #[inline]
    pub(crate) fn address(&self) -> *mut c_void {
        let address = self.address.load(Relaxed);
        if address.is_null() { self.resolve() } else { address }
    }

    #[cold]
    pub(crate) fn resolve(&self) -> *mut c_void {
        let found = self.present_version().unwrap_or_else(|| self.look_up(libc::RTLD_NEXT));
        let address = if found.is_null() { not_in_this_glibc as *mut c_void } else { found };
        self.address.store(address, Relaxed);
        address
    }

    /// Before glibc 2.36, `RTLD_NEXT` finds the oldest version of a function. These functions have one
    /// that takes other arguments.
    fn present_version(&self) -> Option<*mut c_void> {
        let version = match self.name.to_bytes() {
            b"pthread_cond_wait" | b"pthread_cond_timedwait" => c"GLIBC_2.3.2",
            b"sched_setaffinity" | b"pthread_setaffinity_np" | b"pthread_getaffinity_np" => {
                c"GLIBC_2.3.4"
            }
            b"posix_spawn" | b"posix_spawnp" => c"GLIBC_2.15",
            _ => return None,
        };
        // SAFETY: all are C strings. A failure leaves no message for the program's `dlerror`.
        unsafe {
            let numbers = CStr::from_ptr(libc::gnu_get_libc_version()).to_str().ok()?.split('.');
            numbers.map_while(|number| number.parse::<u32>().ok()).lt([2, 36]).then_some(())?;
            let address = libc::dlvsym(libc::RTLD_NEXT, self.name.as_ptr(), version.as_ptr());
            libc::dlerror();
            Some(address).filter(|address| !address.is_null())
        }
    }

    #[cfg(withy_blocks)]
    pub(crate) fn is_defined(&self) -> bool {
        !self.look_up(libc::RTLD_DEFAULT).is_null()
    }

    /// Whether a shared library that asks for this name is given libc's function.
    fn is_exposed(&self) -> bool {
        self.look_up(libc::RTLD_DEFAULT) == self.address()
    }

    fn look_up(&self, scope: *mut c_void) -> *mut c_void {
        // SAFETY: the name is a C string. A failure leaves no message for the program's `dlerror`.
        unsafe {
            let address = libc::dlsym(scope, self.name.as_ptr());
            if address.is_null() {
                libc::dlerror();
            }
            address
        }
    }
}

extern "C" fn not_in_this_glibc() -> c_long {
    set_errno(libc::ENOSYS);
    -1
}

/// Fails if calls do not reach one of these hooks.
pub(crate) fn check(hidden: &[&Real]) -> Result<(), String> {
    match hidden.iter().find(|real| real.is_exposed()) {
        None => Ok(()),
        Some(Real { name, .. }) => Err(format!(
            "cannot patch {name:?}: calls to it go straight to libc; withy-patch works only in an \
             executable that exports its hooks, not in a shared library"
        )),
    }
}

pub(crate) fn errno() -> i32 {
    // SAFETY: the pointer is to the caller's own `errno`.
    unsafe { libc::__errno_location().read() }
}

pub(crate) fn set_errno(code: i32) {
    // SAFETY: as above.
    unsafe { libc::__errno_location().write(code) }
}

/// Runs the patched form of a call, and reports as C does. Other tasks may use the same `errno`
/// during a wait, so a call that succeeds puts back what it found.
#[inline(never)]
pub(crate) fn report<T>(failure: T, call: impl FnOnce() -> io::Result<T>) -> T {
    let before = errno();
    // withy's waits fail in a task that unwinds, but a thread's destructors may block.
    let is_unwinding = thread::panicking() && withy_runtime::internal::is_virtual();
    let call = || if is_unwinding { withy_runtime::shield(call) } else { call() };
    let (value, code) = match mode::unpatched(|| withy_runtime::internal::as_hook(call)) {
        Ok(value) => (value, before),
        Err(error) => (failure, cancel::errno_of(&error)),
    };
    set_errno(code);
    value
}

/// Defines a hook for each row of a table, and `HIDDEN`, which lists the functions that they hide.
///
/// The caller supplies two macros. `applies!` is given a row's body, says whether this call needs it, and
/// must not panic. `body!` is given a closure that calls the real function, the result type, and the body.
///
/// A call that needs no body jumps to the real function. An `extern "C"` hook could not: its frame must stay,
/// to abort an unwind. After a system call, the return through that frame is mispredicted, which costs 5%.
macro_rules! hooks {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty { $($body:tt)* })*) => {
        #[allow(non_upper_case_globals)]
        mod real {
            use crate::interpose::Real;
            $(pub(super) static $name: Real = Real::new(concat!(stringify!($name), "\0"));)*
        }

        pub(crate) static HIDDEN: &[&crate::interpose::Real] = &[$(&real::$name),*];

        /// `dlsym` is not safe in a signal handler or after a fork, so every name is resolved before
        /// `main`. Only the constructors of shared libraries can call a hook earlier than this.
        #[used]
        #[unsafe(link_section = ".init_array")]
        static RESOLVE_AT_START: extern "C" fn() = {
            extern "C" fn resolve_all() {
                for real in HIDDEN {
                    real.resolve();
                }
            }
            resolve_all
        };

        $(#[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($arg: $type),*) -> $result {
            // `pthread_cancel` unwinds out of the real function. Where panics abort, rustc would stop
            // that at a "C-unwind" call, while a "C" call has no landing pad and lets it through.
            #[cfg(panic = "unwind")]
            type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;
            #[cfg(not(panic = "unwind"))]
            type Function = unsafe extern "C" fn($($type),*) -> $result;

            #[inline(always)]
            unsafe fn call_real($($arg: $type),*) -> $result {
                let address = real::$name.address();
                // SAFETY: the row has the signature of libc's function, and its caller's arguments.
                unsafe { std::mem::transmute::<*mut std::ffi::c_void, Function>(address)($($arg),*) }
            }

            /// A panic aborts here, and never reaches C.
            #[inline(never)]
            unsafe extern "C" fn call_body($($arg: $type),*) -> $result {
                #[allow(unused_variables)]
                // SAFETY: they are the hook's arguments.
                let real = move || unsafe { call_real($($arg),*) };
                body!(real, $result, $($body)*)
            }

            let applies = applies!($($body)*);
            // SAFETY: both ask of the arguments what libc's function does.
            unsafe { if applies { call_body($($arg),*) } else { call_real($($arg),*) } }
        })*
    };
}
pub(crate) use hooks;
