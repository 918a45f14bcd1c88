//! The hosts that one run may use, and what the run has learnt about them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use pnet::Inventory;
use prm::hosts::Host;
use protocol::{DaemonId, RunDown};
use rmaps::pgpu::{Gpu, Search};
use rmaps::{Claim, Topology};

use super::outbox::Outbox;
use crate::head::cluster::{Cluster, Nodes};
use crate::request::ListedHost;

#[derive(Debug)]
pub struct Hosts {
    pub listed: Arc<[ListedHost]>,
    /// The cluster's id for each listed host.
    ids: Vec<DaemonId>,
    /// The network devices of the nodes that have prepared a job, where there are any.
    pub inventories: BTreeMap<DaemonId, Inventory>,
    /// The daemons that are looking for GPUs.
    searching: BTreeSet<DaemonId>,
    /// The topologies with the GPUs that this run can see. Equal ones are shared.
    with_gpus: BTreeMap<DaemonId, Arc<Topology>>,
    distinct: HashSet<Arc<Topology>>,
}

impl Hosts {
    pub fn new(listed: Arc<[ListedHost]>, ids: Vec<DaemonId>) -> Self {
        Self {
            listed,
            ids,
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
        nodes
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
        let is_up = |&host: &usize| cluster.is_up(self.ids[host]);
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
