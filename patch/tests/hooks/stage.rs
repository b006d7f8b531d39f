//! Runs a scenario on libc's functions and on the hooks, and gives it peers and short ways to call C.

use std::ffi::{c_int, c_short};
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, thread};

use withy_harness::{wait_until, within_limit};

/// What a C function returned, or `errno` if that was -1.
pub type Seen = Result<usize, c_int>;

/// Calls a function of libc.
macro_rules! c {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        // SAFETY: the tests pass live buffers with their lengths, or pointers that the kernel refuses.
        let result = unsafe { libc::$function($($argument),*) };
        usize::try_from(result).map_err(|_| crate::stage::errno())
    }};
}

/// A number that no descriptor has.
pub const BAD: c_int = 1_000_000;
/// A timeout that is meant to pass.
pub const BRIEF: Duration = Duration::from_millis(10);
/// More than the buffers of `pairs` and of a pipe hold.
pub const PLENTY: usize = 600_000;

pub fn errno() -> c_int {
    io::Error::last_os_error().raw_os_error().unwrap()
}

pub fn patched<T>(f: impl FnOnce() -> T) -> T {
    // SAFETY: the tests hold no thread lock and no thread-local across a wait.
    unsafe { withy_patch::patched(f) }
}

// The closures below are passed as `dyn`, so that the runtime is compiled once and not for each test.

/// Runs `scenario` in a patched task, on a runtime with one worker.
pub fn in_patched_task(scenario: impl FnOnce() + Send + 'static) {
    on_workers(1, || patched(scenario));
}

/// Runs `test` in a process of its own.
#[track_caller]
pub fn alone(test: impl FnOnce() + Send + 'static) {
    withy_harness::alone(boxed(test));
}

pub fn on_workers(count: usize, root: impl FnOnce() + Send + 'static) {
    withy_harness::on_workers(count, boxed(root));
}

pub fn in_virtual_time(root: impl FnOnce() + Send + 'static) {
    withy_harness::in_virtual_time(boxed(root));
}

fn boxed(f: impl FnOnce() + Send + 'static) -> Box<dyn FnOnce() + Send> {
    Box::new(f)
}

/// Runs `scenario` on a plain thread, which shows what libc does, and then patched.
pub fn both(scenario: impl Fn() + Send + Sync + 'static) {
    let plain: Arc<dyn Fn() + Send + Sync> = Arc::new(scenario);
    let hooked = plain.clone();
    println!("on libc's own functions");
    within_limit(boxed(move || plain()));
    println!("patched");
    in_patched_task(move || hooked());
}

/// Runs `call`, and `peer` once that is waiting. In a task the two share the worker, so a hook that
/// blocks never sees its peer.
pub fn meanwhile<T, P: Send>(call: impl FnOnce() -> T, peer: impl FnOnce() -> P + Send) -> (T, P) {
    let (mut ours, mut theirs) = (None, None);
    overlap(Box::new(|| ours = Some(call())), Box::new(|| theirs = Some(peer())));
    ours.zip(theirs).unwrap()
}

fn overlap(call: Box<dyn FnOnce() + '_>, peer: Box<dyn FnOnce() + Send + '_>) {
    if withy::task::current().is_some() {
        return withy::scope(|scope| {
            scope.spawn_local(|| patched(peer));
            call();
        });
    }
    let status = format!("/proc/self/task/{}/status", c!(gettid()).unwrap());
    let is_waiting = || fs::read_to_string(&status).unwrap().contains("(sleeping)");
    thread::scope(|scope| {
        scope.spawn(|| {
            wait_until("the call waits", is_waiting);
            peer();
        });
        call();
    });
}

pub fn fd(file: &impl AsRawFd) -> c_int {
    file.as_raw_fd()
}

pub fn own(result: Seen) -> File {
    // SAFETY: callers pass the result of a call that makes a descriptor.
    unsafe { File::from_raw_fd(result.unwrap() as c_int) }
}

pub fn file(descriptor: impl Into<OwnedFd>) -> File {
    File::from(descriptor.into())
}

pub fn zeroed<T: Copy>() -> T {
    // SAFETY: callers ask for C structs, for which zeros are valid.
    unsafe { mem::zeroed() }
}

/// The reading end, then the writing end.
pub fn pipe() -> (File, File) {
    let (reader, writer) = io::pipe().unwrap();
    (file(reader), file(writer))
}

pub fn unix_pair() -> (File, File) {
    let (near, far) = UnixStream::pair().unwrap();
    (file(near), file(far))
}

pub fn tcp_pair() -> (File, File) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let far = listener.accept().unwrap().0;
    for socket in [&near, &far] {
        socket.set_nodelay(true).unwrap();
        set_option(socket, libc::SO_SNDBUF, 65536);
        set_option(socket, libc::SO_RCVBUF, 131072);
    }
    (file(near), file(far))
}

