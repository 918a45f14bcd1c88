//! The listed hosts: the state of the link to each, and which of them are the same node.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use pnet::pif::Interface;
use prm::hosts::Host;
use protocol::{CheckIn, DaemonId, System};
use rmaps::Topology;

use super::neighbors::NodeKey;
use crate::request::{ClusterConfig, ListedHost};

/// The launcher's own node. The listed hosts have the ids after it, in their order.
pub const LOCAL: DaemonId = daemon::router::HEAD;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Link {
    #[default]
    None,
    Joining,
    Up,
    /// The daemon has sent its last message.
    Closing,
}

#[derive(Debug, Default)]
struct Member {
    link: Link,
    /// The daemon that serves this host. It may have been started under another of the node's names.
    server: Option<DaemonId>,
    topology: Option<Arc<Topology>>,
    key: NodeKey,
    memory: u64,
    interfaces: Vec<Interface>,
    /// The name that a node told when it joined.
    joined_as: Option<String>,
    /// The daemon was asked to end, and will not take part in another try.
    is_leaving: bool,
}

/// One machine, with the slots of all the names under which it was listed.
#[derive(Debug)]
pub struct Node {
    pub daemon: DaemonId,
    pub key: NodeKey,
    /// The launcher runs on this node, which may have a daemon of its own all the same.
    pub is_launchers: bool,
    pub listed: ListedHost,
    pub topology: Arc<Topology>,
}

impl Node {
    pub fn slots(&self, policy: &rmaps::Policy) -> u32 {
        let host = &self.listed.host;
        let default =
            || policy.default_slots(&self.topology).min(host.max_slots.unwrap_or(u32::MAX));
        host.slots.stated().unwrap_or_else(default)
    }
}

/// The distinct nodes behind a list of hosts.
#[derive(Debug, Default)]
pub struct Nodes {
    pub all: Vec<Node>,
    /// For each host of the list, its position in `all`.
    pub of_host: Vec<usize>,
}

#[derive(Debug)]
pub struct Cluster {
    pub config: ClusterConfig,
    /// By [`DaemonId`].
    members: Vec<Member>,
    /// How many members have each kind of [`Link`], so that no event has to look at them all.
    counts: [usize; 4],
    identities: HashMap<(System, Vec<IpAddr>), DaemonId>,
    /// Nodes with equal hardware share one topology, to save memory.
    topologies: HashSet<Arc<Topology>>,
    local_name: String,
    /// The node that last joined with each host name.
    joined_names: HashMap<String, DaemonId>,
}

impl Cluster {
    pub fn new(config: ClusterConfig) -> Self {
        let size = config.hosts.len() + 1;
        let mut cluster = Self {
            config,
            members: (0..size).map(|_| Member::default()).collect(),
            counts: [size, 0, 0, 0],
            identities: HashMap::new(),
            topologies: HashSet::new(),
            local_name: String::new(),
            joined_names: HashMap::new(),
        };
        cluster.set_link(LOCAL, Link::Up);
        cluster
    }

    /// The id of each listed host, in order.
    pub fn listed(&self) -> impl Iterator<Item = DaemonId> + use<> {
        (1..self.members.len() as u32).map(DaemonId)
    }

    /// The ids of the listed hosts with these names. `None` if one was not listed.
    pub fn find(&self, hosts: &[ListedHost]) -> Option<Vec<DaemonId>> {
        let ids = HashMap::<_, _>::from_iter(self.listed().map(|id| (self.name(id), id)));
        hosts.iter().map(|listed| ids.get(listed.host.name.as_str()).copied()).collect()
    }

