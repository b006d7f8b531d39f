//! The part of `system` that has a meaning on Windows. `system.rs` says what each function does.
#![allow(unsafe_code, missing_docs)]

use std::ffi::{CStr, c_int};
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::{iter, mem, process, ptr};

use windows_sys::Win32::Networking::WinSock::{SO_TYPE, SOL_SOCKET, getsockopt};
use windows_sys::Win32::System::Diagnostics::Debug::{
    CONTEXT, CONTEXT_CONTROL_AMD64, GetThreadContext,
};
use windows_sys::Win32::System::Diagnostics::ToolHelp::{
    CreateToolhelp32Snapshot, TH32CS_SNAPTHREAD, THREADENTRY32, Thread32First, Thread32Next,
};
use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleA, GetProcAddress};
use windows_sys::Win32::System::Memory::{MEM_COMMIT, MEMORY_BASIC_INFORMATION, VirtualQuery};
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, GetCurrentThreadId, OpenThread, ResumeThread, SuspendThread,
    THREAD_GET_CONTEXT, THREAD_SUSPEND_RESUME, TerminateProcess,
};

use crate::probes::{MS, block_until, hold_thread};

/// The system calls in which a thread sleeps.
const WAITS: [&CStr; 6] = [
    c"NtDelayExecution",
    c"NtRemoveIoCompletionEx",
    c"NtWaitForAlertByThreadId",
    c"NtWaitForMultipleObjects",
    c"NtWaitForSingleObject",
    c"NtDeviceIoControlFile",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Thread(u32);

pub fn is_emulated() -> bool {
    false
}

/// Whether this is Wine, and not Windows.
pub fn is_wine() -> bool {
    in_ntdll(c"wine_get_version").is_some()
}

fn in_ntdll(name: &CStr) -> Option<usize> {
    // SAFETY: both names end in a NUL.
    unsafe { GetProcAddress(GetModuleHandleA(c"ntdll".as_ptr().cast()), name.as_ptr().cast()) }
        .map(|function| function as usize)
}

/// Whether it is committed, which is what counts against memory here.
pub fn is_resident(address: usize) -> bool {
    let mut page = MEMORY_BASIC_INFORMATION::default();
    // SAFETY: it writes one such record, and does not touch the address.
    unsafe { VirtualQuery(ptr::without_provenance(address), &mut page, size_of_val(&page)) };
    page.State == MEM_COMMIT
}

pub fn this_thread() -> Thread {
    // SAFETY: it has no precondition.
    Thread(unsafe { GetCurrentThreadId() })
}

/// Wine does not tell a thread's state. So this finds it in a waiting call, twice with the same stack.
pub fn is_asleep(thread: &Thread) -> bool {
    /// The length of a system call's stub.
    const STUB: usize = 32;
    let stubs = WAITS.map(|name| in_ntdll(name).unwrap());
    let waits =
        |(code, _): &(usize, usize)| stubs.iter().any(|stub| code.wrapping_sub(*stub) < STUB);
    position(thread).filter(waits).is_some_and(|first| {
        hold_thread(MS);
        position(thread) == Some(first)
    })
}

/// Another thread's instruction pointer and stack pointer, unless it has ended.
fn position(thread: &Thread) -> Option<(usize, usize)> {
    #[repr(align(16))]
    struct Aligned(CONTEXT);
    // SAFETY: the handle is new, all zeros is a valid `CONTEXT`, and this takes no lock while the
    // thread is suspended.
    unsafe {
        let handle = OpenThread(THREAD_GET_CONTEXT | THREAD_SUSPEND_RESUME, 0, thread.0);
        let _owner = (!handle.is_null()).then(|| OwnedHandle::from_raw_handle(handle))?;
        let mut context = Aligned(CONTEXT { ContextFlags: CONTEXT_CONTROL_AMD64, ..mem::zeroed() });
        let is_known =
            SuspendThread(handle) != u32::MAX && GetThreadContext(handle, &mut context.0) != 0;
        ResumeThread(handle);
        is_known.then_some((context.0.Rip as usize, context.0.Rsp as usize))
    }
}

pub fn block_until_asleep(threads: &[Thread]) {
    block_until(|| threads.iter().all(is_asleep));
}

pub fn block_until_other_threads_sleep() {
    block_until(|| all_threads().iter().all(|it| *it == this_thread() || is_asleep(it)));
}

fn all_threads() -> Vec<Thread> {
    // SAFETY: the handle is new.
    let all =
        unsafe { OwnedHandle::from_raw_handle(CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0)) };
    let steps = iter::once(Thread32First as unsafe extern "system" fn(_, _) -> _);
    let entries = steps.chain(iter::repeat(Thread32Next as _)).map_while(|step| {
        let mut entry =
            THREADENTRY32 { dwSize: size_of::<THREADENTRY32>() as u32, ..Default::default() };
        // SAFETY: it writes one entry.
        (unsafe { step(all.as_raw_handle(), &raw mut entry) } != 0).then_some(entry)
    });
    let own = entries.filter(|entry| entry.th32OwnerProcessID == process::id());
    own.map(|entry| Thread(entry.th32ThreadID)).collect()
}

pub fn threads() -> usize {
    all_threads().len()
}

/// It counts only sockets, and of those the ones among the first 1,024 handles.
pub fn open_descriptors() -> usize {
    // The first `close` makes a placeholder that lasts for good.
    withy_net::UdpSocket::bind("127.0.0.1:0").and_then(|socket| socket.close()).unwrap();
    let is_socket = |handle: &usize| {
        let (mut kind, mut len) = ([0; 4], 4);
        // SAFETY: it writes at most `len` bytes, and fails for a handle that is no socket.
        unsafe { getsockopt(*handle, SOL_SOCKET, SO_TYPE, kind.as_mut_ptr(), &mut len) == 0 }
    };
    (1..=1024).map(|index| 4 * index).filter(is_socket).count()
}

pub fn let_wakers_go_on() {}

pub fn allow_many_descriptors() {}

pub fn exit_at_once(code: c_int) -> ! {
    // SAFETY: it has no precondition.
    unsafe { TerminateProcess(GetCurrentProcess(), code.cast_unsigned()) };
    unreachable!("the process has ended")
}
