//! The hosts that one run may use, and what the run has learnt about them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use pnet::Inventory;
use prm::hosts::{Host, Slots};
use protocol::{DaemonId, Plan, RunDown};
use rmaps::pgpu::{Gpu, Search};
use rmaps::{Claim, NodeId, Topology};

use super::outbox::Outbox;
use crate::head::cluster::{Cluster, Nodes};
use crate::request::{JobRequest, ListedHost, RunRequest};

#[derive(Debug)]
pub struct Hosts {
    pub listed: Arc<[ListedHost]>,
    /// The cluster's id for each listed host.
    ids: Vec<DaemonId>,
    /// The positions of the spares that have not been used yet.
    spares: BTreeSet<usize>,
    /// Those, and the positions of the hosts that the job has left. No rank is placed on any of them.
    unused: BTreeSet<usize>,
    /// For each node that has ranks, how many of each program. A spare takes over the counts.
    ranks: BTreeMap<DaemonId, Vec<u32>>,
    /// For nodes that join, the job as it is when all are there.
    whole_job: Option<Arc<JobRequest>>,
    /// The network devices of the nodes that have prepared a job, where there are any.
    pub inventories: BTreeMap<DaemonId, Inventory>,
    /// The daemons that are looking for GPUs.
    searching: BTreeSet<DaemonId>,
    /// The topologies with the GPUs that this run can see. Equal ones are shared.
    with_gpus: BTreeMap<DaemonId, Arc<Topology>>,
    distinct: HashSet<Arc<Topology>>,
}

impl Hosts {
    pub fn new(RunRequest { hosts, job, .. }: &RunRequest, ids: Vec<DaemonId>) -> Self {
        let spares = BTreeSet::from_iter(hosts.len() - job.demands.spare_hosts..hosts.len());
        Self {
            listed: hosts.clone(),
            unused: spares.clone(),
            spares,
            ids,
            ranks: BTreeMap::new(),
            whole_job: None,
            inventories: BTreeMap::new(),
            searching: BTreeSet::new(),
            with_gpus: BTreeMap::new(),
            distinct: HashSet::new(),
        }
    }

    pub fn nodes(&self, cluster: &Cluster) -> Nodes {
        let mut nodes = cluster.nodes(&self.listed, &self.ids);
        for node in &mut nodes.all {
            if let Some(topology) = self.with_gpus.get(&node.daemon) {
                node.topology = topology.clone();
            }
        }
        if !self.unused.is_empty() {
            let in_use = BTreeSet::from_iter(self.daemons_in_use(cluster));
            for node in nodes.all.iter_mut().filter(|node| !in_use.contains(&node.daemon)) {
                node.listed.host.slots = Slots::Stated(0);
            }
        }
        nodes
    }

    /// The daemons of the hosts that are neither spares nor left. A daemon comes once for each of its names.
    pub fn daemons_in_use(&self, cluster: &Cluster) -> impl Iterator<Item = DaemonId> {
        let hosts = self.ids.iter().enumerate().filter(|(host, _)| !self.unused.contains(host));
        hosts.filter_map(|(_, &id)| cluster.server(id))
    }

    /// Whether the job may have to start on this daemon's node.
    pub fn may_use(&self, daemon: DaemonId, cluster: &Cluster) -> bool {
        self.unused.is_empty() || self.daemons_in_use(cluster).any(|it| it == daemon)
    }

    pub fn is_spare(&self, daemon: DaemonId, cluster: &Cluster) -> bool {
        self.spares.iter().any(|&host| cluster.server(self.ids[host]) == Some(daemon))
    }

    /// Notes where the ranks of a failed try were, before nodes are replaced or dropped.
    pub fn count_ranks(&mut self, plan: &Plan) {
        let count = |(&daemon, node)| {
            let mut ranks = vec![0; plan.apps.len()];
            plan.layout.locations_on(NodeId(node)).for_each(|it| ranks[it.app.index()] += 1);
            (daemon, ranks)
        };
        self.ranks = plan.daemons.iter().zip(0..).map(count).collect();
    }

    fn positions_of(&self, daemon: DaemonId, cluster: &Cluster) -> BTreeSet<usize> {
        (0..self.ids.len()).filter(|&host| cluster.server(self.ids[host]) == Some(daemon)).collect()
    }

