//! Functions of libc are replaced here: as a proxy does with `LD_PRELOAD`, and to answer as XNU would.
#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;

use libc::{sockaddr, socklen_t};
// `withy` and the harness may link the hooks, which replace the same functions.
use withy_net::unix::{UnixListener, UnixStream};
use withy_net::{Server, TcpListener, TcpStream};
use withy_runtime::{CancelToken, Runtime, spawn, with_timeout};

thread_local! {
    static CONNECTS: Cell<usize> = const { Cell::new(0) };
    static GETSOCKOPTS: Cell<usize> = const { Cell::new(0) };
    static NEXT_CLIENT_HAS_NO_ADDRESS: Cell<bool> = const { Cell::new(false) };
    static OPTIONS_ARE_REFUSED: Cell<bool> = const { Cell::new(false) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn connect(fd: c_int, to: *const sockaddr, len: socklen_t) -> c_int {
    CONNECTS.set(CONNECTS.get() + 1);
    // SAFETY: the caller's arguments.
    unsafe { libc::syscall(libc::SYS_connect, fd, to, len) as c_int }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn accept4(
    fd: c_int,
    from: *mut sockaddr,
    len: *mut socklen_t,
    flags: c_int,
) -> c_int {
    // SAFETY: the caller's arguments. std passes room for an address.
    unsafe {
        let client = libc::syscall(libc::SYS_accept4, fd, from, len, flags) as c_int;
        if client >= 0 && NEXT_CLIENT_HAS_NO_ADDRESS.take() {
            ((*from).sa_family, *len) = (0, 0);
        }
        client
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn setsockopt(
    fd: c_int,
    level: c_int,
    name: c_int,
    value: *const c_void,
    len: socklen_t,
) -> c_int {
    // Linux gives `EINVAL` for a value of no length.
    let len = if OPTIONS_ARE_REFUSED.get() { 0 } else { len };
    // SAFETY: the caller's arguments, with a length that is no greater.
    unsafe { libc::syscall(libc::SYS_setsockopt, fd, level, name, value, len) as c_int }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getsockopt(
    fd: c_int,
    level: c_int,
    name: c_int,
    value: *mut c_void,
    len: *mut socklen_t,
) -> c_int {
    GETSOCKOPTS.set(GETSOCKOPTS.get() + usize::from(name == libc::SO_RCVLOWAT));
    // SAFETY: the caller's arguments.
    unsafe { libc::syscall(libc::SYS_getsockopt, fd, level, name, value, len) as c_int }
}

fn on_one_worker(test: fn()) {
    let root = || with_timeout(Duration::from_secs(60), test);
    Runtime::new().workers(1).run(root).unwrap();
}

#[test]
fn connections_are_made_through_libc() {
    on_one_worker(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        assert_eq!(CONNECTS.get(), 1);

        let folder = tempfile::tempdir().unwrap();
        let _listener = UnixListener::bind(folder.path().join("socket")).unwrap();
        UnixStream::connect(folder.path().join("socket")).unwrap();
        assert_eq!(CONNECTS.get(), 2);
    });
}

fn greet(mut stream: TcpStream, _: &CancelToken) -> io::Result<()> {
    stream.write_all(b"hello")
}

#[test]
fn a_client_with_no_address_does_not_end_a_server() {
    on_one_worker(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let [_first, _second, third] = [(); 3].map(|()| TcpStream::connect(address).unwrap());
        NEXT_CLIENT_HAS_NO_ADDRESS.set(true);
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::ConnectionAborted);

        NEXT_CLIENT_HAS_NO_ADDRESS.set(true);
        spawn(|| Server::new(listener).serve(greet));
        assert_eq!(io::read_to_string(third).unwrap(), "hello");
    });
}

#[test]
fn accept_asks_for_the_low_water_mark_once_other_code_could_have_set_it() {
    on_one_worker(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let looks_in_an_accept = || {
            let _client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            listener.accept().unwrap();
            GETSOCKOPTS.take()
        };
        assert_eq!(looks_in_an_accept(), 0);
        rustix::net::sockopt::set_tcp_nodelay(&listener, true).unwrap();
        assert_eq!(looks_in_an_accept(), 1);
    });
}

#[test]
fn a_server_does_not_ask_each_connection_for_its_low_water_mark() {
    on_one_worker(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        rustix::net::sockopt::set_tcp_nodelay(&listener, true).unwrap();
        spawn(|| Server::new(listener).serve(greet));
        for _ in 0..10 {
            assert_eq!(io::read_to_string(TcpStream::connect(address).unwrap()).unwrap(), "hello");
        }
        assert_eq!(GETSOCKOPTS.get(), 1);
    });
}

#[test]
fn into_std_keeps_the_bytes_of_a_socket_that_refuses_options() {
    on_one_worker(|| {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
        theirs.write_all(b"last").unwrap();
        drop(theirs);
        OPTIONS_ARE_REFUSED.set(true);
        let mut bytes = Vec::new();
        ours.into_std().unwrap().read_to_end(&mut bytes).unwrap();
        assert_eq!(bytes, b"last");
    });
}
