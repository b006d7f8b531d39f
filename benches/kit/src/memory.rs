//! What parked tasks cost, by the kernel's account of this process.

use std::time::Duration;

/// How long a runtime has to give memory back after its tasks have ended.
pub const GRACE: Duration = Duration::from_secs(1);

/// Resident memory and page tables, in bytes.
pub fn footprint() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("/proc is mounted");
    let kibibytes = status.lines().filter_map(|line| {
        let size = line.strip_prefix("VmRSS:").or(line.strip_prefix("VmPTE:"))?;
        size.trim_end_matches("kB").trim().parse::<f64>().ok()
    });
    kibibytes.sum::<f64>() * 1024.0
}

/// Reports on the footprints before the tasks, while they were parked, and after they ended.
pub fn report(tasks: usize, before: f64, parked: f64, after: f64) {
    crate::cli::report(&[
        ("tasks", tasks as f64),
        ("bytes", (parked - before) / tasks as f64),
        ("returned", (parked - after) / (parked - before)),
    ]);
}
