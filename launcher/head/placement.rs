//! From a job's spec and the nodes that answered to its plan.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use prm::Origin;
use protocol::{DaemonId, Plan, Stdin};
use rmaps::{
    Claim, Demand, JobId, NodeId, NodeRanks, Offer, Placement, RangeSet, Rank, Request, Topology,
};

use super::job::Job;
use super::roster::Roster;
use super::{Cause, LOCAL};
use crate::spec::{Demands, JobSpec, ListedHost, Readers};

/// The slots of one node, and who said so.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Room {
    pub host: String,
    pub slots: u32,
    pub origin: Origin,
    pub topology: Arc<Topology>,
}

/// A plan, with what it takes to show it.
#[derive(Debug)]
pub struct Placed {
    pub plan: Arc<Plan>,
    /// All nodes, with or without ranks.
    pub rooms: Vec<Room>,
    pub room_of_node: Vec<usize>,
    /// The hosts on which ranks run unbound, because they ask for CPUs that are not there.
    pub lacking_cpus: Vec<String>,
}

#[derive(Debug)]
pub struct Node {
    pub daemon: DaemonId,
    pub listed: ListedHost,
    pub topology: Arc<Topology>,
    /// The ranks of other jobs, their CPUs and their node ranks.
    occupants: u32,
    pub taken: Vec<Range<u32>>,
    node_ranks: Vec<Range<u32>>,
}

impl Node {
    pub fn new(daemon: DaemonId, listed: &ListedHost, topology: Arc<Topology>) -> Self {
        Self {
            daemon,
            listed: listed.clone(),
            topology,
            occupants: 0,
            taken: Vec::new(),
            node_ranks: Vec::new(),
        }
    }

    pub fn slots(&self, policy: &rmaps::Policy) -> u32 {
        let host = &self.listed.host;
        let natural =
            || policy.default_slots(&self.topology).min(host.max_slots.unwrap_or(u32::MAX));
        host.slots.stated().unwrap_or_else(natural)
    }
}

/// Refuses a job that stated slots cannot hold, before any host is bothered.
pub(super) fn foresee(spec: &JobSpec, roster: &Roster, topology: &Arc<Topology>) -> Option<Cause> {
    // Only a plain count is sure to fail in the same way once aliases have been merged.
    let [Demand { ranks: Some(ranks), ranks_per_node: None, .. }] = spec.demands.apps[..] else {
        return None;
    };
    let slots =
        roster.hosts.iter().map(|it| it.host.slots.stated().map(u64::from)).sum::<Option<u64>>()?;
    if u64::from(ranks) <= slots || spec.reserved.is_some() {
        return None;
    }
    let node = |(daemon, listed)| Node::new(DaemonId(daemon), listed, topology.clone());
    let nodes: Vec<_> = (1..).zip(&roster.hosts).map(node).collect();
    place(spec, &nodes, &spec.demands)
        .err()
        .filter(|cause| matches!(cause, Cause::Placement(rmaps::Error::TooFewSlots { .. }, _)))
}

/// The distinct nodes, and which of them each listed host is.
pub(super) fn nodes(roster: &Roster) -> (Vec<Node>, Vec<usize>) {
    let (mut nodes, mut by_daemon, mut node_of_host) =
        (Vec::<Node>::new(), HashMap::new(), Vec::new());
    for (index, listed) in roster.hosts.iter().enumerate() {
        let (daemon, topology) = roster.node(index).expect("placement waits for every host");
        let node = *by_daemon.entry(daemon).or_insert(nodes.len());
        match nodes.get_mut(node) {
            Some(known) => known.listed.host.absorb(&listed.host),
            None => nodes.push(Node::new(daemon, listed, topology)),
        }
        node_of_host.push(node);
    }
    (nodes, node_of_host)
}

