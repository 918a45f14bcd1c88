//! Finding a place for a request among what the pool has free.
//!
//! `rmaps` decides where the ranks go. This file tells it what is free, and works out which slots,
//! cores, GPUs and memory the result takes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use protocol::DaemonId;
use rmaps::pgpu::Gpu;
use rmaps::{
    Binding, Bindings, Claim, Demand, NodeId, NodeRanks, Object, Offer, Placement, RangeSet,
    Topology,
};

use super::cluster::{Node, Nodes};
use super::failure::{Cause, NodeSlots};
use super::neighbors::{self, Holding, NodeKey, SharedPlacement};
use super::pool::{Grant, Pool, Share, Vacancy};
use super::queue::Entry;
use crate::request::{Demands, JobRequest, ListedHost, Sharing};

/// A place for a job.
#[derive(Debug)]
pub struct Fit {
    pub placement: Placement,
    /// The slots of every node that the job could use.
    pub slots: Vec<NodeSlots>,
    pub node_ranks: NodeRanks,
    pub grant: Grant,
    /// The grant as the user's other launches must see it.
    pub holdings: Vec<Holding>,
    /// The nodes on which the job uses slots that another launch holds.
    pub overbooked: Vec<usize>,
}

/// What the user's other launches hold, and how this launch shares with them.
pub type Neighbors<'a> = (&'a [Holding], &'a Sharing);

#[derive(Debug)]
pub enum Refusal {
    /// The job would not fit even if no other job ran.
    Never(Cause),
    /// It may fit once other jobs have ended.
    NotNow(Cause),
}

/// Refuses a job that the stated slots cannot hold, before any host is contacted.
pub fn check_stated_slots(
    request: &JobRequest,
    hosts: &[ListedHost],
    topology: &Arc<Topology>,
) -> Result<(), Cause> {
    // Only a plain count is sure to fail in the same way once aliases have been merged.
    let [Demand { ranks: Some(ranks), ranks_per_node: None, .. }] = request.demands.apps[..] else {
        return Ok(());
    };
    let slots: Option<u64> = hosts.iter().map(|it| it.host.slots.stated().map(u64::from)).sum();
    if slots.is_none_or(|slots| u64::from(ranks) <= slots) {
        return Ok(());
    }
    let node = |(id, listed): (u32, &ListedHost)| Node {
        daemon: DaemonId(id),
        key: NodeKey::default(),
        is_launchers: false,
        listed: listed.clone(),
        topology: topology.clone(),
    };
    let nodes =
        Nodes { all: (1..).zip(hosts).map(node).collect(), of_host: (0..hosts.len()).collect() };
    let unlimited = |_| Vacancy { free_memory: u64::MAX, ..Vacancy::default() };
    match Attempt::new(request, &nodes, false, unlimited).place() {
        Err(cause @ Cause::Placement(rmaps::Error::TooFewSlots { .. }, _)) => Err(cause),
        _ => Ok(()),
    }
}

/// Where the job would go if no other job ran.
pub fn fit_alone(
    Entry { run, request, .. }: &Entry,
    nodes: &Nodes,
    pool: &Pool,
) -> Result<Fit, Cause> {
    let attempt =
        Attempt::new(request, nodes, pool.is_shared, |daemon| pool.when_idle(daemon, *run));
    Ok(attempt.take(attempt.place()?))
}

/// Where the job can go now.
pub fn fit(
    entry @ Entry { run, request, .. }: &Entry,
    nodes: &Nodes,
    pool: &Pool,
    neighbors: Option<Neighbors<'_>>,
) -> Result<Fit, Refusal> {
    let vacancy = |daemon| pool.vacancy(daemon, *run);
    let attempt = Attempt { neighbors, ..Attempt::new(request, nodes, pool.is_shared, vacancy) };
    if !pool.is_shared {
        return Ok(attempt.take(attempt.place().map_err(Refusal::NotNow)?));
    }
    // A job with no stated size must not shrink to the slots that happen to be free.
    let size = fit_alone(entry, nodes, pool).map_err(Refusal::Never)?.placement.layout.size();
    let found = attempt.place().map_err(Refusal::NotNow)?;
    match found.placement.layout.size() == size && attempt.leaves_others_alone(&found.placement) {
        true => Ok(attempt.take(found)),
        false => Err(Refusal::NotNow(Cause::BadSpawn("other jobs hold the DVM's slots".into()))),
    }
}

