//! The functions that stand in for libc's. The linker binds std, every crate and every shared
//! library to these, since a definition in the executable comes first.
//!
//! While a hook works, its task is unpatched. So the code behind it calls `libc::recv` and the
//! like by name, comes through here again, and reaches the real function.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::time::Duration;
use std::{io, mem, ptr};

use libc::{addrinfo, clockid_t, fd_set, id_t, idtype_t, iovec, loff_t, msghdr, nfds_t, off_t};
use libc::{off64_t, pid_t, pollfd, siginfo_t, sigset_t, sockaddr, socklen_t, timespec, timeval};

use crate::calls::{child, connection, file, lookup, poll, receive, send, sleep, splice};
use crate::descriptor::replaces;
use crate::{mode, watch};

/// The function that a hook hides.
struct Real {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Real {
    #[inline]
    fn address(&self) -> *mut c_void {
        let address = self.address.load(Relaxed);
        if address.is_null() { self.resolve() } else { address }
    }

    #[cold]
    fn resolve(&self) -> *mut c_void {
        // SAFETY: the name is a C string.
        let address = unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr()) };
        self.address.store(address, Relaxed);
        address
    }

    /// Whether a shared library that asks for this name is given something other than libc's.
    fn is_hidden(&self) -> bool {
        // SAFETY: the name is a C string.
        unsafe { libc::dlsym(libc::RTLD_DEFAULT, self.name.as_ptr()) != self.address() }
    }
}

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

/// The name of a hook that calls do not reach, if there is one.
pub(crate) fn first_dead() -> Option<&'static CStr> {
    HIDDEN.iter().find(|real| !real.is_hidden()).map(|real| real.name)
}

/// Runs the patched form of a call, and reports as C does. `errno` belongs to the thread, which
/// other tasks use during a wait, so a call that succeeds puts back what it found.
#[inline(never)]
fn report<T>(failure: T, call: impl FnOnce() -> io::Result<T>) -> T {
    // SAFETY: this has no precondition.
    let errno = unsafe { libc::__errno_location() };
    // SAFETY: the pointer is this thread's own, and a task never changes thread.
    let before = unsafe { errno.read() };
    let (value, code) = match mode::unpatched(call) {
        Ok(value) => (value, before),
        Err(error) => (failure, error.raw_os_error().unwrap_or(libc::EIO)),
    };
    // SAFETY: as above.
    unsafe { errno.write(code) };
    value
}

/// Defines a hook for each row of the table, and `HIDDEN`.
macro_rules! hooks {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty { $($body:tt)* })*) => {
        #[allow(non_upper_case_globals)]
        mod real {
            use super::{AtomicPtr, CStr, Real, ptr};
            $(pub(super) static $name: Real = Real {
                name: match CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                    Ok(name) => name,
                    Err(_) => unreachable!(),
                },
                address: AtomicPtr::new(ptr::null_mut()),
            };)*
        }

        static HIDDEN: &[&Real] = &[$(&real::$name),*];

        $(#[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($arg: $type),*) -> $result {
            // `pthread_cancel` unwinds out of the real function.
            type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;
            let real = move || {
                // SAFETY: the row has the signature of libc's function, and its caller's arguments.
                unsafe { mem::transmute::<*mut c_void, Function>(real::$name.address())($($arg),*) }
            };
            body!(real, $result, $($body)*)
        })*
    };
}

/// The three kinds of row. `unpatched` runs the real function with the patch off. `closes` ends the
/// waits on a descriptor, whoever calls it. Any other row is what a patched task runs instead of the
/// real function, `if` its arguments allow; when that fails the hook returns -1, or what follows `=>`.
macro_rules! body {
    ($real:ident, $result:ty, unpatched) => {
        mode::unpatched($real)
    };
    ($real:ident, $result:ty, closes $fd:ident if $allowed:expr) => {
        if mode::is_armed() && $allowed { watch::closing($fd, $real) } else { $real() }
    };
    ($real:ident, $result:ty, $call:expr $(, if $allowed:expr)?) => {
        body!($real, $result, $call => !0 $(, if $allowed)?)
    };
    ($real:ident, $result:ty, $call:expr => $failure:expr $(, if $allowed:expr)?) => {
        if mode::is_patched() $(&& $allowed)? {
            #[allow(unused_unsafe)]
            // SAFETY: the patched form asks of its arguments what libc's function does.
            let call = move || unsafe { $call };
            report($failure, move || call().map(|value| value as $result))
        } else {
            $real()
        }
    };
}

