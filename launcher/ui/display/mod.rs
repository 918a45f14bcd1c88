//! Showing a job's hosts, its placement and its results.

pub mod account;
pub mod json_report;
mod picture;

use std::io::{self, IsTerminal, Write};

use prm::hosts::fold;
use rmaps::{Binding, NodeId, Object, RankLocation, Topology};
use serde::Serialize;

use crate::head::{NodeSlots, Placed};
use crate::request::View;

pub fn show(view: View, placed: &Placed, out: &mut impl Write) -> io::Result<()> {
    match view {
        View::Allocation => allocation(&placed.slots, out),
        View::Map => picture::draw(placed, out),
        View::Bindings if io::stderr().is_terminal() => picture::draw(placed, out),
        View::Bindings => ranks(placed)
            .try_for_each(|(location, binding)| binding_line(placed, location, binding, out)),
        View::Json => json(placed, out),
    }
}

fn allocation(nodes: &[NodeSlots], out: &mut impl Write) -> io::Result<()> {
    for group in nodes.chunk_by(|a, b| (a.slots, &a.origin) == (b.slots, &b.origin)) {
        let (hosts, NodeSlots { slots, origin, .. }) =
            (fold(group.iter().map(|node| node.host.as_str())), &group[0]);
        writeln!(
            out,
            "{hosts}: slots={slots}{}, from {origin}",
            if group.len() > 1 { " each" } else { "" }
        )?;
    }
    Ok(())
}

/// Every rank, in order.
fn ranks(placed: &Placed) -> impl Iterator<Item = (RankLocation, &Binding)> {
    let plan = &placed.plan;
    let mut local_ranks = vec![0; plan.hosts.len()];
    plan.layout.locations().map(move |location| {
        local_ranks[location.node.index()] += 1;
        (location, &plan.bindings.on(location.node)[local_ranks[location.node.index()] - 1])
    })
}

impl Placed {
    fn node(&self, node: NodeId) -> (&str, &Topology) {
        let node = &self.slots[self.positions[node.index()]];
        (&node.host, &node.topology)
    }
}

/// Writes one rank's binding in Open MPI 5's format, since scripts parse it.
fn binding_line(
    placed: &Placed,
    location: RankLocation,
    binding: &Binding,
    out: &mut impl Write,
) -> io::Result<()> {
    let (host, topology) = placed.node(location.node);
    if binding.cpus.is_empty() {
        return writeln!(out, "[{host}] Rank {} is not bound", location.rank);
    }
    let cores = topology.covering(Object::Core, &binding.cpus);
    let has_whole_cores = cores
        .iter()
        .flat_map(|core| topology.objects(Object::Core)[core as usize].clone())
        .eq(binding.cpus.iter());
    let (label, numbers) =
        if has_whole_cores { ("core", cores) } else { ("hwt", binding.cpus.clone()) };
    let packages = topology.covering(Object::Package, &binding.cpus);
    writeln!(
        out,
        "[{host}] Rank {} bound to package[{packages}][{label}:L{numbers}]",
        location.rank
    )
}

/// Where a rank runs. The fields are those of the JSON output.
#[derive(Serialize)]
pub struct Place<'a> {
    pub rank: u32,
    app: u32,
    host: &'a str,
    cpus: Option<Vec<u32>>,
    os_cpus: Option<Vec<u32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gpu: Option<&'a str>,
}

pub fn places(placed: &Placed) -> impl Iterator<Item = Place<'_>> {
    ranks(placed).map(|(location, Binding { cpus, gpu })| {
        let (host, topology) = placed.node(location.node);
        let numbers = |set: rmaps::RangeSet| (!set.is_empty()).then(|| set.iter().collect());
        Place {
            rank: location.rank.0,
            app: location.app.0,
            host,
            cpus: numbers(topology.logical_numbers(cpus)),
            os_cpus: numbers(topology.os_numbers(cpus)),
            gpu: gpu.as_ref().map(|gpu| gpu.name()),
        }
    })
}

/// Writes one line for each rank as it goes, so that a large job needs little memory.
fn json(placed: &Placed, out: &mut impl Write) -> io::Result<()> {
    for place in places(placed) {
        out.write_all(if place.rank == 0 { b"{\"ranks\": [\n  " } else { b",\n  " })?;
        serde_json::to_writer(&mut *out, &place)?;
    }
    out.write_all(b"\n]}\n")
}