/// One request against one state of the pool.
struct Attempt<'a> {
    request: &'a JobRequest,
    nodes: &'a Nodes,
    is_dvm: bool,
    neighbors: Option<Neighbors<'a>>,
    /// In the order of the nodes.
    vacancies: Vec<Vacancy>,
    offers: Vec<Offer>,
}

impl<'a> Attempt<'a> {
    fn new(
        request: &'a JobRequest,
        nodes: &'a Nodes,
        is_dvm: bool,
        vacancy: impl Fn(DaemonId) -> Vacancy,
    ) -> Self {
        let vacancies = Vec::from_iter(nodes.all.iter().map(|node| vacancy(node.daemon)));
        let offer = |(node, vacancy): (&Node, &Vacancy)| {
            let (listed, slots) = (&node.listed, node.slots(&request.placement));
            let usable = vacancy.free_slots.len() as u32 + vacancy.own_slots;
            let is_busy = |gpu: &Gpu| vacancy.busy_gpus.iter().any(|it| it == gpu.name());
            Offer {
                topology: match vacancy.busy_gpus.is_empty() {
                    true => node.topology.clone(),
                    false => node.topology.without_gpus(is_busy).into(),
                },
                slots: if is_dvm || vacancy.is_lost { slots.min(usable) } else { slots },
                max_slots: if vacancy.is_lost { Some(0) } else { listed.host.max_slots },
                is_elastic: listed.is_elastic,
                is_launchers: node.is_launchers,
                occupants: vacancy.own_ranks.max(vacancy.own_slots),
                taken: match &vacancy.allotted_cpus {
                    Some(own) if !own.is_empty() => {
                        let others = (0..node.topology.count(Object::Thread))
                            .filter(|&cpu| !own.contains(cpu));
                        others.map(|cpu| cpu..cpu + 1).chain(vacancy.busy_cpus.ranges()).collect()
                    }
                    _ => vacancy.busy_cpus.clone(),
                },
                pinning: listed.pinning.clone(),
            }
        };
        let offers = nodes.all.iter().zip(&vacancies).map(offer).collect();
        Self { request, nodes, is_dvm, neighbors: None, vacancies, offers }
    }

    /// Memory limits the ranks of a node only if the job does not fit otherwise.
    fn place(&self) -> Result<SharedPlacement, Cause> {
        let found = self.place_on(&self.offers).map_err(|error| {
            let slots = error.hosts().iter().map(|&node| self.slots_of(node)).collect();
            Cause::Placement(error, slots)
        })?;
        let Some(each) = self.request.demands.memory_per_rank else { return Ok(found) };
        let room =
            |node: usize| (self.vacancies[node].free_memory / each).min(u32::MAX.into()) as u32;
        let fits = |found: &SharedPlacement| {
            used_nodes(&found.placement).all(|(node, bindings)| bindings.len() as u32 <= room(node))
        };
        if fits(&found) {
            return Ok(found);
        }
        let limited = |(node, offer): (usize, &Offer)| {
            let most = room(node).saturating_add(offer.occupants);
            let max_slots = Some(offer.max_slots.map_or(most, |it| it.min(most)));
            Offer { slots: offer.slots.min(most), max_slots, ..offer.clone() }
        };
        let offers = Vec::from_iter(self.offers.iter().enumerate().map(limited));
        self.place_on(&offers).ok().filter(fits).ok_or_else(|| Cause::TooLittleMemory {
            ranks: found.placement.layout.size(),
            each,
            room: (0..offers.len()).map(|node| u64::from(room(node))).sum(),
        })
    }

