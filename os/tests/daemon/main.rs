//! Daemons, for real. This binary is both the tests and, run again with a role, their daemon. It has
//! no test harness because a harness starts threads, and a daemon must start without any.

mod program;
mod promises;
mod site;

use std::env;

fn main() -> std::io::Result<()> {
    if let Ok(role) = env::var(program::ROLE) {
        return program::play(&role);
    }
    // The least of libtest's command line that `cargo test` and nextest need.
    let (flags, filters): (Vec<_>, Vec<_>) = env::args().skip(1).partition(|a| a.starts_with('-'));
    let has = |flag: &str| flags.iter().any(|given| given == flag);
    if has("--ignored") {
        return Ok(());
    }
    for &(name, test) in promises::ALL {
        if has("--list") {
            println!("{name}: test");
        } else if filters.is_empty() || filters.iter().any(|filter| name.contains(filter)) {
            withy_harness::within_limit(test);
            println!("test {name} ... ok");
        }
    }
    Ok(())
}