    /// Puts a spare in the place of a daemon's node, and returns its name. The spare gets the same
    /// slots and the same place in each program's list, so all ranks keep their numbers.
    pub fn replace(
        &mut self,
        daemon: DaemonId,
        job: &mut JobRequest,
        cluster: &Cluster,
    ) -> Option<String> {
        let (old, nodes) =
            (self.positions_of(daemon, cluster), cluster.nodes(&self.listed, &self.ids));
        let node_of = |host: usize| &nodes.all[nodes.of_host[host]];
        let replaced = node_of(*old.first()?);
        let slots = replaced.slots(&job.placement);
        let ranks: u32 = self.ranks.get(&daemon)?.iter().sum();
        let is_fit = |&host: &usize| {
            let node = node_of(host);
            cluster.is_linked(node.daemon)
                && !self.may_use(node.daemon, cluster)
                && node.slots(&job.placement) >= ranks.min(slots)
        };
        let spare = self.spares.iter().copied().find(is_fit)?;

        let listed = &mut Arc::make_mut(&mut self.listed)[spare];
        let host = Host {
            slots: Slots::Stated(slots),
            max_slots: replaced.listed.host.max_slots,
            ..listed.host.clone()
        };
        *listed = ListedHost { host, ..replaced.listed.clone() };
        let claimed =
            job.demands.apps.iter_mut().flat_map(|app| &mut app.hosts).map(|claim| &mut claim.host);
        for host in
            claimed.chain(job.demands.list.iter_mut().map(|assignment| &mut assignment.host))
        {
            *host = if old.contains(host) { spare } else { *host };
        }
        let counts = self.ranks.remove(&daemon);
        self.ranks.extend(counts.map(|counts| (node_of(spare).daemon, counts)));
        self.spares.remove(&spare);
        self.unused.remove(&spare);
        self.unused.extend(old);
        Some(listed.host.name.clone())
    }

    /// Takes a daemon's node, and its ranks, out of the job. Tells whether the job can do without them.
    pub fn drop_node(
        &mut self,
        daemon: DaemonId,
        job: &mut JobRequest,
        min_nodes: Option<u32>,
        cluster: &Cluster,
    ) -> bool {
        let ranks = self.ranks.get(&daemon).map(Vec::as_slice).unwrap_or_default();
        let nodes = BTreeSet::from_iter(self.daemons_in_use(cluster)).len();
        let keeps_ranks = ranks.iter().enumerate().all(|(app, &lost)| {
            self.ranks.iter().any(|(&other, ranks)| other != daemon && ranks[app] > 0) || lost == 0
        });
        let may_shrink = min_nodes.is_some_and(|min| nodes > min as usize)
            && keeps_ranks
            && job.demands.list.is_empty();
        if !may_shrink && !ranks.is_empty() {
            return false;
        }
        let old = self.positions_of(daemon, cluster);
        for app in &mut job.demands.apps {
            app.hosts.retain(|claim| !old.contains(&claim.host));
        }
        for (app, lost) in job.demands.apps.iter_mut().zip(ranks) {
            app.ranks = app.ranks.map(|ranks| ranks - lost);
        }
        self.ranks.remove(&daemon);
        self.unused.extend(old);
        true
    }

    /// For nodes that join: takes all nodes that are there into the job, and all others out of it.
    pub fn use_present(&mut self, job: &Arc<JobRequest>, cluster: &Cluster) -> Arc<JobRequest> {
        let is_present = |id| cluster.server(id).is_some_and(|daemon| cluster.is_present(daemon));
        self.unused = (0..self.ids.len()).filter(|&host| !is_present(self.ids[host])).collect();
        let mut job = JobRequest::clone(self.whole_job.get_or_insert_with(|| job.clone()));
        for app in &mut job.demands.apps {
            app.hosts.retain(|claim| !self.unused.contains(&claim.host));
        }
        job.into()
    }

    pub fn find_gpus(&mut self, search: &Search, cluster: &Cluster, out: &mut Outbox) {
        let servers = self.ids.iter().filter_map(|&host| cluster.server(host));
        self.searching = servers.filter(|&daemon| cluster.is_linked(daemon)).collect();
        for &daemon in &self.searching {
            out.include(daemon);
            out.send(daemon, RunDown::FindGpus(search.clone()));
        }
    }

    pub fn gpus_found(&mut self, daemon: DaemonId, gpus: Vec<Gpu>, cluster: &Cluster) {
        self.stop_searching(daemon);
        if let Some(topology) = cluster.topology(daemon).map(|it| Arc::new(it.with_gpus(gpus))) {
            let topology = self.distinct.get(&topology).cloned().unwrap_or(topology);
            self.distinct.insert(topology.clone());
            self.with_gpus.insert(daemon, topology);
        }
    }

    pub fn stop_searching(&mut self, daemon: DaemonId) {
        self.searching.remove(&daemon);
    }

    pub fn searching(&self) -> &BTreeSet<DaemonId> {
        &self.searching
    }

    /// The hosts for a spawned program: those that it has `named`, or else all that are up.
    /// The error is a name that is not among them. `asker` is the daemon of the spawning rank.
    pub fn claims<'a>(
        &self,
        named: &'a [Host],
        asker: DaemonId,
        cluster: &Cluster,
    ) -> Result<Vec<Claim>, &'a str> {
        let is_up = |&host: &usize| cluster.is_up(self.ids[host]) && !self.unused.contains(&host);
        if named.is_empty() {
            let all = (0..self.ids.len()).filter(is_up);
            return Ok(all.map(|host| Claim { host, slots: None }).collect());
        }
        let claim = |Host { name, slots, .. }: &'a Host| {
            let is_alias = |&id: &DaemonId| {
                cluster.server(id).is_some_and(|daemon| cluster.is_known_as(daemon, name, asker))
            };
            let by_name = self.listed.iter().position(|listed| listed.host.name == *name);
            let host = by_name.or_else(|| self.ids.iter().position(is_alias)).filter(is_up);
            Ok(Claim { host: host.ok_or(name.as_str())?, slots: slots.stated() })
        };
        named.iter().map(claim).collect()
    }
}
