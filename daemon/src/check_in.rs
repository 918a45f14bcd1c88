//! Finding out what this node is and what it has.

use std::fs;
use std::os::unix::fs::MetadataExt;

use pnet::pif::Interface;
use protocol::{CheckIn, System};
use rmaps::Topology;

pub fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

/// This node's first message.
pub fn check_in(interfaces: Vec<Interface>) -> CheckIn {
    let system = System {
        hostname: host_name(),
        boot: fs::read_to_string("/proc/sys/kernel/random/boot_id").ok(),
        network_namespace: fs::metadata("/proc/self/ns/net").ok().map(|found| found.ino()),
    };
    let memory = nix::sys::sysinfo::sysinfo().map_or(0, |it| it.ram_total());
    CheckIn { system, topology: Topology::discover().into(), interfaces, memory }
}
