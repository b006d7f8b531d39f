//! Turning the patch on at its first use.

use std::sync::Once;

use crate::{hooks, interpose, mode};

/// Panics if calls do not reach the hooks.
pub(crate) fn arm() {
    static FIRST_USE: Once = Once::new();
    FIRST_USE.call_once_force(|_| {
        if let Err(why) = interpose::check(hooks::HIDDEN) {
            panic!("{why}");
        }
        mode::arm();
    });
}

/// The same, with an error in place of the panic.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) fn try_arm() -> Result<(), String> {
    interpose::check(hooks::HIDDEN).map(|()| arm())
}
