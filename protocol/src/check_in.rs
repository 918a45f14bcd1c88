//! A node's first message, with its identity and its hardware.

use std::net::IpAddr;
use std::sync::Arc;

use pnet::pif::Interface;
use rmaps::Topology;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckIn<T = Arc<Topology>> {
    pub system: System,
    pub topology: T,
    pub interfaces: Vec<Interface>,
    /// The node's memory, in bytes.
    pub memory: u64,
}

/// Identifies a running system. Containers on one host have the same boot id, and clones of a
/// virtual machine can be equal in all fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct System {
    pub hostname: String,
    pub boot: Option<String>,
    pub network_namespace: Option<u64>,
}

impl<T> CheckIn<T> {
    pub fn with_topology<U>(self, topology: U) -> CheckIn<U> {
        let Self { system, interfaces, memory, .. } = self;
        CheckIn { system, topology, interfaces, memory }
    }
}

impl CheckIn {
    /// Equal for two daemons only if they are on one node.
    pub fn identity(&self) -> (System, Vec<IpAddr>) {
        // IPv6 link-local addresses are left out: they appear a moment after an interface comes up.
        let lasts =
            |address: &IpAddr| !matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local());
        (self.system.clone(), self.interfaces.iter().map(|it| it.address).filter(lasts).collect())
    }
}
