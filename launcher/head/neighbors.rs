//! Placing a job beside the user's other launches, its neighbors.
//!
//! The job is first placed as if it were alone. That settles its size, and whether it is refused.
//! It then moves to hosts with free slots, or else to the least loaded hosts. A default binding moves
//! to free cores, or else is dropped. A binding that the user asked for is not changed.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use protocol::CheckIn;
use rmaps::{
    Binding, Bindings, Mapping, NodeId, Object, Offer, Placement, RangeSet, Request, Topology,
};
use serde::{Deserialize, Serialize};

use crate::request::Sharing;

/// The same for a node in all launches, by whatever name they reach it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NodeKey(pub u64);

impl NodeKey {
    /// `launcher` is the host name of the launcher's machine.
    pub fn of(node: &CheckIn, launcher: &str) -> Self {
        let (system, mut addresses) = node.identity();
        // A launch that stays on its own machine does not list that machine's addresses.
        if system.hostname == launcher {
            addresses.clear();
        }
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one((system, addresses)))
    }
}

/// What one launch holds on one node. CPUs have the kernel's numbers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    pub node: NodeKey,
    pub slots: u32,
    pub bound_cpus: RangeSet,
    /// The CPUs that `taskset` or the scheduler lets the launch use.
    pub allowed_cpus: RangeSet,
}

#[derive(Debug)]
pub struct SharedPlacement {
    pub placement: Placement,
    /// What this launch now holds.
    pub holdings: Vec<Holding>,
    /// The offers to warn about, because the job uses slots there that another launch holds.
    pub overbooked: Vec<usize>,
}

/// `nodes` has the key and the listed name of each of the request's offers.
pub fn place(
    request: &Request<'_>,
    nodes: &[(NodeKey, &str)],
    held: &[Holding],
    sharing: &Sharing,
) -> Result<SharedPlacement, rmaps::Error> {
    let mut placement = rmaps::place(request)?;
    let hosts = Host::all(request, nodes, held, sharing);
    if hosts.iter().any(Host::has_neighbors) {
        placement = place_beside_neighbors(request, &hosts, &placement).unwrap_or(placement);
        unbind_from_held_cores(request, &hosts, &mut placement);
    }
    let is_overbooked = |&(host, ranks): &(usize, &[Binding])| {
        sharing.warns && hosts[host].has_neighbors() && ranks.len() as u32 > hosts[host].room(1)
    };
    let overbooked = ranks_by_host(&placement).filter(is_overbooked).map(|it| it.0).collect();
    Ok(SharedPlacement { holdings: holdings(&placement, &hosts), placement, overbooked })
}

/// An offer, with what the neighbors hold of it.
struct Host<'a> {
    offer: &'a Offer,
    key: NodeKey,
    /// The slots that all launches share.
    slots: u32,
    /// A rank with several threads or CPUs may count as several slots.
    slots_per_rank: u32,
    held_slots: u32,
    /// Positions in the offer's topology.
    held_cpus: RangeSet,
}

impl<'a> Host<'a> {
    fn all(
        request: &Request<'a>,
        nodes: &[(NodeKey, &str)],
        held: &[Holding],
        sharing: &Sharing,
    ) -> Vec<Self> {
        let mut by_node = HashMap::<_, Vec<_>>::new();
        held.iter().for_each(|holding| by_node.entry(holding.node).or_default().push(holding));
        let threads = request.apps.iter().map(|app| app.threads).max();
        let cpus_per_rank = threads.max(request.policy.cpus_per_rank()).unwrap_or(1).max(1);
        let host = |(offer, &(key, name)): (&'a Offer, &(NodeKey, &str))| {
            let slots = offer.slots.max(sharing.granted_slots.get(name).copied().unwrap_or(0));
            let cores_per_slot = offer.topology.count(Object::Core) / slots.max(1);
            let cpus_per_slot = cores_per_slot.max(sharing.cpus_per_slot.unwrap_or(1)).max(1);
            let mut neighbors = by_node.get(&key).cloned().unwrap_or_default();
            if !neighbors.is_empty() {
                // Launches that are confined to different CPUs are not in each other's way.
                let allowed = allowed_cpus(&offer.topology);
                neighbors.retain(|it| overlap(&it.allowed_cpus, &allowed));
            }
            let bound = RangeSet::from_iter(neighbors.iter().flat_map(|it| it.bound_cpus.ranges()));
            Self {
                offer,
                key,
                slots,
                slots_per_rank: cpus_per_rank.div_ceil(cpus_per_slot),
                held_slots: neighbors.iter().fold(0, |sum, it| it.slots.saturating_add(sum)),
                held_cpus: offer.topology.positions(&bound).unwrap_or_default(),
            }
        };
        request.hosts.iter().zip(nodes).map(host).collect()
    }

    fn has_neighbors(&self) -> bool {
        self.held_slots > 0
    }

