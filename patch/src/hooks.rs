//! The functions that stand in for libc's. The linker binds std, every crate and every shared
//! library to these, since a definition in the executable comes first.
//!
//! While a hook works, its task is unpatched. So the code behind it calls `libc::recv` and the
//! like by name, comes through here again, and reaches the real function.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::time::Duration;

use libc::{addrinfo, clockid_t, fd_set, id_t, idtype_t, iovec, loff_t, msghdr, nfds_t, off_t};
use libc::{off64_t, pid_t, pollfd, siginfo_t, sigset_t, sockaddr, socklen_t, timespec, timeval};
use withy_runtime::internal;

use crate::calls::{child, connection, file, lookup, poll, receive, send, sleep, splice};
use crate::descriptor::replaces;
use crate::interpose::{errno, hooks, report, set_errno};
use crate::regular;
use crate::{command, mode};

/// `exit` destroys the caller's thread-locals. Unless those are its own, as a virtual thread's are,
/// no destructor may let another task run.
fn exiting<T>(exit: impl FnOnce() -> T) -> T {
    #[cfg(withy_blocks)]
    if crate::threads::before_exit() {
        return exit();
    }
    mode::unpatched(exit)
}

/// The four kinds of row:
///
/// - `exits` ends the process.
/// - `closes FD if CONDITION` ends the waits on a descriptor, whoever calls it.
/// - `notes EXPRESSION` evaluates that before the real function, whoever calls it.
/// - Any other row is what a patched task runs instead of the real function, `if` its arguments allow. When
///   that fails the hook returns -1, or what follows `=>`.
macro_rules! body {
    ($real:ident, $result:ty, exits) => {
        exiting($real)
    };
    ($real:ident, $result:ty, closes $fd:ident if $allowed:expr) => {
        if $allowed { closing($fd, $real) } else { $real() }
    };
    ($real:ident, $result:ty, notes $note:expr) => {{
        $note;
        $real()
    }};
    ($real:ident, $result:ty, $call:expr $(, if $allowed:expr)?) => {
        body!($real, $result, $call => !0 $(, if $allowed)?)
    };
    ($real:ident, $result:ty, $call:expr => $failure:expr $(, if $allowed:expr)?) => {{
        $(if !$allowed {
            return $real();
        })?
        #[allow(unused_unsafe)]
        // SAFETY: the patched form asks of its arguments what libc's function does.
        let call = move || unsafe { $call };
        report($failure, move || call().map(|value| value as $result))
    }};
}

/// Whether a row has any work in this call. If not, `body!` is passed over.
macro_rules! applies {
    (exits) => {
        true
    };
    (closes $($rest:tt)*) => {
        mode::is_armed()
    };
    (notes $($rest:tt)*) => {
        mode::is_armed()
    };
    ($($call:tt)*) => {
        mode::is_patched()
    };
}

/// Ends the waits for `fd`, and then calls `close`. The runtime's own calls meanwhile must not yield.
fn closing<T>(fd: c_int, close: impl FnOnce() -> T) -> T {
    regular::forget(fd);
    let close = || internal::closing(fd, close);
    if mode::is_patched() { mode::unpatched(close) } else { close() }
}

/// `fclose` closes its descriptor without `close`.
fn forget_stream(file: *mut libc::FILE) {
    let before = errno();
    // SAFETY: the caller of `fclose` has passed an open stream.
    regular::forget(unsafe { libc::fileno(file) });
    set_errno(before);
}

/// Whether `dup2` closes `new`. The child of a `spawn` that forks gets its pipes this way.
fn redirects(old: c_int, new: c_int) -> bool {
    command::note_redirection(old, new);
    replaces(old, new, 0)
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
    fn fclose(file: *mut libc::FILE) -> c_int { notes forget_stream(file) }
    fn dup2(old: c_int, new: c_int) -> c_int { closes new if redirects(old, new) }
    fn dup3(old: c_int, new: c_int, flags: c_int) -> c_int { closes new if replaces(old, new, flags) }

    fn posix_spawn_file_actions_adddup2(actions: *mut c_void, old: c_int, new: c_int) -> c_int {
        notes command::note_redirection(old, new)
    }
    fn setsockopt(fd: c_int, level: c_int, name: c_int, value: *const c_void, len: socklen_t) -> c_int {
        notes if (level, name) == (libc::SOL_SOCKET, libc::SO_RCVTIMEO) { internal::stop_keeping_armed(fd) }
    }

    fn exit(status: c_int) -> ! { exits }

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