/// A UDP socket whose error queue is not empty, so that it polls as ready with nothing to receive.
pub fn with_error_queued() -> File {
    let [socket, deaf] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    withy_harness::system::set_option(&socket, libc::SOL_IP, libc::IP_RECVERR, 1);
    // It is connected to itself, so it refuses anyone else's datagrams.
    deaf.connect(deaf.local_addr().unwrap()).unwrap();
    socket.send_to(b"x", deaf.local_addr().unwrap()).unwrap();
    assert_eq!(socket.recv(&mut [0]).unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
    file(socket)
}

pub fn socket_pairs() -> [(File, File); 2] {
    [tcp_pair(), unix_pair()]
}

/// Byte streams, each with an end to read and then one to write.
pub fn pairs() -> [(File, File); 3] {
    [tcp_pair(), unix_pair(), pipe()]
}

/// A regular file that holds `bytes`, at its start.
pub fn regular_file(bytes: &[u8]) -> File {
    let mut file = own(c!(memfd_create(c"test".as_ptr(), libc::MFD_CLOEXEC)));
    file.write_all(bytes).unwrap();
    io::Seek::rewind(&mut file).unwrap();
    file
}

/// Bytes in which a lost or doubled stretch shows.
pub fn pattern(len: usize) -> Vec<u8> {
    let mut bytes = (0..251).collect::<Vec<u8>>().repeat(len / 251 + 1);
    bytes.truncate(len);
    bytes
}

pub fn set_option<T>(socket: &impl AsRawFd, name: c_int, value: T) {
    let (value, len) = ((&raw const value).cast(), size_of::<T>() as u32);
    c!(setsockopt(fd(socket), libc::SOL_SOCKET, name, value, len)).unwrap();
}

pub fn time_out_briefly(socket: &impl AsRawFd, name: c_int) {
    set_option(socket, name, libc::timeval { tv_sec: 0, tv_usec: BRIEF.as_micros() as _ });
}

/// Makes the socket's close a reset.
pub fn reset(socket: File) {
    set_option(&socket, libc::SO_LINGER, libc::linger { l_onoff: 1, l_linger: 0 });
}

pub fn set_nonblocking(file: &impl AsRawFd, on: bool) {
    c!(ioctl(fd(file), libc::FIONBIO, &c_int::from(on))).unwrap();
}

pub fn is_nonblocking(file: &impl AsRawFd) -> bool {
    c!(fcntl(fd(file), libc::F_GETFL)).unwrap() as c_int & libc::O_NONBLOCK != 0
}

/// Writes until there is no more room.
pub fn fill(mut file: &File) {
    set_nonblocking(file, true);
    while file.write(&[0; 65536]).is_ok() {}
    set_nonblocking(file, false);
}

pub fn read_to_end(file: &File) -> Vec<u8> {
    let mut bytes = Vec::new();
    io::Read::read_to_end(&mut { file }, &mut bytes).unwrap();
    bytes
}

pub fn put(mut file: &File, bytes: &[u8]) {
    file.write_all(bytes).unwrap();
}

pub fn entry(file: &impl AsRawFd, events: c_short) -> libc::pollfd {
    libc::pollfd { fd: fd(file), events, revents: 0 }
}

/// `bytes` as three buffers, of which the second is empty.
pub fn scatter(bytes: *const [u8]) -> [libc::iovec; 3] {
    let (start, half) = (bytes.cast::<u8>().cast_mut(), bytes.len() / 2);
    let buffer = |at, iov_len| libc::iovec { iov_base: start.wrapping_add(at).cast(), iov_len };
    [buffer(0, half), buffer(half, 0), buffer(half, bytes.len() - half)]
}

pub fn message(buffers: &mut [libc::iovec]) -> libc::msghdr {
    libc::msghdr { msg_iov: buffers.as_mut_ptr(), msg_iovlen: buffers.len(), ..zeroed() }
}

pub type Reader = fn(c_int, &mut [u8], c_int) -> Seen;
pub type Writer = fn(c_int, &[u8], c_int) -> Seen;

/// These take any descriptor, and ignore the flags.
pub const READS: [Reader; 2] = [
    |fd, buf, _| c!(read(fd, buf.as_mut_ptr().cast(), buf.len())),
    |fd, buf, _| c!(readv(fd, scatter(buf).as_ptr(), 3)),
];
pub const WRITES: [Writer; 2] = [
    |fd, buf, _| c!(write(fd, buf.as_ptr().cast(), buf.len())),
    |fd, buf, _| c!(writev(fd, scatter(buf).as_ptr(), 3)),
];
pub const RECVS: [Reader; 3] = [
    |fd, buf, flags| c!(recv(fd, buf.as_mut_ptr().cast(), buf.len(), flags)),
    |fd, buf, flags| {
        c!(recvfrom(fd, buf.as_mut_ptr().cast(), buf.len(), flags, &mut zeroed(), &mut 16))
    },
    |fd, buf, flags| c!(recvmsg(fd, &mut message(&mut scatter(buf)), flags)),
];
pub const SENDS: [Writer; 3] = [
    |fd, buf, flags| c!(send(fd, buf.as_ptr().cast(), buf.len(), flags)),
    |fd, buf, flags| c!(sendto(fd, buf.as_ptr().cast(), buf.len(), flags, std::ptr::null(), 0)),
    |fd, buf, flags| c!(sendmsg(fd, &message(&mut scatter(buf)), flags)),
];

pub fn readers() -> impl Iterator<Item = Reader> {
    READS.into_iter().chain(RECVS)
}

pub fn writers() -> impl Iterator<Item = Writer> {
    WRITES.into_iter().chain(SENDS)
}
