//! Interfaces: a node's network addresses.

pub(crate) mod filter;
pub(crate) mod links;

use std::fs;
use std::net::IpAddr;

use ipnet::IpNet;
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;
use serde::{Deserialize, Serialize};

pub static FRAMEWORK: mca::Framework<()> = mca::Framework::new(
    "pif",
    "Network interfaces",
    &[&mca::Component::new("posix", "getifaddrs", ())],
)
.with(links::PARAMS)
.shared_with_libpmix(&["posix_ipv4", "linux_ipv6"]);

/// One address of an interface that is up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Interface {
    pub name: String,
    pub address: IpAddr,
    pub network: IpNet,
    /// It has a carrier. A bridge with nothing on it has none.
    pub is_running: bool,
    /// In Mbit/s, if the driver reports it.
    pub speed: Option<u32>,
}

impl Interface {
    /// A link-local address is of no use without the caller's own name for the interface.
    pub(crate) fn is_routable(&self) -> bool {
        !self.address.is_loopback()
            && !matches!(self.address, IpAddr::V6(v6) if v6.is_unicast_link_local())
    }

    pub(crate) fn reaches_other_hosts(&self) -> bool {
        self.is_running && self.is_routable()
    }
}

/// Lists the interfaces that reach other hosts, for an error message.
pub(crate) fn list(interfaces: &[Interface]) -> String {
    let usable = interfaces.iter().filter(|it| it.reaches_other_hosts());
    let words = Vec::from_iter(usable.map(|it| format!("{} {}", it.name, it.address)));
    if words.is_empty() { "none".into() } else { words.join(", ") }
}

/// This node's interfaces, sorted. The list is empty if a sandbox forbids listing them.
pub fn interfaces() -> Vec<Interface> {
    let mut interfaces: Vec<_> = getifaddrs().into_iter().flatten().filter_map(usable).collect();
    interfaces.sort();
    interfaces
}

fn usable(entry: InterfaceAddress) -> Option<Interface> {
    let ip = |address: SockaddrStorage| match address.as_sockaddr_in() {
        Some(v4) => Some(IpAddr::from(v4.ip())),
        None => Some(address.as_sockaddr_in6()?.ip().into()),
    };
    let address = ip(entry.address.filter(|_| entry.flags.contains(InterfaceFlags::IFF_UP))?)?;
    let speed = || {
        fs::read_to_string(format!("/sys/class/net/{}/speed", entry.interface_name))
            .ok()?
            .trim()
            .parse()
            .ok()
    };
    Some(Interface {
        address,
        network: IpNet::with_netmask(address, ip(entry.netmask?)?).ok()?.trunc(),
        is_running: entry.flags.contains(InterfaceFlags::IFF_RUNNING),
        speed: if address.is_loopback() { None } else { speed() },
        name: entry.interface_name,
    })
}
