//! Turning the patch on at its first use.

use std::sync::Once;

use crate::{handlers, hooks, interpose, mode};

/// Panics if calls do not reach the hooks.
pub(crate) fn arm() {
    static FIRST_USE: Once = Once::new();
    FIRST_USE.call_once_force(|_| {
        if let Err(why) = check() {
            panic!("{why}");
        }
        mode::arm();
    });
}

/// The same, with an error in place of the panic.
#[cfg(withy_blocks)]
pub(crate) fn try_arm() -> Result<(), String> {
    // A build with a sanitizer has no hooks. This finds one that is preloaded, or that a C library brings.
    if ["__asan_init\0", "__tsan_init\0"]
        .into_iter()
        .any(|name| interpose::Real::new(name).is_defined())
    {
        return Err("a sanitizer replaces the same functions of libc".to_owned());
    }
    check().map(|()| arm())
}

fn check() -> Result<(), String> {
    interpose::check(hooks::HIDDEN).and_then(|()| interpose::check(handlers::HIDDEN))
}
