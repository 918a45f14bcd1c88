//! Interfaces: a node's network addresses.

use std::net::IpAddr;

use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;
use serde::{Deserialize, Serialize};

pub static FRAMEWORK: mca::Framework<()> = mca::Framework::new(
    "pif",
    "Network interfaces",
    &[&mca::Component::new("posix", "getifaddrs", ())],
)
.with(crate::links::PARAMS)
.shared_with_libpmix(&["posix_ipv4", "linux_ipv6"]);

/// One address of an interface that is up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Interface {
    pub name: String,
    pub address: IpAddr,
}

impl Interface {
    /// A link-local address is of no use without the caller's own name for the interface.
    pub fn reaches_other_hosts(&self) -> bool {
        !self.address.is_loopback()
            && !matches!(self.address, IpAddr::V6(v6) if v6.is_unicast_link_local())
    }
}

/// This node's interfaces, sorted. A sandbox that forbids the question has none.
pub fn interfaces() -> Vec<Interface> {
    let mut interfaces: Vec<_> = getifaddrs().into_iter().flatten().filter_map(usable).collect();
    interfaces.sort();
    interfaces
}

fn usable(entry: InterfaceAddress) -> Option<Interface> {
    let address = entry.address.filter(|_| entry.flags.contains(InterfaceFlags::IFF_UP))?;
    let address = match address.as_sockaddr_in() {
        Some(v4) => v4.ip().into(),
        None => address.as_sockaddr_in6()?.ip().into(),
    };
    Some(Interface { name: entry.interface_name, address })
}