    fn place_on(&self, offers: &[Offer]) -> Result<SharedPlacement, rmaps::Error> {
        let mut demands = merge_aliases(&self.request.demands, &self.nodes.of_host);
        if self.is_dvm {
            for claim in demands.apps.iter_mut().flat_map(|app| &mut app.hosts) {
                claim.slots = claim.slots.map(|slots| slots.min(offers[claim.host].slots));
            }
        }
        let request = rmaps::Request {
            policy: &self.request.placement,
            hosts: offers,
            apps: &demands.apps,
            list: &demands.list,
            list_wraps: demands.list_wraps,
        };
        let Some((held, sharing)) = self.neighbors else {
            let placement = rmaps::place(&request)?;
            return Ok(SharedPlacement { placement, holdings: Vec::new(), overbooked: Vec::new() });
        };
        let keys = self.nodes.all.iter().map(|node| (node.key, node.listed.host.name.as_str()));
        neighbors::place(&request, &Vec::from_iter(keys), held, sharing)
    }

    fn slots_of(&self, node: usize) -> NodeSlots {
        let (listed, offer) = (&self.nodes.all[node].listed, &self.offers[node]);
        NodeSlots {
            host: listed.host.name.clone(),
            slots: offer.slots,
            origin: listed.origin.clone(),
            topology: offer.topology.clone(),
        }
    }

    /// In a DVM, a run may oversubscribe only nodes that it has to itself. Its ranks are never bound
    /// to the cores of another job.
    fn leaves_others_alone(&self, placement: &Placement) -> bool {
        used_nodes(placement).all(|(node, bindings)| {
            let Vacancy { slots, free_slots, busy_cpus, is_shared, .. } = &self.vacancies[node];
            let mut cpus = bindings.iter().flat_map(|binding| binding.cpus.ranges());
            let overlaps = !self.request.placement.binding_is_unspecified()
                && cpus.any(|cpus| busy_cpus.overlaps(&cpus));
            *slots > 0 && !overlaps && (bindings.len() <= free_slots.len() || !is_shared)
        })
    }

    /// Works out what the placement takes from each node.
    fn take(
        &self,
        SharedPlacement { mut placement, holdings, overbooked }: SharedPlacement,
    ) -> Fit {
        let mut slots = Vec::from_iter((0..self.offers.len()).map(|node| self.slots_of(node)));
        let (mut grant, mut node_ranks) = (Grant::new(), NodeRanks::default());
        let mut rebound = Vec::new();
        for (id, (node, bindings)) in (0..).map(NodeId).zip(used_nodes(&placement)) {
            let (vacancy, ranks) = (&self.vacancies[node], bindings.len() as u32);
            let (numbers, bindings) = if self.is_dvm {
                rebound.push(bindings.to_vec());
                let numbers = self.choose_slots(node, &mut rebound[id.index()]);
                slots[node].slots = numbers.len() as u32;
                (numbers, &rebound[id.index()][..])
            } else {
                (Vec::new(), bindings)
            };
            node_ranks.choose(id, ranks, &vacancy.node_ranks);
            let first = node_ranks.first(id) as u32;
            let topology = &self.nodes.all[node].topology;
            let of_slots = numbers.iter().map(|&slot| topology.share(slot, vacancy.slots));
            let gpus = bindings.iter().flat_map(|it| &it.gpu).flat_map(|it| it.name().split(','));
            let memory = self.request.demands.memory_per_rank.unwrap_or(0);
            let share = Share {
                ranks,
                slots: numbers.iter().copied().collect(),
                cpus: bindings.iter().flat_map(|it| it.cpus.ranges()).chain(of_slots).collect(),
                gpus: gpus.map(str::to_owned).collect(),
                memory: memory * u64::from(ranks),
                node_ranks: first..first + ranks,
            };
            grant.push((self.nodes.all[node].daemon, share));
        }
        if self.is_dvm {
            placement.bindings = Bindings::new(rebound.into_iter());
        }
        Fit { placement, slots, node_ranks, grant, holdings, overbooked }
    }

