//! Placing a job on one kind of core, on CPUs that have performance and efficiency cores.
//!
//! Each host's topology is reduced to the cores of that kind, and the job is placed there. The CPU
//! positions are then translated back to the whole topology. A rank that would run unbound is bound
//! to all cores of the kind.

use std::collections::HashMap;
use std::sync::Arc;

use crate::mapper::place_on_all_cores;
use crate::values::{CoreKind, Target};
use crate::{
    Binding, Bindings, Error, Mapping, NodeId, Object, Offer, Placement, RangeSet, Request,
    Topology,
};

/// Places a job that may use any core, or only the kind that its policy names.
pub(crate) fn place(request: &Request<'_>) -> Result<Placement, Error> {
    let kind = request.policy.core_kind;
    if kind == CoreKind::All || !request.hosts.iter().any(|it| it.topology.has_both_kinds()) {
        return place_on_all_cores(request);
    }
    if kind != CoreKind::Auto {
        return place_within(request, |_, topology| kind.cores_of(topology));
    }
    let mixed = place_on_all_cores(request)?;
    if user_chose_cpus(request) {
        return Ok(mixed);
    }
    let cores_per_rank = |app: usize| {
        request.apps[app].threads.max(request.policy.cpus_per_rank.unwrap_or(1)).max(1)
    };
    let mut needed = vec![0u32; request.hosts.len()];
    for location in mixed.layout.locations() {
        let cores = &mut needed[mixed.hosts[location.node.index()]];
        *cores = cores.saturating_add(cores_per_rank(location.app.index()));
    }
    let fast = place_within(request, |host, topology| {
        let fits = |it: &Topology| needed[host] <= it.count(Object::Core);
        topology.of_one_kind(false).filter(|it| fits(it) && request.hosts[host].occupants == 0)
    });
    // `auto` only chooses among a host's cores. It must not move a rank to another host.
    Ok(fast.ok().filter(|it| it.layout == mixed.layout && it.hosts == mixed.hosts).unwrap_or(mixed))
}

/// The user has named CPUs by number, or has asked for no binding.
fn user_chose_cpus(Request { policy, .. }: &Request<'_>) -> bool {
    matches!(policy.mapping, Some(Mapping::Rankfile | Mapping::CpuList(_)))
        || matches!(policy.target, Some(Target::Nothing | Target::Numbers(_)))
        || policy.cpu_list.is_some()
        || policy.pinning.is_some()
}

/// Places the job on some of each host's cores. `subset` returns those cores for a host, or `None`
/// for all of them.
fn place_within(
    request: &Request<'_>,
    subset: impl Fn(usize, &Topology) -> Option<Topology>,
) -> Result<Placement, Error> {
    let translate = |cpus: &RangeSet, from: &Topology, to: &Topology| {
        to.positions(&from.os_numbers(cpus)).unwrap_or_default()
    };
    let mut subsets = HashMap::new();
    let mut hosts = request.hosts.to_vec();
    for (host, offer) in request.hosts.iter().enumerate() {
        if let Some(subset) = subset(host, &offer.topology).map(Arc::new) {
            let taken = translate(&offer.taken, &offer.topology, &subset);
            hosts[host] = Offer { topology: subset.clone(), taken, ..offer.clone() };
            subsets.insert(host, subset);
        }
    }
    let mut placement = place_on_all_cores(&Request { hosts: &hosts, ..*request })?;
    let nodes = (0..).map(NodeId).zip(&placement.hosts).map(|(node, host)| {
        let bindings = placement.bindings.on(node).iter().cloned();
        let Some(subset) = subsets.get(host) else { return bindings.collect() };
        let whole = &request.hosts[*host].topology;
        let to_whole_host = |Binding { mut cpus, gpu }| {
            if cpus.is_empty() {
                cpus = (0..subset.count(Object::Thread)).into();
            }
            Binding { cpus: translate(&cpus, subset, whole), gpu }
        };
        bindings.map(to_whole_host).collect()
    });
    placement.bindings = Bindings::new(nodes);
    Ok(placement)
}
