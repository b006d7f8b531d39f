//! Prints every public item in the rustdoc JSON files that it is given, one on each line.

use std::collections::BTreeSet;

/// Auto traits that stable Rust cannot name, so no program depends on them.
const UNSTABLE: [&str; 2] = ["Freeze for", "UnsafeUnpin for"];

fn main() -> Result<(), public_api::Error> {
    for file in std::env::args().skip(1) {
        let api = public_api::Builder::from_rustdoc_json(file).omit_blanket_impls(true).build()?;
        let mut seen = BTreeSet::new();
        for line in api.items().map(ToString::to_string) {
            // To gain an auto trait breaks nobody, so the lack of one is no promise.
            let is_promise =
                !line.contains(" !core::") && !UNSTABLE.iter().any(|it| line.contains(it));
            if is_promise && seen.insert(line.clone()) {
                println!("{line}");
            }
        }
    }
    Ok(())
}
