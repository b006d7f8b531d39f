//! Catching the exception of a stack overflow.

use std::fs::File;
use std::io::{self, Cursor, Write};
use std::mem::ManuallyDrop;
use std::os::windows::io::{AsRawHandle, FromRawHandle};
use std::sync::OnceLock;
use std::{fmt, process};

use windows_sys::Win32::Foundation::EXCEPTION_STACK_OVERFLOW;
use windows_sys::Win32::System::Diagnostics::Debug::{
    AddVectoredExceptionHandler, EXCEPTION_CONTINUE_SEARCH, EXCEPTION_POINTERS,
};
use windows_sys::Win32::System::Threading::GetCurrentThreadStackLimits;

use super::memory::Mapping;

static FIRST: OnceLock<fn(usize)> = OnceLock::new();

/// Has each overflow call `first` with an address in the guard of the stack, before std's handler,
/// which would blame the thread.
pub(crate) fn handle_faults(first: fn(usize)) {
    if FIRST.set(first).is_ok() {
        // SAFETY: `on_exception` has the form of a vectored handler.
        unsafe { AddVectoredExceptionHandler(1, Some(on_exception)) };
    }
}

unsafe extern "system" fn on_exception(exception: *mut EXCEPTION_POINTERS) -> i32 {
    // SAFETY: the system passes a valid record.
    if unsafe { (*(*exception).ExceptionRecord).ExceptionCode } == EXCEPTION_STACK_OVERFLOW {
        let (mut lowest, mut highest) = (0, 0);
        // SAFETY: it writes the two words. They are those of the stack that was switched to last.
        unsafe { GetCurrentThreadStackLimits(&mut lowest, &mut highest) };
        FIRST.get().inspect(|first| first(lowest));
    }
    EXCEPTION_CONTINUE_SEARCH
}

pub(crate) fn abort_with(line: fmt::Arguments<'_>) -> ! {
    let mut buffer = Cursor::new([0; 512]);
    let _ = writeln!(buffer, "{line}");
    let text = &buffer.get_ref()[..buffer.position() as usize];
    // SAFETY: the handle is std's, and is never closed through this.
    let mut stderr =
        ManuallyDrop::new(unsafe { File::from_raw_handle(io::stderr().as_raw_handle()) });
    let _ = stderr.write_all(text);
    process::abort()
}

/// A thread needs none: the handler runs in the guard of the stack that overflowed.
pub(crate) struct SignalStack;

impl SignalStack {
    pub(crate) fn map() -> io::Result<Mapping> {
        Ok(Mapping::default())
    }

    pub(crate) fn install(_: Mapping) -> Self {
        Self
    }
}
