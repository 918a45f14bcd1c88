//! The run's hosts: which have answered, and which turned out to be one node.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use pnet::Inventory;
use pnet::pif::Interface;
use prm::hosts::Host;
use prm::plm::LinkError;
use protocol::{CheckIn, DaemonId, System};
use rmaps::Topology;
use rmaps::pgpu::Gpu;

use crate::spec::ListedHost;

/// The launcher's own node. The listed hosts follow it, in order.
pub const LOCAL: DaemonId = DaemonId(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Link {
    None,
    Starting,
    Open,
    SaidFarewell,
}

#[derive(Debug)]
struct Member {
    link: Link,
    /// The daemon that serves this host, which may be another name's.
    server: Option<DaemonId>,
    topology: Option<Arc<Topology>>,
    refusal: Option<LinkError>,
    interfaces: Vec<Interface>,
    inventory: Inventory,
}

#[derive(Debug)]
pub(super) struct Roster {
    pub hosts: Vec<ListedHost>,
    members: Vec<Member>,
    /// How many members have each kind of link, so that no event has to look at them all.
    counts: [usize; 4],
    identities: HashMap<(System, Vec<IpAddr>), DaemonId>,
    /// Equal nodes share one.
    topologies: HashSet<Arc<Topology>>,
    /// The daemons that are looking for GPUs.
    pub searching: HashSet<DaemonId>,
    local_name: String,
    /// No listed host is served by the launcher itself.
    own_daemon: bool,
}

impl Roster {
    pub fn new(hosts: Vec<ListedHost>, own_daemon: bool) -> Self {
        let members = (0..=hosts.len())
            .map(|_| Member {
                link: Link::None,
                server: None,
                topology: None,
                refusal: None,
                interfaces: Vec::new(),
                inventory: Inventory::default(),
            })
            .collect();
        let counts = [hosts.len() + 1, 0, 0, 0];
        let mut roster = Self {
            hosts,
            members,
            counts,
            identities: HashMap::new(),
            topologies: HashSet::new(),
            searching: HashSet::new(),
            local_name: String::new(),
            own_daemon,
        };
        roster.set(LOCAL, Link::Open);
        roster
    }

    /// Tells whether the daemon is the first on its node.
    pub fn check_in(&mut self, daemon: DaemonId, check_in: &CheckIn) -> bool {
        let first = match daemon == LOCAL && self.own_daemon {
            true => daemon,
            false => *self.identities.entry(check_in.identity()).or_insert(daemon),
        };
        self.member(daemon).server = Some(first);
        self.member(daemon).interfaces.clone_from(&check_in.interfaces);
        self.describe(daemon, check_in.topology.clone());
        self.set(daemon, Link::Open);
        if daemon == LOCAL {
            self.local_name.clone_from(&check_in.system.hostname);
        }
        first == daemon
    }

    fn describe(&mut self, daemon: DaemonId, topology: Arc<Topology>) {
        let topology = self.topologies.get(&topology).cloned().unwrap_or(topology);
        self.topologies.insert(topology.clone());
        self.member(daemon).topology = Some(topology);
    }

    pub fn found(&mut self, daemon: DaemonId, gpus: Vec<Gpu>) {
        self.searching.remove(&daemon);
        if let Some(topology) = self.member(daemon).topology.take() {
            self.describe(daemon, topology.with_gpus(gpus).into());
        }
    }

    /// Returns the hosts that need a daemon, as far as their names tell. With an `assumed` topology
    /// none does.
    pub fn connect(&mut self, assumed: Option<&Arc<Topology>>) -> Vec<(DaemonId, Host)> {
        let mut remote = Vec::new();
        for (index, daemon) in (1..).map(DaemonId).take(self.hosts.len()).enumerate() {
            let host = &self.hosts[index].host;
            if !self.own_daemon
                && host.port.is_none()
                && [self.local_name.as_str(), "localhost"].contains(&host.name.as_str())
            {
                self.serve_locally(daemon);
            } else if let Some(topology) = assumed {
                let member = self.member(daemon);
                (member.server, member.topology) = (Some(daemon), Some(topology.clone()));
            } else {
                remote.push((daemon, host.clone()));
                self.set(daemon, Link::Starting);
            }
        }
        remote
    }

    pub fn took_stock(&mut self, daemon: DaemonId, inventory: Inventory) {
        self.member(daemon).inventory = inventory;
    }

    pub fn inventories(&self) -> impl Iterator<Item = &Inventory> {
        self.members.iter().map(|it| &it.inventory)
    }

    pub fn networks(&self, daemon: DaemonId) -> (&[Interface], &Inventory) {
        let member = &self.members[daemon.index()];
        (&member.interfaces, &member.inventory)
    }

    /// Whether the listed host at `index` still has a daemon.
    pub fn is_up(&self, index: usize) -> bool {
        self.members[index + 1].server.is_some_and(|it| self.is_linked(it))
    }

    pub fn serve_locally(&mut self, daemon: DaemonId) {
        self.member(daemon).server = Some(LOCAL);
        self.set(daemon, Link::None);
    }

    pub fn refused(&mut self, daemon: DaemonId, reason: LinkError) {
        self.member(daemon).refusal = Some(reason);
    }

    pub fn said_farewell(&mut self, daemon: DaemonId) {
        self.set(daemon, Link::SaidFarewell);
    }

    /// Returns the link as it was.
    pub fn unlink(&mut self, daemon: DaemonId) -> Link {
        self.searching.remove(&daemon);
        self.set(daemon, Link::None)
    }

    fn set(&mut self, daemon: DaemonId, link: Link) -> Link {
        let before = std::mem::replace(&mut self.member(daemon).link, link);
        self.counts[before as usize] -= 1;
        self.counts[link as usize] += 1;
        before
    }

    fn member(&mut self, daemon: DaemonId) -> &mut Member {
        &mut self.members[daemon.0 as usize]
    }

    /// The node behind the listed host at `index`, once it is known.
    pub fn node(&self, index: usize) -> Option<(DaemonId, Arc<Topology>)> {
        let server = self.members[index + 1].server?;
        Some((server, self.members[server.0 as usize].topology.clone()?))
    }

    /// The listed host that has this name or address, as seen from the node of `asker`.
    pub fn position(&self, name: &str, asker: DaemonId) -> Option<usize> {
        let is_meant = |daemon: DaemonId| match name {
            "localhost" => daemon == asker,
            _ => {
                self.name(daemon) == name
                    || self.networks(daemon).0.iter().any(|it| {
                        name.parse() == Ok(it.address)
                            && (daemon == asker || !it.address.is_loopback())
                    })
            }
        };
        let by_name = self.hosts.iter().position(|listed| listed.host.name == name);
        by_name.or_else(|| self.members[1..].iter().position(|it| it.server.is_some_and(is_meant)))
    }

    /// The name under which the daemon was started, or this machine's own.
    pub fn name(&self, daemon: DaemonId) -> &str {
        let listed = (daemon.0 as usize).checked_sub(1).map(|index| &self.hosts[index].host);
        listed.map_or(&self.local_name, |host| &host.name)
    }

    /// Why a host that has not answered yet last refused.
    pub fn refusal(&self, daemon: DaemonId) -> Option<&LinkError> {
        let member = &self.members[daemon.0 as usize];
        member.refusal.as_ref().filter(|_| member.link == Link::Starting)
    }

    pub fn is_linked(&self, daemon: DaemonId) -> bool {
        self.members[daemon.0 as usize].link != Link::None
    }

    pub fn linked(&self) -> impl Iterator<Item = DaemonId> {
        (0..)
            .zip(&self.members)
            .filter(|(_, member)| member.link != Link::None)
            .map(|(id, _)| DaemonId(id))
    }

    pub fn starting(&self) -> impl Iterator<Item = DaemonId> {
        self.linked().filter(|daemon| self.members[daemon.0 as usize].link == Link::Starting)
    }

    pub fn starting_count(&self) -> usize {
        self.counts[Link::Starting as usize]
    }

    /// Every host has checked in or failed.
    pub fn is_complete(&self) -> bool {
        self.members[0].server.is_some() && self.searching.is_empty() && self.starting_count() == 0
    }

    pub fn all_said_farewell(&self) -> bool {
        self.counts[Link::Open as usize] == 0
    }

    pub fn is_closed(&self) -> bool {
        self.counts[Link::None as usize] == self.members.len()
    }
}