hooks! {
    fn read(fd: c_int, buf: *mut c_void, len: usize) -> isize { file::read(fd, buf, len) }
    fn readv(fd: c_int, iov: *const iovec, count: c_int) -> isize { file::readv(fd, iov, count) }
    fn write(fd: c_int, buf: *const c_void, len: usize) -> isize { file::write(fd, buf, len) }
    fn writev(fd: c_int, iov: *const iovec, count: c_int) -> isize { file::writev(fd, iov, count) }

    fn recv(fd: c_int, buf: *mut c_void, len: usize, flags: c_int) -> isize {
        receive::recv(fd, buf, len, flags)
    }
    fn recvfrom(fd: c_int, buf: *mut c_void, len: usize, flags: c_int,
                from: *mut sockaddr, from_len: *mut socklen_t) -> isize {
        receive::recvfrom(fd, buf, len, flags, from, from_len)
    }
    fn recvmsg(fd: c_int, message: *mut msghdr, flags: c_int) -> isize {
        receive::recvmsg(fd, message, flags)
    }
    fn send(fd: c_int, buf: *const c_void, len: usize, flags: c_int) -> isize {
        send::send(fd, buf, len, flags)
    }
    fn sendto(fd: c_int, buf: *const c_void, len: usize, flags: c_int,
              to: *const sockaddr, to_len: socklen_t) -> isize {
        send::sendto(fd, buf, len, flags, to, to_len)
    }
    fn sendmsg(fd: c_int, message: *const msghdr, flags: c_int) -> isize {
        send::sendmsg(fd, message, flags)
    }

    fn connect(fd: c_int, to: *const sockaddr, to_len: socklen_t) -> c_int {
        connection::connect(fd, to, to_len)
    }
    fn accept(fd: c_int, from: *mut sockaddr, from_len: *mut socklen_t) -> c_int {
        connection::accept4(fd, from, from_len, 0)
    }
    fn accept4(fd: c_int, from: *mut sockaddr, from_len: *mut socklen_t, flags: c_int) -> c_int {
        connection::accept4(fd, from, from_len, flags)
    }

    fn splice(from: c_int, from_offset: *mut loff_t, to: c_int, to_offset: *mut loff_t,
              len: usize, flags: c_uint) -> isize {
        splice::splice(from, from_offset, to, to_offset, len, flags)
    }
    fn sendfile(to: c_int, from: c_int, offset: *mut off_t, len: usize) -> isize {
        splice::sendfile(to, from, offset, len)
    }
    fn sendfile64(to: c_int, from: c_int, offset: *mut off64_t, len: usize) -> isize {
        splice::sendfile(to, from, offset, len)
    }

    fn poll(fds: *mut pollfd, count: nfds_t, millis: c_int) -> c_int {
        poll::poll(fds, count, millis)
    }
    fn ppoll(fds: *mut pollfd, count: nfds_t, time: *const timespec, mask: *const sigset_t) -> c_int {
        poll::ppoll(fds, count, time, mask)
    }
    fn select(count: c_int, read: *mut fd_set, write: *mut fd_set, except: *mut fd_set,
              time: *mut timeval) -> c_int {
        poll::select(count, [read, write, except], time)
    }

    fn nanosleep(time: *const timespec, left: *mut timespec) -> c_int { sleep::nanosleep(time, left) }
    fn clock_nanosleep(clock: clockid_t, flags: c_int, time: *const timespec,
                       left: *mut timespec) -> c_int {
        sleep::clock_nanosleep(clock, flags, time, left)
    }
    fn sleep(seconds: c_uint) -> c_uint { sleep::sleep(Duration::from_secs(seconds.into())) }
    fn usleep(micros: c_uint) -> c_int { sleep::sleep(Duration::from_micros(micros.into())) }

    fn getaddrinfo(host: *const c_char, service: *const c_char, hints: *const addrinfo,
                   found: *mut *mut addrinfo) -> c_int {
        lookup::getaddrinfo(host, service, hints, found) => libc::EAI_SYSTEM
    }

    fn waitpid(pid: pid_t, status: *mut c_int, options: c_int) -> pid_t {
        child::waitpid(pid, status, options)
    }
    fn waitid(kind: idtype_t, id: id_t, info: *mut siginfo_t, options: c_int) -> c_int {
        child::waitid(kind, id, info, options)
    }

    fn close(fd: c_int) -> c_int { closes fd if true }
    fn dup2(old: c_int, new: c_int) -> c_int { closes new if replaces(old, new, 0) }
    fn dup3(old: c_int, new: c_int, flags: c_int) -> c_int { closes new if replaces(old, new, flags) }

    // It destroys the worker's thread-locals, so no destructor may let another task run.
    fn exit(status: c_int) -> ! { unpatched }

    // C that was built with `_FORTIFY_SOURCE` calls these. The real ones abort on an overflow.
    fn __read_chk(fd: c_int, buf: *mut c_void, len: usize, room: usize) -> isize {
        file::read(fd, buf, len), if len <= room
    }
    fn __recv_chk(fd: c_int, buf: *mut c_void, len: usize, room: usize, flags: c_int) -> isize {
        receive::recv(fd, buf, len, flags), if len <= room
    }
    fn __recvfrom_chk(fd: c_int, buf: *mut c_void, len: usize, room: usize, flags: c_int,
                      from: *mut sockaddr, from_len: *mut socklen_t) -> isize {
        receive::recvfrom(fd, buf, len, flags, from, from_len), if len <= room
    }
    fn __poll_chk(fds: *mut pollfd, count: nfds_t, millis: c_int, room: usize) -> c_int {
        poll::poll(fds, count, millis), if count as usize <= room / size_of::<pollfd>()
    }
    fn __ppoll_chk(fds: *mut pollfd, count: nfds_t, time: *const timespec, mask: *const sigset_t,
                   room: usize) -> c_int {
        poll::ppoll(fds, count, time, mask), if count as usize <= room / size_of::<pollfd>()
    }
}
