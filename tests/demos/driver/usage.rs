//! What a demo uses of the machine, as /proc tells it.

use std::collections::BTreeSet;
use std::fs;

use super::{Process, Server, is_for_windows};

impl Server {
    /// Wine holds a program's sockets in another process, so there this counts those on its port.
    pub fn sockets(&self) -> usize {
        if !is_for_windows() {
            return Process::sockets(self);
        }
        let local = format!("0100007F:{:04X}", self.address.port());
        let inodes = || -> BTreeSet<String> {
            let table = fs::read_to_string("/proc/net/tcp").unwrap();
            let rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
            rows.filter(|row| row[1] == local && row[9] != "0").map(|row| row[9].into()).collect()
        };
        // A reading can miss a row while others come and go.
        (0..3).flat_map(|_| inodes()).collect::<BTreeSet<_>>().len()
    }
}

impl Process {
    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.id())).unwrap().count()
    }

    pub fn sockets(&self) -> usize {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.id())).unwrap();
        let targets = entries.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
    }

    pub fn threads(&self) -> u64 {
        field(&self.proc_file("status"), "Threads:")
    }

    pub fn resident_kib(&self) -> u64 {
        field(&self.proc_file("status"), "RssAnon:")
    }

    #[allow(dead_code, reason = "the tests of withy-http use it")]
    pub fn peak_resident_kib(&self) -> u64 {
        field(&self.proc_file("status"), "VmHWM:")
    }

    pub fn mapped_kib(&self) -> u64 {
        field(&self.proc_file("status"), "VmSize:")
    }

    /// Lets it map too little more for a stack or a thread.
    pub fn limit_address_space(&self) {
        let limit = (self.mapped_kib() + 900) * 1024;
        let flags = [format!("--pid={}", self.id()), format!("--as={limit}")];
        assert!(std::process::Command::new("prlimit").args(flags).status().unwrap().success());
    }

    /// User and system time, in hundredths of a second.
    pub fn cpu_ticks(&self) -> u64 {
        let stat = self.proc_file("stat");
        let after_name = stat.rsplit_once(')').unwrap().1.split_whitespace();
        after_name.skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    }

    /// How often its threads have gone to sleep.
    pub fn sleeps(&self) -> u64 {
        let threads = fs::read_dir(format!("/proc/{}/task", self.id())).unwrap();
        let statuses =
            threads.filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("status")).ok());
        statuses.map(|status| field(&status, "voluntary_ctxt_switches:")).sum()
    }

    fn proc_file(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.id())).unwrap()
    }
}

fn field(status: &str, name: &str) -> u64 {
    let value = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    value.split_whitespace().next().unwrap().parse().unwrap()
}
