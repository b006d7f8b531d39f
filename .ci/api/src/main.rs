//! Prints every public item in the rustdoc JSON files that it is given, one on each line.

use std::collections::BTreeSet;

/// Auto traits that stable Rust cannot name, so no program depends on them.
const UNSTABLE: [&str; 2] = ["Freeze for", "UnsafeUnpin for"];

fn main() -> Result<(), public_api::Error> {
    let mut lines = Vec::new();
    for file in std::env::args().skip(1) {
        let api = public_api::Builder::from_rustdoc_json(file).omit_blanket_impls(true).build()?;
        lines.extend(api.items().map(ToString::to_string));
    }
    // To gain an auto trait breaks nobody, so the lack of one is no promise.
    lines.retain(|line| !line.contains(" !core::") && !UNSTABLE.iter().any(|it| line.contains(it)));

    let modules: BTreeSet<_> = lines.iter().filter_map(|it| it.strip_prefix("pub mod ")).collect();
    let mut seen = BTreeSet::new();
    for line in &lines {
        let words = line.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_' && c != ':');
        let line: String = words.map(|word| without_private_modules(word, &modules)).collect();
        if seen.insert(line.clone()) {
            println!("{line}");
        }
    }
    Ok(())
}

/// A type's path may go through the private module that defines it, which is free to move.
fn without_private_modules(path: &str, public: &BTreeSet<&str>) -> String {
    let split = path.find(char::is_uppercase).map(|at| path.split_at(at));
    match split.and_then(|(module, item)| Some((module.strip_suffix("::")?, item))) {
        Some((module, item)) if module.starts_with("withy") && !public.contains(module) => {
            item.into()
        }
        _ => path.into(),
    }
}