    /// Chooses the job's slots on a node of a DVM. Each slot has an equal part of the node's cores.
    /// Unless the job asked for a binding, each rank is bound to the cores of its slot.
    fn choose_slots(&self, node: usize, bindings: &mut [Binding]) -> Vec<u32> {
        let (topology, vacancy) = (&self.nodes.all[node].topology, &self.vacancies[node]);
        let cores_of = |slot: &u32| topology.share(*slot, vacancy.slots);
        let mut slots = vacancy.free_slots.clone();
        if let Some(allotted) = &vacancy.allotted_cpus {
            let each = (slots.len() / self.offers[node].slots.max(1) as usize).max(1);
            slots.truncate(bindings.len() * each);
            let of_ranks = slots.chunks(each).map(|own| own.iter().map(cores_of).collect());
            self.bind_within(allotted, of_ranks.collect(), bindings);
        } else if self.request.placement.binding_is_unspecified() {
            slots.truncate(bindings.len());
            let threads = self.request.demands.apps.iter().map(|app| app.threads as usize).max();
            let can_bind = slots.len() == bindings.len() && threads <= Some(cores_of(&0).len());
            for (index, binding) in bindings.iter_mut().enumerate() {
                binding.cpus = if can_bind { cores_of(&slots[index]) } else { 0..0 }.into();
            }
        } else {
            let is_bound_to =
                |slot: &u32| bindings.iter().any(|it| it.cpus.overlaps(&cores_of(slot)));
            slots.sort_by_key(|slot| !is_bound_to(slot));
            // With more slots than cores, several slots have the same core. The job needs only one of them.
            let cores =
                HashSet::<_>::from_iter(slots.iter().filter(|it| is_bound_to(it)).map(cores_of));
            slots.truncate(bindings.len().max(cores.len()));
        }
        slots
    }

    /// Keeps the ranks of a run in a farm on its `allotted` CPUs. A binding that the job asked for
    /// holds if it stays on those. Otherwise each rank gets the cores of its own slots, `of_ranks`.
    fn bind_within(&self, allotted: &RangeSet, of_ranks: Vec<RangeSet>, bindings: &mut [Binding]) {
        let policy = &self.request.placement;
        let is_within =
            |it: &Binding| !it.cpus.is_empty() && it.cpus.iter().all(|cpu| allotted.contains(cpu));
        if !policy.binding_is_unspecified() && bindings.iter().all(is_within) {
            return;
        }
        let threads = self.request.demands.apps.iter().map(|app| app.threads as usize).max();
        let shares_cpus = allotted.is_empty()
            || policy.forbids_binding()
            || of_ranks.len() < bindings.len()
            || threads > Some(of_ranks[0].iter().count());
        for (index, binding) in bindings.iter_mut().enumerate() {
            binding.cpus = if shares_cpus { allotted } else { &of_ranks[index] }.clone();
        }
    }
}

/// The position of each node that has ranks, with their bindings.
fn used_nodes(placement: &Placement) -> impl Iterator<Item = (usize, &[Binding])> {
    (0..).map(NodeId).zip(&placement.hosts).map(|(id, &node)| (node, placement.bindings.on(id)))
}

/// The same demands, about nodes in place of host names.
fn merge_aliases(demands: &Demands, node_of_host: &[usize]) -> Demands {
    let merge = |demand: &Demand| {
        let (mut claims, mut positions) = (Vec::<Claim>::new(), HashMap::new());
        for &Claim { host, slots } in &demand.hosts {
            let host = node_of_host[host];
            let position = *positions.entry(host).or_insert(claims.len());
            match claims.get_mut(position) {
                Some(known) => {
                    known.slots = known.slots.zip(slots).map(|(a, b)| a.saturating_add(b))
                }
                None => claims.push(Claim { host, slots }),
            }
        }
        Demand { hosts: claims, ..*demand }
    };
    let list = demands.list.iter().map(|it| it.with_host(node_of_host[it.host])).collect();
    Demands { apps: demands.apps.iter().map(merge).collect(), list, ..*demands }
}