pub(super) fn plan(
    job: JobId,
    run: &str,
    spec: &JobSpec,
    origin: Option<pmix::Origin>,
    roster: &Roster,
    others: &BTreeMap<JobId, Job>,
) -> Result<Placed, Cause> {
    let (mut nodes, node_of_host) = nodes(roster);
    let by_daemon = HashMap::<_, usize>::from_iter(nodes.iter().map(|node| node.daemon).zip(0..));
    for (Job { plan, .. }, (&node, &ranks)) in
        others.values().flat_map(|job| job.living.iter().map(move |it| (job, it)))
    {
        let host: &mut Node = &mut nodes[by_daemon[&plan.daemons[node.index()]]];
        host.occupants += ranks;
        let (bindings, first) = (plan.bindings.on(node), plan.node_ranks.first(node));
        host.taken.extend(bindings.iter().flat_map(|binding| binding.cpus.ranges()));
        host.node_ranks.push(first as u32..(first + bindings.len()) as u32);
    }
    let (Placement { layout, bindings, hosts: used, lacking_cpus }, rooms) =
        place(spec, &nodes, &on_nodes(&spec.demands, &node_of_host))?;

    let mut node_ranks = NodeRanks::default();
    for (node, &host) in (0..).map(NodeId).zip(&used) {
        node_ranks.choose(node, bindings.on(node).len() as u32, &nodes[host].node_ranks);
    }

    // `localhost` would mislead the ranks on other nodes.
    let name = |&node: &usize| {
        if nodes[node].daemon == LOCAL { roster.name(LOCAL) } else { &nodes[node].listed.host.name }
    };
    let hosts = used.iter().map(name).map(str::to_owned).collect();
    let daemons: Arc<[_]> = used.iter().map(|&node| nodes[node].daemon).collect();
    let readers = match &spec.stdin {
        Readers::None => RangeSet::default(),
        Readers::Some(ranks) => ranks.clone(),
        Readers::All => (0..layout.size()).into(),
    };
    if let Some(beyond) = readers.ranges().find(|ranks| ranks.end > layout.size()) {
        let rank = Rank(beyond.start.max(layout.size()));
        return Err(Cause::NoSuchReader { rank, size: layout.size() });
    }
    let is_local = |rank| layout.seat(rank).is_some_and(|it| daemons[it.node.index()] == LOCAL);
    let stdin = match Vec::from_iter(readers.iter().take(2).map(Rank))[..] {
        [only] if is_local(only) => Stdin::Direct(only),
        _ => Stdin::Forwarded(readers),
    };
    // Ranks may connect to those of other jobs, so all of the run's nodes count.
    let interfaces = Vec::from_iter(nodes.iter().map(|node| roster.networks(node.daemon).0));
    let networks = pnet::Networks::survey(&interfaces, &spec.common.pnet);
    let namespace = format!("{run}@{job}");
    let slots = rooms.iter().fold(0, |sum: u32, room| sum.saturating_add(room.slots));
    let universe = spec.demands.universe.unwrap_or(slots.max(layout.size()));
    let plan = Plan {
        job,
        universe,
        networks,
        is_spawned: job != JobId::FIRST,
        in_dvm: false,
        origin,
        namespace,
        layout: layout.into(),
        bindings,
        node_ranks,
        daemons,
        hosts,
        apps: spec.apps.clone(),
        stdin,
        common: spec.common.clone(),
    };
    let lacking_cpus = lacking_cpus.iter().map(name).map(str::to_owned).collect();
    Ok(Placed { plan: plan.into(), rooms, room_of_node: used, lacking_cpus })
}

/// The same demands, once the names of one node have been merged.
fn on_nodes(demands: &Demands, node_of_host: &[usize]) -> Demands {
    let merge = |demand: &Demand| {
        let (mut hosts, mut places) = (Vec::<Claim>::new(), HashMap::new());
        for &Claim { host, slots } in &demand.hosts {
            let host = node_of_host[host];
            let place = *places.entry(host).or_insert(hosts.len());
            match hosts.get_mut(place) {
                Some(known) => {
                    known.slots = known.slots.zip(slots).map(|(a, b)| a.saturating_add(b))
                }
                None => hosts.push(Claim { host, slots }),
            }
        }
        Demand { hosts, ..*demand }
    };
    let list = demands.list.iter().map(|it| it.with_host(node_of_host[it.host])).collect();
    Demands { apps: demands.apps.iter().map(merge).collect(), list, ..*demands }
}

pub fn place(
    spec: &JobSpec,
    nodes: &[Node],
    demands: &Demands,
) -> Result<(Placement, Vec<Room>), Cause> {
    let describe = |node: &Node| {
        let Node { daemon, listed, topology, occupants, taken, .. } = node;
        let ListedHost { host, origin, is_elastic, pinning } = listed;
        let slots = node.slots(&spec.placement);
        let offer = Offer {
            topology: topology.clone(),
            slots,
            max_slots: host.max_slots,
            is_elastic: *is_elastic,
            is_launchers: *daemon == LOCAL,
            occupants: *occupants,
            taken: taken.iter().cloned().collect(),
            pinning: pinning.clone(),
        };
        (
            offer,
            Room {
                host: host.name.clone(),
                slots,
                origin: origin.clone(),
                topology: topology.clone(),
            },
        )
    };
    let (hosts, rooms): (Vec<_>, Vec<_>) = nodes.iter().map(describe).unzip();
    let request = Request {
        policy: &spec.placement,
        hosts: &hosts,
        apps: &demands.apps,
        list: &demands.list,
        list_wraps: demands.list_wraps,
    };
    match spec.reserved.clone().map_or_else(|| rmaps::place(&request), Ok) {
        Ok(placement) => Ok((placement, rooms)),
        Err(error) => {
            let rooms = error.hosts().iter().map(|&host| rooms[host].clone()).collect();
            Err(Cause::Placement(error, rooms))
        }
    }
}
