//! The ledger of slots, cores, GPUs and memory: what each node has, and which job holds what.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use prm::hosts::{Host, Slots};

use protocol::{DaemonId, RunId};
use rmaps::{JobId, RangeSet};

use crate::request::ListedHost;

/// What one job holds on one node.
#[derive(Clone, Debug)]
pub struct Share {
    /// How many of its ranks have not ended.
    pub ranks: u32,
    /// The numbers of its slots. Only a DVM numbers them.
    pub slots: RangeSet,
    /// Positions in the node's topology: those of its slots, and those that ranks are bound to.
    pub cpus: RangeSet,
    /// Each GPU as the vendor's visibility variable names it.
    pub gpus: Vec<String>,
    pub memory: u64,
    pub node_ranks: Range<u32>,
}

/// What one job holds.
pub type Grant = Vec<(DaemonId, Share)>;

/// The part of a node that a farm has set aside for one run. The run's jobs get nothing else there.
#[derive(Debug)]
pub struct Allotment {
    pub daemon: DaemonId,
    pub host: Arc<str>,
    /// How many ranks it is meant for.
    pub ranks: u32,
    pub slots: Vec<u32>,
    /// The cores of its slots. There are none if its ranks are not to be bound.
    pub cpus: RangeSet,
    /// The node's GPUs that it does not have.
    pub other_gpus: Vec<String>,
}

impl Allotment {
    pub fn host(&self) -> Host {
        Host { slots: Slots::Stated(self.ranks), ..Host::named(self.host.to_string()) }
    }
}

/// A node as one run finds it.
#[derive(Debug, Default)]
pub struct Vacancy {
    pub is_lost: bool,
    /// All slots of the node, and the numbers of the free ones. Only a DVM numbers them.
    pub slots: u32,
    pub free_slots: Vec<u32>,
    pub free_memory: u64,
    pub busy_cpus: RangeSet,
    pub busy_gpus: Vec<String>,
    /// The slots, ranks and node ranks of the run's own jobs.
    pub own_slots: u32,
    pub own_ranks: u32,
    pub node_ranks: Vec<Range<u32>>,
    /// A job of another run is on the node.
    pub is_shared: bool,
    /// In a farm, the [`Allotment::cpus`] of the run.
    pub allotted_cpus: Option<RangeSet>,
}

#[derive(Debug)]
struct NodeEntry {
    /// `None` once the node is lost.
    slots: Option<u32>,
    memory: u64,
    shares: Vec<(RunId, JobId, Share)>,
}

#[derive(Debug)]
pub struct Pool {
    /// Several runs share the slots, as in a DVM.
    pub is_shared: bool,
    nodes: BTreeMap<DaemonId, NodeEntry>,
    /// The nodes on which each job has a share.
    grants: BTreeMap<(RunId, JobId), Vec<DaemonId>>,
    /// For the runs inside a farm. The farm sees to it that they do not overlap.
    pub allotments: BTreeMap<RunId, BTreeMap<DaemonId, Allotment>>,
}

impl Pool {
    pub fn new(is_shared: bool) -> Self {
        Self {
            is_shared,
            nodes: BTreeMap::new(),
            grants: BTreeMap::new(),
            allotments: BTreeMap::new(),
        }
    }

    pub fn add_node(&mut self, daemon: DaemonId, slots: u32, memory: u64) {
        self.nodes.insert(daemon, NodeEntry { slots: Some(slots), memory, shares: Vec::new() });
    }

    /// No later job gets slots there. The jobs that are there keep their shares.
    pub fn remove_node(&mut self, daemon: DaemonId) {
        self.nodes.entry(daemon).and_modify(|node| node.slots = None);
    }

    pub fn slots(&self, daemon: DaemonId) -> u32 {
        self.nodes[&daemon].slots.unwrap_or(0)
    }

    pub fn is_idle(&self, daemon: DaemonId) -> bool {
        self.nodes.get(&daemon).is_none_or(|node| node.shares.is_empty())
    }

