//! Placing the programs of a job one after another, and then finishing the bindings of each node.

use crate::host_state::{HostState, PlacedRank};
use crate::pgpu::Gpu;
use crate::rules::Rules;
use crate::{
    AppId, Binding, Bindings, Error, Layout, MAX_RANKS, Mapping, NodeId, Object, Offer, Pinning,
    Placement, Request, Topology,
};
use crate::{listed, ranking, shares};

/// The ranks that have been placed on one node so far, in rank order.
#[derive(Default)]
struct LocalRanks {
    bindings: Vec<Binding>,
    threads: Vec<u32>,
}

pub(crate) fn place_on_all_cores(request: &Request<'_>) -> Result<Placement, Error> {
    let unit = Rules::new(request, &request.apps[0])?.unit;
    let mut states: Vec<_> = request
        .hosts
        .iter()
        .enumerate()
        .map(|(host, offer)| HostState::new(host, offer, unit))
        .collect();
    let (mut layout, mut hosts, mut nodes) =
        (Layout::default(), Vec::new(), Vec::<LocalRanks>::new());
    let mut node_of_host = vec![None; states.len()];
    let mut binds_when_full = true;
    for (app, demand) in (0..).map(AppId).zip(request.apps) {
        let mut rules = Rules::new(request, demand)?;
        binds_when_full &= rules.binds_when_full;
        let placed = place_program(request, app, layout.size(), &mut states, &mut rules)?;
        let size = u64::from(layout.size()) + placed.len() as u64;
        if size > MAX_RANKS.into() {
            return Err(Error::PastJobCap(size));
        }
        for run in placed.chunk_by(|a, b| a.host == b.host) {
            let host = run[0].host as usize;
            let node = *node_of_host[host].get_or_insert_with(|| {
                hosts.push(host);
                NodeId(hosts.len() as u32 - 1)
            });
            layout.push(app, node, run.len() as u32);
        }
        nodes.resize_with(hosts.len(), LocalRanks::default);
        for PlacedRank { host, binding, .. } in placed {
            let local = &mut nodes[node_of_host[host as usize].map_or(0, NodeId::index)];
            local.bindings.push(binding);
            local.threads.push(demand.threads.max(1));
        }
    }
    let mut lacking_cpus = Vec::new();
    for (local, &host) in nodes.iter_mut().zip(&hosts) {
        let Offer { topology, occupants, pinning, .. } = &request.hosts[host];
        match pinning.as_ref().or(request.policy.pinning.as_ref()) {
            Some(pinning) => lacking_cpus.extend((!local.pin(pinning, topology)).then_some(host)),
            None if binds_when_full && *occupants == 0 => local.bind_if_full(topology),
            None => {}
        }
        if let Some(each) = request.policy.gpus_per_rank {
            local.give_gpus(each, topology, host)?;
        }
    }
    let bindings = Bindings::new(nodes.into_iter().map(|local| local.bindings));
    Ok(Placement { layout, bindings, hosts, lacking_cpus })
}

/// Places one program, and returns its ranks in rank order.
fn place_program(
    request: &Request<'_>,
    app: AppId,
    first: u32,
    states: &mut [HostState<'_>],
    rules: &mut Rules<'_>,
) -> Result<Vec<PlacedRank>, Error> {
    let demand = &request.apps[app.index()];
    let stated: u64 = request.apps.iter().filter_map(|it| it.ranks).map(u64::from).sum();
    if matches!(rules.mapping, Mapping::Sequence | Mapping::Rankfile) {
        rules.apply_job_size(stated);
        return listed::place(request, (app, demand), first as usize, states, rules);
    }
    let shares = shares::divide(app, demand, states, rules)?;
    let ranks: u64 = shares.iter().map(|share| share.count).sum();
    rules.apply_job_size(stated + if demand.ranks.is_none() { ranks } else { 0 });
    let mut placed = Vec::with_capacity(ranks as usize);
    shares
        .iter()
        .try_for_each(|share| states[share.host].place_ranks(share.count, rules, &mut placed))?;
    ranking::order(&mut placed, &shares, states, rules, demand.wraps);
    Ok(placed)
}

impl LocalRanks {
    /// Applies `pinning`. Returns false if the node lacks the CPUs for some rank, which then stays
    /// unbound.
    fn pin(&mut self, pinning: &Pinning, topology: &Topology) -> bool {
        let all = pinning.cpus(topology, self.bindings.len());
        let is_complete = all.iter().all(Option::is_some);
        for (binding, cpus) in self.bindings.iter_mut().zip(all) {
            binding.cpus = cpus.unwrap_or_default();
        }
        is_complete
    }

    /// Each rank gets the next `each` GPUs.
    fn give_gpus(&mut self, each: u32, topology: &Topology, host: usize) -> Result<(), Error> {
        let (ranks, gpus) = (self.bindings.len() as u64, topology.count(Object::Gpu));
        if ranks * u64::from(each) > gpus.into() {
            return Err(Error::TooFewGpusOnHost { ranks, each, gpus, host });
        }
        let all = Vec::from_iter((0..gpus as usize).map(|index| topology.gpu(index)));
        for (binding, own) in self.bindings.iter_mut().zip(all.chunks(each as usize)) {
            binding.gpu = Some(Gpu::joined(own).into());
        }
        Ok(())
    }

    /// The safe default: binds the ranks only if they fill the node. A job that leaves CPUs idle
    /// may share the node with other jobs, or run threads that it did not declare. Then the kernel
    /// places it better.
    fn bind_if_full(&mut self, topology: &Topology) {
        let needed: usize = self.threads.iter().map(|&threads| threads as usize).sum();
        let kinds = [Object::Core, Object::Thread].map(|kind| topology.objects(kind));
        if let Some(cpus) = kinds.into_iter().find(|cpus| cpus.len() == needed) {
            let mut cpus = cpus.iter().cloned();
            for (binding, &threads) in self.bindings.iter_mut().zip(&self.threads) {
                binding.cpus = cpus.by_ref().take(threads as usize).collect();
            }
        }
    }
}