    /// Tells whether the daemon is the first on its node.
    pub fn check_in(&mut self, daemon: DaemonId, check_in: CheckIn) -> bool {
        let mut first = match daemon == LOCAL && self.config.own_daemon {
            true => daemon,
            false => *self.identities.entry(check_in.identity()).or_insert(daemon),
        };
        if daemon == LOCAL {
            self.local_name.clone_from(&check_in.system.hostname);
        }
        let key = NodeKey::of(&check_in, &self.local_name);
        let CheckIn { system, topology, mut interfaces, memory } = check_in;
        let joined_as = self.is_joined().then(|| self.unique_name(daemon, system.hostname));
        // Two commands on one machine are two nodes. Their equal addresses must not look like those of
        // two machines, which could not reach each other.
        if self.is_joined() && first != daemon {
            first = daemon;
            interfaces.clear();
        }
        let topology = self.config.assumed.clone().unwrap_or(topology);
        let topology = self.topologies.get(&topology).cloned().unwrap_or(topology);
        self.topologies.insert(topology.clone());
        self.set_link(daemon, Link::Up);
        self.members[daemon.index()] = Member {
            link: Link::Up,
            server: Some(first),
            topology: Some(topology),
            key,
            memory,
            interfaces,
            joined_as,
            is_leaving: false,
        };
        first == daemon
    }

    /// Whether the nodes join by themselves.
    pub fn is_joined(&self) -> bool {
        self.config.min_joined.is_some()
    }

    /// Ranks tell nodes apart by name, and containers on different machines may have the same one.
    fn unique_name(&mut self, daemon: DaemonId, hostname: String) -> String {
        match self.joined_names.get(&hostname) {
            Some(&other)
                if other != daemon && self.is_present(other) && self.name(other) == hostname =>
            {
                format!("{hostname}-node{}", daemon.0 - 1)
            }
            _ => {
                self.joined_names.insert(hostname.clone(), daemon);
                hostname
            }
        }
    }

    /// Returns the places of nodes that join which have no daemon, and marks them as awaited.
    pub fn reopen(&mut self) -> Vec<(DaemonId, Host)> {
        // The first host never has a link of its own, since it is this machine.
        if self.count(Link::None) == 1 {
            return Vec::new();
        }
        let empty = Vec::from_iter(self.listed().skip(1).filter(|&it| !self.is_linked(it)));
        empty.iter().for_each(|&daemon| _ = self.set_link(daemon, Link::Joining));
        empty.into_iter().map(|it| (it, Host::named(self.name(it).into()))).collect()
    }

    /// Lets a node that has not joined stand in the lists. It gets no ranks until it checks in.
    pub fn assume_absent(&mut self, daemon: DaemonId) {
        let topology = self.topology(LOCAL).cloned();
        let member = &mut self.members[daemon.index()];
        (member.server, member.topology) = (Some(daemon), topology);
    }

    pub fn mark_leaving(&mut self, daemon: DaemonId) {
        self.members[daemon.index()].is_leaving = true;
    }

    /// Whether a daemon can take part in the next try.
    pub fn is_present(&self, daemon: DaemonId) -> bool {
        self.link(daemon) == Link::Up && !self.members[daemon.index()].is_leaving
    }

    /// How many of the listed hosts can.
    pub fn count_present(&self) -> usize {
        self.listed().filter_map(|it| self.server(it)).filter(|&it| self.is_present(it)).count()
    }

    /// Returns the hosts that need a daemon, as far as their names tell.
    pub fn connect(&mut self) -> Vec<(DaemonId, Host)> {
        let mut remote = Vec::new();
        for (daemon, ListedHost { host, .. }) in self.listed().zip(&*self.config.hosts.clone()) {
            let is_local = [self.local_name.as_str(), "localhost"].contains(&host.name.as_str());
            if is_local && host.port.is_none() && !self.config.own_daemon {
                self.serve_locally(daemon);
            } else if let Some(topology) = self.config.assumed.clone() {
                let member = &mut self.members[daemon.index()];
                (member.server, member.topology) = (Some(daemon), Some(topology));
                member.memory = u64::MAX;
            } else {
                remote.push((daemon, host.clone()));
                self.set_link(daemon, Link::Joining);
            }
        }
        remote
    }

    pub fn serve_locally(&mut self, daemon: DaemonId) {
        self.members[daemon.index()].server = Some(LOCAL);
        self.set_link(daemon, Link::None);
    }