    /// How many ranks fit, if each slot may be used `load` times.
    fn room(&self, load: u32) -> u32 {
        let free = self.slots.saturating_mul(load).saturating_sub(self.held_slots);
        let ranks = if free >= self.slots { free } else { free / self.slots_per_rank };
        ranks.min(self.offer.slots)
    }
}

/// The placement with the lowest load, if there is a better one than `alone`.
fn place_beside_neighbors(
    request: &Request<'_>,
    hosts: &[Host<'_>],
    alone: &Placement,
) -> Option<Placement> {
    // The job on these offers. A default binding gets free cores if there are enough.
    let attempt = |offers: Vec<Offer>, is_acceptable: &dyn Fn(&Placement) -> bool| {
        let on = |hosts: &[Offer]| {
            rmaps::place(&Request { hosts, ..*request }).ok().filter(is_acceptable)
        };
        let avoiding = |(offer, host): (&Offer, &Host<'_>)| match binds_by_default(request, host) {
            true => Offer { taken: host.held_cpus.clone(), ..offer.clone() },
            false => offer.clone(),
        };
        on(&Vec::from_iter(offers.iter().zip(hosts).map(avoiding))).or_else(|| on(&offers))
    };
    let fits = |placement: &Placement, room: &dyn Fn(&Host<'_>) -> u32| {
        ranks_by_host(placement).all(|(host, ranks)| ranks.len() as u32 <= room(&hosts[host]))
    };
    let has_fixed_hosts = !request.list.is_empty()
        || request.apps.iter().any(|app| app.ranks.is_none() || app.uses_all_hosts)
        || !fits(alone, &|host| host.offer.slots);
    if has_fixed_hosts || fits(alone, &|host| host.room(1)) {
        let is_same = |it: &Placement| it.layout == alone.layout && it.hosts == alone.hosts;
        return attempt(request.hosts.to_vec(), &is_same);
    }

    // With a count per node or per object, a host takes its whole count or nothing.
    let has_count = request.apps.iter().any(|app| app.ranks_per_node.is_some())
        || matches!(request.policy.mapping, Some(Mapping::Pattern(..)));
    let count = ranks_by_host(alone).map(|(_, ranks)| ranks.len() as u32).max()?;
    let highest_load = hosts.iter().map(|it| it.held_slots.div_ceil(it.slots.max(1))).max()?;
    (1..=highest_load).find_map(|load| {
        let room = |host: &Host<'_>| match host.room(load) {
            room if has_count && room < count.min(host.offer.slots) => 0,
            room => room,
        };
        if hosts.iter().map(|it| u64::from(room(it))).sum::<u64>() < alone.layout.size().into() {
            return None;
        }
        let offer = |host| {
            let slots = room(host);
            Offer { slots, max_slots: Some(slots), ..host.offer.clone() }
        };
        attempt(hosts.iter().map(offer).collect(), &|placement| fits(placement, &room))
    })
}

fn binds_by_default(request: &Request<'_>, host: &Host<'_>) -> bool {
    !request.policy.asks_for_binding() && host.offer.pinning.is_none()
}

/// Drops a host's default binding if it takes cores that a neighbor needs. A neighbor whose ranks are
/// not bound needs cores too.
fn unbind_from_held_cores(request: &Request<'_>, hosts: &[Host<'_>], placement: &mut Placement) {
    let node = |(host, bindings): (usize, &[Binding])| {
        let (host, mut bindings) = (&hosts[host], bindings.to_vec());
        if host.has_neighbors() && binds_by_default(request, host) {
            let (topology, cpus) = (&host.offer.topology, bound_positions(&bindings));
            let takes_all = cpus.iter().count() as u32 == topology.count(Object::Thread);
            let is_short = bindings.len() as u32 > host.room(1);
            if takes_all || is_short || overlap(&cpus, &host.held_cpus) {
                bindings.iter_mut().for_each(|binding| binding.cpus = RangeSet::default());
            }
        }
        bindings
    };
    placement.bindings = Bindings::new(ranks_by_host(placement).map(node));
}

