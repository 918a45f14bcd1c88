//! Making the plan that the nodes get for a job that has been placed.

use std::sync::Arc;

use protocol::{DaemonId, Plan, Stdin, Warning};
use rmaps::{JobId, Layout, NodeId, Pinning, Placement, RangeSet, Rank};
use serde::{Deserialize, Serialize};

use super::cluster::{Cluster, LOCAL, Nodes};
use super::failure::{Cause, NodeSlots};
use super::placement::Fit;
use super::pool::Grant;
use super::queue::Entry;
use crate::request::Readers;

/// A plan, with what it takes to show it to the user.
#[derive(Debug, Serialize, Deserialize)]
pub struct Placed {
    pub plan: Arc<Plan>,
    /// In a plain launch, nodes that have no ranks are included.
    pub slots: Vec<NodeSlots>,
    /// For each node of the plan, its position in `slots`.
    pub positions: Vec<usize>,
    /// Each with the hosts that it is about.
    pub warnings: Vec<(Warning, Vec<String>)>,
}

/// What a plan takes from its run.
pub struct RunFacts<'a> {
    /// No other run on the nodes has this name.
    pub run_name: &'a str,
    pub job: JobId,
    /// The run's client is on the head's machine.
    pub has_local_client: bool,
    pub restart_count: u32,
    pub max_restarts: u32,
    /// The daemon that had rank 0 in the first try.
    pub first_root: Option<DaemonId>,
}

/// `nodes` are all that the job could have used.
pub fn make(
    Entry { request, spawner, .. }: &Entry,
    RunFacts { run_name, job, has_local_client, restart_count, max_restarts, first_root }: RunFacts<
        '_,
    >,
    Fit { placement, mut slots, node_ranks, grant, overbooked, .. }: Fit,
    nodes: &Nodes,
    cluster: &Cluster,
) -> Result<(Placed, Grant), Cause> {
    let Placement { layout, bindings, hosts: mut positions, lacking_cpus } = placement;
    // `localhost` would mislead the ranks on other nodes.
    let name = |&node: &usize| match &nodes.all[node] {
        node if node.is_launchers => cluster.name(LOCAL).to_owned(),
        node => node.listed.host.name.clone(),
    };
    let hosts = positions.iter().map(name).collect();
    let daemons: Arc<[_]> = positions.iter().map(|&node| nodes.all[node].daemon).collect();
    // Ranks may connect to those of the run's other jobs, so all of its nodes count.
    let interfaces = Vec::from_iter(nodes.all.iter().map(|node| cluster.interfaces(node.daemon)));
    let in_dvm = cluster.config.is_dvm;
    if in_dvm {
        // A job in a DVM sees only its own slots.
        slots = positions.iter().map(|&node| slots[node].clone()).collect();
        positions = (0..slots.len()).collect();
    }
    let all_slots = slots.iter().fold(0, |sum: u32, node| sum.saturating_add(node.slots));
    let mut common = request.common.clone();
    if let Some((ranks, _)) = &mut common.debugging.terminals {
        // A set without an end stands for all ranks.
        if ranks.contains(u32::MAX - 1) {
            *ranks = (0..layout.size()).into();
        }
        check_ranks("--pty or --xterm", ranks, layout.size())?;
    }
    // A rank with a terminal of its own reads from that, and never from prun's file.
    let has_local_client = has_local_client && common.debugging.terminals.is_none();
    let mut plan = Plan {
        job,
        namespace: match restart_count {
            0 => format!("{run_name}@{job}"),
            count => format!("{run_name}-r{count}@{job}"),
        },
        universe: request.demands.universe.unwrap_or(all_slots.max(layout.size())),
        networks: pnet::Networks::survey(&interfaces, &request.common.pnet),
        stdin: stdin(&request.stdin, &layout, |node| {
            has_local_client && daemons[node.index()] == LOCAL
        })?,
        layout: layout.into(),
        bindings,
        node_ranks,
        daemons,
        hosts,
        origin: request.parent.clone(),
        apps: request.apps.clone(),
        common,
        is_spawned: spawner.is_some(),
        daemons_stay: in_dvm || max_restarts > 0,
        restart_count,
        max_restarts,
    };
    if first_root.is_some_and(|first| plan.daemon_with(Rank(0)) != Some(first)) {
        forget_address(&mut plan);
    }
    let binds_to_gpus = request.placement.pinning.as_ref().is_some_and(Pinning::wants_gpus);
    let unbound = if binds_to_gpus { Warning::GpuMissing } else { Warning::CpusMissing };
    let warnings = [(unbound, lacking_cpus), (Warning::SlotsHeld, overbooked)]
        .into_iter()
        .filter(|(_, nodes)| !nodes.is_empty())
        .map(|(warning, nodes)| (warning, nodes.iter().map(name).collect()))
        .collect();
    Ok((Placed { plan: plan.into(), slots, positions, warnings }, grant))
}

/// Removes the user's address of rank 0, such as `MASTER_ADDR`. The nodes then set the right one.
fn forget_address(plan: &mut Plan) {
    for name in plan.common.models.address_variables() {
        for app in &mut plan.apps {
            app.variables.retain(|(it, _)| it != name);
            app.removed.push(name.into());
        }
    }
}

fn check_ranks(option: &str, ranks: &RangeSet, size: u32) -> Result<(), Cause> {
    let Some(beyond) = ranks.ranges().find(|ranks| ranks.end > size) else { return Ok(()) };
    Err(Cause::NoSuchRank { option: option.into(), rank: Rank(beyond.start.max(size)), size })
}

/// `has_client` tells whether a node is the machine of the run's client.
fn stdin(
    readers: &Readers,
    layout: &Layout,
    has_client: impl Fn(NodeId) -> bool,
) -> Result<Stdin, Cause> {
    let size = layout.size();
    let readers = match readers {
        Readers::None => RangeSet::default(),
        Readers::Some(ranks) => ranks.clone(),
        Readers::All => (0..size).into(),
    };
    check_ranks("--stdin", &readers, size)?;
    let is_local = |rank| layout.location(rank).is_some_and(|it| has_client(it.node));
    Ok(match Vec::from_iter(readers.iter().take(2).map(Rank))[..] {
        [only] if is_local(only) => Stdin::Direct(only),
        _ => Stdin::Forwarded(readers),
    })
}
