//! Where the ranks of PyTorch and JAX reach the server that their rank 0 starts.
//!
//! The node of rank 0 finds a free port and its own address. Each node then uses that node's host name
//! if the name works there, and the address if it does not.

use std::net::{Ipv4Addr, TcpListener, ToSocketAddrs};

use pmdl::Rendezvous;
use protocol::{CheckIn, Plan, RendezvousPort};
use rmaps::Rank;

/// Runs on the node of rank 0, before each try.
pub(super) fn find_port(plan: &Plan, check_in: &CheckIn) -> Option<RendezvousPort> {
    let port = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?.local_addr().ok()?.port();
    let address = plan.networks.address(&check_in.interfaces, &plan.common.pnet);
    Some(RendezvousPort { port, address })
}

/// Runs on every node. It looks up host names, so it may block.
pub(super) fn resolve(found: RendezvousPort, plan: &Plan, check_in: &CheckIn) -> Rendezvous {
    let (RendezvousPort { port, address }, interfaces) = (found, &check_in.interfaces);
    let Some(name) = plan.host_with(Rank(0)).filter(|_| plan.hosts.len() > 1) else {
        return Rendezvous { host: "localhost".into(), port, interface: None };
    };
    // A name may be known only to ssh or to the launcher's machine. Debian gives a host's own name a
    // loopback address.
    let works = |name: &str| {
        let first = (name, port).to_socket_addrs().ok().and_then(|mut all| all.next());
        first.is_some_and(|it| plan.networks.connects_nodes(it.ip(), interfaces))
    };
    let own_address = plan.networks.address(interfaces, &plan.common.pnet);
    let own_interface = interfaces.iter().find(|it| Some(it.address) == own_address);
    Rendezvous {
        host: address.filter(|_| !works(name)).map_or(name.into(), |it| it.to_string()),
        port,
        interface: own_interface
            .filter(|_| !works(&check_in.system.hostname))
            .map(|it| it.name.clone()),
    }
}
