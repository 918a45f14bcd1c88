//! A node's first message: what it is, and what it has.

use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use pnet::pif::Interface;
use rmaps::Topology;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckIn {
    pub system: System,
    pub topology: Arc<Topology>,
    pub interfaces: Vec<Interface>,
}

/// A running system. Containers share a boot id, and clones of a virtual machine share it all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct System {
    pub hostname: String,
    pub boot: Option<String>,
    pub network_namespace: Option<u64>,
}

impl CheckIn {
    pub fn gather(interfaces: Vec<Interface>) -> Self {
        let system = System {
            hostname: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(),
            boot: fs::read_to_string("/proc/sys/kernel/random/boot_id").ok(),
            network_namespace: fs::metadata("/proc/self/ns/net").ok().map(|found| found.ino()),
        };
        Self { system, topology: Topology::discover().into(), interfaces }
    }

    /// Equal for two daemons only if they are on one node.
    pub fn identity(&self) -> (System, Vec<IpAddr>) {
        // These appear on their own, a moment after a link comes up.
        let lasts =
            |address: &IpAddr| !matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local());
        (self.system.clone(), self.interfaces.iter().map(|it| it.address).filter(lasts).collect())
    }
}
