//! Decides what the target gets: `withy_hooks` if libc's functions can be replaced, and `withy_blocks` if
//! virtual threads can be built on that. Otherwise `WITHY_LACKS` says why not.

use std::env;

fn main() {
    let cfg = |name: &str| env::var(format!("CARGO_CFG_{name}")).unwrap_or_default();
    let no_hooks = if cfg("TARGET_OS") != "linux" {
        Some("they need Linux")
    } else if cfg("TARGET_ENV") != "gnu" || cfg("TARGET_POINTER_WIDTH") != "64" {
        Some("they need a 64-bit glibc")
    } else if cfg("TARGET_FEATURE").split(',').any(|feature| feature == "crt-static") {
        Some("they need glibc to be linked dynamically")
    } else if cfg("SANITIZE")
        .split(',')
        .any(|it| ["address", "hwaddress", "leak", "memory", "thread"].contains(&it))
    {
        Some("a sanitizer replaces the same functions of libc")
    } else {
        None
    };
    let is_ported = ["x86_64", "aarch64"].contains(&&*cfg("TARGET_ARCH"));
    let no_blocks = no_hooks.or((!is_ported).then_some("they are not ported to this processor"));

    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(withy_hooks, withy_blocks)");
    if no_hooks.is_none() {
        println!("cargo::rustc-cfg=withy_hooks");
    }
    match no_blocks {
        None => println!("cargo::rustc-cfg=withy_blocks"),
        Some(why) => println!("cargo::rustc-env=WITHY_LACKS={why}"),
    }
}