    pub fn is_used_by_others(&self, daemon: DaemonId, run: RunId) -> bool {
        !self.allotments.contains_key(&run)
            && self.nodes[&daemon].shares.iter().any(|&(holder, ..)| holder != run)
    }

    /// The daemons of these hosts. `None` if one is not among the run's allotments.
    pub fn allotted_daemons(&self, run: RunId, hosts: &[ListedHost]) -> Option<Vec<DaemonId>> {
        let allotments = self.allotments.get(&run)?.values();
        let daemons = BTreeMap::from_iter(allotments.map(|it| (&*it.host, it.daemon)));
        hosts.iter().map(|listed| daemons.get(listed.host.name.as_str()).copied()).collect()
    }

    /// How many runs hold a grant.
    pub fn count_runs(&self) -> usize {
        BTreeSet::from_iter(self.grants.keys().map(|&(run, _)| run)).len()
    }

    /// The node as a run would find it with no job on it.
    pub fn when_idle(&self, daemon: DaemonId, asker: RunId) -> Vacancy {
        let &NodeEntry { slots, memory, .. } = &self.nodes[&daemon];
        let (is_lost, slots) = (slots.is_none(), slots.unwrap_or(0));
        let free_slots = if self.is_shared { Vec::from_iter(0..slots) } else { Vec::new() };
        let whole =
            Vacancy { is_lost, slots, free_slots, free_memory: memory, ..Vacancy::default() };
        match self.allotments.get(&asker).and_then(|allotments| allotments.get(&daemon)) {
            Some(Allotment { slots, cpus, other_gpus, .. }) if !is_lost => Vacancy {
                free_slots: slots.clone(),
                busy_gpus: other_gpus.clone(),
                allotted_cpus: Some(cpus.clone()),
                ..whole
            },
            _ => whole,
        }
    }

    pub fn vacancy(&self, daemon: DaemonId, asker: RunId) -> Vacancy {
        let mut vacancy = self.when_idle(daemon, asker);
        // A DVM frees a share only once its processes are gone. In a plain launch, a job that
        // is about to be spawned does not wait for that.
        let sees_others = vacancy.allotted_cpus.is_none();
        let shares =
            self.nodes[&daemon].shares.iter().filter(|(run, ..)| sees_others || *run == asker);
        let held = shares.filter(|(.., share)| self.is_shared || share.ranks > 0);
        vacancy.busy_cpus = held.clone().flat_map(|(.., share)| share.cpus.ranges()).collect();
        for (run, _, share) in held {
            vacancy.free_slots.retain(|&slot| !share.slots.contains(slot));
            vacancy.free_memory = vacancy.free_memory.saturating_sub(share.memory);
            vacancy.busy_gpus.extend(share.gpus.iter().cloned());
            if *run == asker {
                vacancy.own_slots += share.slots.iter().count() as u32;
                vacancy.own_ranks += share.ranks;
                vacancy.node_ranks.push(share.node_ranks.clone());
            } else {
                vacancy.is_shared = true;
            }
        }
        vacancy
    }

    pub fn grant(&mut self, run: RunId, job: JobId, grant: Grant) {
        self.grants.insert((run, job), grant.iter().map(|&(daemon, _)| daemon).collect());
        for (daemon, share) in grant {
            let shares = &mut self.nodes.get_mut(&daemon).expect("the node is in the pool").shares;
            // Most nodes never have a second share, and a cluster can have many nodes.
            shares.reserve_exact(1);
            shares.push((run, job, share));
        }
    }

    pub fn rank_ended(&mut self, run: RunId, job: JobId, daemon: DaemonId) {
        let mut shares = self.nodes.get_mut(&daemon).into_iter().flat_map(|it| &mut it.shares);
        if let Some((.., share)) = shares.find(|it| (it.0, it.1) == (run, job)) {
            share.ranks = share.ranks.saturating_sub(1);
        }
    }

    pub fn release(&mut self, run: RunId, job: JobId) {
        for daemon in self.grants.remove(&(run, job)).unwrap_or_default() {
            let node = self.nodes.entry(daemon);
            node.and_modify(|node| node.shares.retain(|it| (it.0, it.1) != (run, job)));
        }
    }
}