    /// Returns the link's former state.
    pub fn set_link(&mut self, daemon: DaemonId, link: Link) -> Link {
        let before = std::mem::replace(&mut self.members[daemon.index()].link, link);
        self.counts[before as usize] -= 1;
        self.counts[link as usize] += 1;
        before
    }

    /// Merges `hosts`, which have these `ids`, into nodes. All must have checked in.
    pub fn nodes(&self, hosts: &[ListedHost], ids: &[DaemonId]) -> Nodes {
        let (mut nodes, mut positions) = (Nodes::default(), HashMap::new());
        for (listed, &id) in hosts.iter().zip(ids) {
            let daemon = self.server(id).expect("the host has checked in");
            let position = *positions.entry(daemon).or_insert(nodes.all.len());
            match nodes.all.get_mut(position) {
                Some(known) => known.listed.host.absorb(&listed.host),
                None => nodes.all.push(Node {
                    daemon,
                    key: self.members[daemon.index()].key,
                    is_launchers: daemon == LOCAL
                        || (self.config.own_daemon
                            && self.members[daemon.index()].key == self.members[LOCAL.index()].key),
                    listed: listed.clone(),
                    topology: self.topology(daemon).expect("the host has checked in").clone(),
                }),
            }
            if let Some(name) = &self.members[daemon.index()].joined_as {
                nodes.all[position].listed.host.name.clone_from(name);
            }
            nodes.of_host.push(position);
        }
        nodes
    }

    /// The daemon that serves a listed host, once that is known.
    pub fn server(&self, host: DaemonId) -> Option<DaemonId> {
        self.members[host.index()].server
    }

    pub fn topology(&self, daemon: DaemonId) -> Option<&Arc<Topology>> {
        self.members[daemon.index()].topology.as_ref()
    }

    pub fn memory(&self, daemon: DaemonId) -> u64 {
        self.members[daemon.index()].memory
    }

    pub fn interfaces(&self, daemon: DaemonId) -> &[Interface] {
        &self.members[daemon.index()].interfaces
    }

    /// The name under which the daemon was started, or the machine's own name.
    pub fn name(&self, daemon: DaemonId) -> &str {
        let listed = daemon.index().checked_sub(1).map(|index| &self.config.hosts[index].host);
        let joined_as = self.members[daemon.index()].joined_as.as_ref();
        joined_as.or(listed.map(|host| &host.name)).unwrap_or(&self.local_name)
    }

    /// Whether `name` is a name or an address of the daemon's node, as seen from the node of `asker`.
    pub fn is_known_as(&self, daemon: DaemonId, name: &str, asker: DaemonId) -> bool {
        let has_address = |interface: &Interface| {
            name.parse() == Ok(interface.address)
                && (daemon == asker || !interface.address.is_loopback())
        };
        match name {
            "localhost" => daemon == asker,
            _ => self.name(daemon) == name || self.interfaces(daemon).iter().any(has_address),
        }
    }

    pub fn link(&self, daemon: DaemonId) -> Link {
        self.members[daemon.index()].link
    }

    pub fn is_linked(&self, daemon: DaemonId) -> bool {
        self.link(daemon) != Link::None
    }

    /// Whether a listed host still has a daemon.
    pub fn is_up(&self, host: DaemonId) -> bool {
        self.server(host).is_some_and(|daemon| self.is_linked(daemon))
    }

    pub fn linked(&self) -> impl Iterator<Item = DaemonId> {
        [LOCAL].into_iter().chain(self.listed()).filter(|&daemon| self.is_linked(daemon))
    }

    pub fn joining(&self) -> impl Iterator<Item = DaemonId> {
        self.listed().filter(|&daemon| self.link(daemon) == Link::Joining)
    }

    pub fn count(&self, link: Link) -> usize {
        self.counts[link as usize]
    }

    /// Every host has checked in or failed.
    pub fn is_complete(&self) -> bool {
        self.server(LOCAL).is_some() && self.count(Link::Joining) == 0
    }

    /// No link is left.
    pub fn is_closed(&self) -> bool {
        self.count(Link::None) == self.members.len()
    }
}
