//! `getaddrinfo`, on the pool. The job owns copies of the arguments, so a cancel can abandon it.

use std::ffi::{CStr, CString, c_char, c_int};
use std::{io, mem, ptr};

use libc::addrinfo;
use withy_runtime::internal;

use crate::descriptor::fail;
use crate::{cancel, pause};

pub(crate) unsafe fn getaddrinfo(
    host: *const c_char,
    service: *const c_char,
    hints: *const addrinfo,
    found: *mut *mut addrinfo,
) -> io::Result<c_int> {
    // SAFETY: the caller passes C strings and hints, or null for any of them.
    let query = unsafe {
        let copy = |text: *const c_char| (!text.is_null()).then(|| CStr::from_ptr(text).to_owned());
        let hints = hints.as_ref().map(|h| [h.ai_flags, h.ai_family, h.ai_socktype, h.ai_protocol]);
        Query { host: copy(host), service: copy(service), hints }
    };
    pause::be_fair()?;
    let mut answer = if query.needs_resolver() { on_pool(query)? } else { query.run() };
    match answer.code {
        // SAFETY: the caller's place for the list, which is now the caller's to free.
        0 => unsafe { found.write(mem::replace(&mut answer.list, ptr::null_mut())) },
        libc::EAI_SYSTEM => return fail(answer.errno),
        _ => {}
    }
    Ok(answer.code)
}

fn on_pool(query: Query) -> io::Result<Answer> {
    match cancel::with_grace(|| internal::look_up(move || query.run())) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => fail(libc::EAGAIN),
        result => result,
    }
}

struct Query {
    host: Option<CString>,
    service: Option<CString>,
    /// The flags, family, socket type and protocol.
    hints: Option<[c_int; 4]>,
}

impl Query {
    fn needs_resolver(&self) -> bool {
        let is_literal = |host: &CString| {
            host.to_str().is_ok_and(|host| host.parse::<std::net::IpAddr>().is_ok())
        };
        self.host.as_ref().is_some_and(|host| !is_literal(host))
    }

    fn run(&self) -> Answer {
        let text = |text: &Option<CString>| text.as_deref().map_or(ptr::null(), CStr::as_ptr);
        let hints = self.hints.map(|[ai_flags, ai_family, ai_socktype, ai_protocol]| {
            // SAFETY: zeros are a valid `addrinfo`.
            addrinfo { ai_flags, ai_family, ai_socktype, ai_protocol, ..unsafe { mem::zeroed() } }
        });
        let hints = hints.as_ref().map_or(ptr::null(), ptr::from_ref);
        let mut list = ptr::null_mut();
        // SAFETY: each pointer is null, or points to a value that outlives the call.
        let code =
            unsafe { libc::getaddrinfo(text(&self.host), text(&self.service), hints, &mut list) };
        Answer { code, errno: io::Error::last_os_error().raw_os_error().unwrap_or(0), list }
    }
}

struct Answer {
    code: c_int,
    errno: c_int,
    /// Null after a failure, and once it is handed over.
    list: *mut addrinfo,
}

// SAFETY: the list is memory from `malloc`, which only this value points to.
unsafe impl Send for Answer {}

impl Drop for Answer {
    fn drop(&mut self) {
        if !self.list.is_null() {
            // SAFETY: the list came from `getaddrinfo`, and nobody else has it.
            unsafe { libc::freeaddrinfo(self.list) };
        }
    }
}
