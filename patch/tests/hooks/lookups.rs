//! `getaddrinfo`.

use std::ffi::{CStr, c_int};
use std::net::ToSocketAddrs;
use std::ptr::{null, null_mut};
use std::sync::mpsc;

use withy_harness::{on_workers, within_limit};

use crate::stage::*;

/// The family and socket type of each address, or the call's code.
fn look_up(
    host: Option<&CStr>,
    service: &CStr,
    ai_flags: c_int,
) -> Result<Vec<(c_int, c_int)>, c_int> {
    let hints = libc::addrinfo { ai_flags, ai_family: libc::AF_INET, ..zeroed() };
    let mut list = null_mut();
    // SAFETY: the arguments are live, and the list is read before it is freed.
    unsafe {
        match libc::getaddrinfo(
            host.map_or(null(), CStr::as_ptr),
            service.as_ptr(),
            &hints,
            &mut list,
        ) {
            0 => {}
            code => return Err(code),
        }
        let entries = std::iter::successors(list.as_ref(), |entry| entry.ai_next.as_ref());
        let found = entries.map(|entry| (entry.ai_family, entry.ai_socktype)).collect();
        libc::freeaddrinfo(list);
        Ok(found)
    }
}

#[test]
fn a_look_up_gives_the_same_addresses_and_errors() {
    let ask = || {
        let found = [Some(c"localhost"), Some(c"127.0.0.1"), None]
            .map(|host| look_up(host, c"80", 0).unwrap());
        assert_eq!(look_up(Some(c"localhost"), c"80", libc::AI_NUMERICHOST), Err(libc::EAI_NONAME));
        assert_eq!(look_up(Some(c"localhost"), c"80", -1), Err(libc::EAI_BADFLAGS));
        (found, "localhost:80".to_socket_addrs().unwrap().collect::<Vec<_>>())
    };
    assert_eq!(within_limit(ask), on_workers(1, move || patched(ask)));
}

#[test]
fn a_timeout_abandons_a_look_up_and_a_literal_needs_no_pool() {
    let scenario = || {
        let (release, released) = mpsc::channel::<()>();
        withy::spawn_blocking(move || released.recv());
        let result = withy::with_timeout(BRIEF, || patched(|| "localhost:80".to_socket_addrs()));
        assert_eq!(result.unwrap_err().raw_os_error(), Some(libc::ETIMEDOUT));
        assert!(patched(|| look_up(Some(c"127.0.0.1"), c"80", 0)).is_ok());
        drop(release);
    };
    within_limit(move || withy::Runtime::new().blocking_threads(0, 1).run(scenario)).unwrap();
}

#[test]
fn a_look_up_fails_if_the_pool_gets_no_thread() {
    alone(|| {
        on_workers(1, || {
            // The limit does not bind root.
            withy_harness::system::drop_privileges();
            c!(setrlimit(libc::RLIMIT_NPROC, &zeroed())).unwrap();
            let error = patched(|| "localhost:80".to_socket_addrs()).unwrap_err();
            assert_eq!(error.raw_os_error(), Some(libc::EAGAIN));
            let error = withy::net::ToSocketAddrs::to_socket_addrs("localhost:80").unwrap_err();
            assert!(error.to_string().contains("ulimit -u"), "{error}");
        });
    });
}