fn holdings(placement: &Placement, hosts: &[Host<'_>]) -> Vec<Holding> {
    // Equal nodes share one topology and one list of bindings, so their CPUs are worked out once.
    let mut known = HashMap::new();
    let holding = |(host, bindings): (usize, &[Binding])| {
        let Host { offer: Offer { topology, .. }, key, slots, slots_per_rank, .. } = hosts[host];
        let (bound_cpus, allowed_cpus) = known
            .entry((Arc::as_ptr(topology), bindings.as_ptr()))
            .or_insert_with(|| {
                (topology.os_numbers(&bound_positions(bindings)), allowed_cpus(topology))
            })
            .clone();
        let ranks = bindings.len() as u32;
        let slots = ranks.saturating_mul(slots_per_rank).min(slots).max(ranks);
        Holding { node: key, slots, bound_cpus, allowed_cpus }
    };
    ranks_by_host(placement).map(holding).collect()
}

/// The index of each offer that has ranks, with the bindings of those ranks.
fn ranks_by_host(placement: &Placement) -> impl Iterator<Item = (usize, &[Binding])> {
    let nodes = (0..).map(NodeId).zip(&placement.hosts);
    nodes.map(|(node, &host)| (host, placement.bindings.on(node)))
}

fn bound_positions(bindings: &[Binding]) -> RangeSet {
    bindings.iter().flat_map(|binding| binding.cpus.ranges()).collect()
}

fn allowed_cpus(topology: &Topology) -> RangeSet {
    topology.os_numbers(&(0..topology.count(Object::Thread)).into())
}

fn overlap(a: &RangeSet, b: &RangeSet) -> bool {
    a.ranges().any(|range| b.overlaps(&range))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::setup::Launch;

    /// Starts the launches in turn, on hosts `a` to `c` with four slots and four cores each. Gives
    /// each rank's host and CPUs for the last one, and `!` if it is warned.
    fn last_of(launches: &[&str]) -> String {
        let (mut held, mut shown) = (Vec::new(), String::new());
        for options in launches {
            let line = format!("--dry-run --topology pu:4 -H a:4,b:4,c:4 {options} true");
            let words = line.split_whitespace().map(Into::into).collect();
            let run = Launch::new("prun".as_ref(), words, Default::default()).unwrap();
            let offer = Offer {
                topology: run.cluster.assumed.unwrap(),
                slots: 4,
                max_slots: None,
                is_elastic: false,
                is_launchers: false,
                occupants: 0,
                taken: RangeSet::default(),
                pinning: None,
            };
            let request = Request {
                policy: &run.request.job.placement,
                hosts: &vec![offer; 3],
                apps: &run.request.job.demands.apps,
                list: &[],
                list_wraps: false,
            };
            let nodes = [(NodeKey(0), "a"), (NodeKey(1), "b"), (NodeKey(2), "c")];
            let sharing = Sharing { warns: true, ..Sharing::default() };
            let SharedPlacement { placement, holdings, overbooked } =
                place(&request, &nodes, &held, &sharing).unwrap();
            held.extend(holdings);
            let ranks = ranks_by_host(&placement).flat_map(|(host, bindings)| {
                bindings.iter().map(move |it| format!("{}{}", nodes[host].1, it.cpus))
            });
            shown = Vec::from_iter(ranks).join(" ") + if overbooked.is_empty() { "" } else { "!" };
        }
        shown
    }

    #[test]
    fn a_job_takes_free_slots_and_keeps_its_size_and_shape() {
        assert_eq!(last_of(&["-n 4", "-n 4"]), "b0 b1 b2 b3");
        assert_eq!(last_of(&["-n 3", "-n 2"]), "a b");
        assert_eq!(last_of(&["-n 3", "-n 2 --oversubscribe"]), "a b");
        assert_eq!(last_of(&["-n 4", "-n 3 --map-by node"]), "b b c");
        assert_eq!(last_of(&["-n 3", "-n 4 -N 2"]), "b b c c");
        assert_eq!(last_of(&["-n 3", "-n 4 --map-by ppr:2:node"]), "b b c c");
        assert_eq!(last_of(&["-n 4", "-N 1"]), "a b c!");
        assert_eq!(last_of(&["-n 4", "-n 2 --nnodes 2"]), "a b!");
        assert_eq!(last_of(&["-n 1", ""]), "a a a a b0 b1 b2 b3 c0 c1 c2 c3!");
    }

    #[test]
    fn a_rank_with_threads_holds_a_slot_for_each() {
        assert_eq!(last_of(&["-n 2 -x OMP_NUM_THREADS=2"; 2]), "b0-1 b2-3");
        assert_eq!(last_of(&["-n 2 --cpus-per-rank 2"; 2]), "b0-1 b2-3");
    }

    #[test]
    fn jobs_that_find_no_free_slots_spread_out_unbound() {
        assert_eq!(last_of(&["-n 4"; 4]), "a a a a!");
        assert_eq!(last_of(&["-n 4"; 5]), "b b b b!");
        assert_eq!(last_of(&["-n 4"; 9]), "c c c c!");
    }

    #[test]
    fn only_a_default_binding_moves() {
        assert_eq!(last_of(&["-n 2"; 2]), "a a");
        assert_eq!(last_of(&["-n 2 --mca rmaps_base_defaults ompi5"; 2]), "a2 a3");
        assert_eq!(last_of(&["-n 2 --mca rmaps_base_defaults ompi5"; 7]), "a a!");
        assert_eq!(last_of(&["-n 2 --map-by core"; 2]), "a2 a3");
        assert_eq!(last_of(&["-n 2 --bind-to core"; 2]), "a0 a1");
        assert_eq!(last_of(&["-n 12", "-n 2 --bind-to core"]), "a0 a1!");
    }
}
