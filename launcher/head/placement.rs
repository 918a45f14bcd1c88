//! From a job's spec and the nodes that answered to its plan.

use std::collections::{HashMap, HashSet};

use daemon::plan::{Plan, Stdin};
use daemon::protocol::DaemonId;
use prm::Origin;
use prm::hosts::Slots;
use rmaps::{Demand, JobId, Offer, Placement, Request};

use super::roster::Roster;
use super::{Cause, LOCAL};
use crate::spec::{JobSpec, ListedHost, Readers};

/// The slots of one host, and who said so.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Room {
    pub host: String,
    pub slots: u32,
    pub origin: Origin,
}

/// Refuses a job that stated slots cannot hold, before any host is bothered.
pub(super) fn foresee(spec: &JobSpec, roster: &Roster) -> Option<Cause> {
    // Only a plain count is sure to fail in the same way once aliases have been merged.
    let is_plain = matches!(spec.demands[..], [Demand { ranks_per_node: None, .. }]);
    if !is_plain || roster.hosts.iter().any(|listed| listed.host.slots == Slots::PerCore) {
        return None;
    }
    let hosts: Vec<_> = roster.hosts.iter().map(|listed| (listed.clone(), 0)).collect();
    place(spec, &hosts, &spec.demands).err()
}

pub(super) fn plan(job: JobId, run: &str, spec: JobSpec, roster: &Roster) -> Result<Plan, Cause> {
    let (mut daemons, mut nodes) = (Vec::<DaemonId>::new(), Vec::<(ListedHost, u32)>::new());
    let mut by_daemon = HashMap::new();
    let mut node_of_host = Vec::new();
    for (index, listed) in roster.hosts.iter().enumerate() {
        let (daemon, topology) = roster.node(index).expect("placement waits for every host");
        let node = *by_daemon.entry(daemon).or_insert(nodes.len());
        match nodes.get_mut(node) {
            Some((known, _)) => known.host.absorb(&listed.host),
            None => {
                daemons.push(daemon);
                nodes.push((listed.clone(), topology.cores));
            }
        }
        node_of_host.push(node);
    }
    let on_nodes = |demand: &Demand| {
        let mut seen = HashSet::new();
        let hosts = demand
            .hosts
            .iter()
            .map(|&host| node_of_host[host])
            .filter(|&node| seen.insert(node))
            .collect();
        Demand { hosts, ..*demand }
    };
    let demands: Vec<_> = spec.demands.iter().map(on_nodes).collect();
    let Placement { layout, hosts: used } = place(&spec, &nodes, &demands)?;

    // `localhost` would mislead the ranks on other nodes.
    let name = |&node: &usize| {
        if daemons[node] == LOCAL { roster.name(LOCAL) } else { &nodes[node].0.host.name }
    };
    let hosts = used.iter().map(name).map(str::to_owned).collect();
    let daemons: Vec<_> = used.iter().map(|&node| daemons[node]).collect();
    let stdin = match spec.stdin {
        Readers::None => Stdin::Nobody,
        Readers::All if layout.size() > 1 => Stdin::Everybody,
        readers => {
            let rank = if let Readers::One(rank) = readers { rank } else { rmaps::Rank(0) };
            let seat =
                layout.seat(rank).ok_or(Cause::NoSuchReader { rank, size: layout.size() })?;
            if daemons[seat.node.index()] == LOCAL {
                Stdin::Direct(rank)
            } else {
                Stdin::Forwarded(rank)
            }
        }
    };
    let namespace = format!("{run}@{job}");
    Ok(Plan {
        job,
        namespace,
        layout: layout.into(),
        daemons,
        hosts,
        apps: spec.apps,
        stdin,
        common: spec.common,
    })
}

/// Each host comes with its number of cores.
fn place(
    spec: &JobSpec,
    hosts: &[(ListedHost, u32)],
    demands: &[Demand],
) -> Result<Placement, Cause> {
    let offer = |(listed, cores): &(ListedHost, u32)| Offer {
        slots: if let Slots::Stated(slots) = listed.host.slots { slots } else { *cores },
        max_slots: listed.host.max_slots,
    };
    let offers: Vec<_> = hosts.iter().map(offer).collect();
    (spec.mapper)(&Request { hosts: &offers, apps: demands, oversubscribe: spec.oversubscribe })
        .map_err(|error| {
            let room = |&index: &usize| {
                let ListedHost { host, origin } = hosts[index].0.clone();
                Room { host: host.name, slots: offers[index].slots, origin }
            };
            let rooms = match &error {
                rmaps::Error::TooFewSlots { hosts, .. } => hosts.iter().map(room).collect(),
                rmaps::Error::TooFewSlotsOnHost { host, .. } => vec![room(host)],
                _ => Vec::new(),
            };
            Cause::Placement(error, rooms)
        })
}
