//! Showing a job's hosts and placement.

pub mod account;
mod picture;

use std::io::{self, IsTerminal, Write};

use prm::hosts::fold;
use protocol::Stream;
use rmaps::{Binding, NodeId, Object, Seat, Topology};
use serde::Serialize;

use crate::head::{Placed, Room};

/// What the user asked to see.
#[derive(Clone, Copy, Debug, Default)]
pub struct Views {
    pub allocation: bool,
    pub map: bool,
    pub bindings: bool,
    pub json: bool,
    pub dry_run: bool,
    pub defaults: bool,
    pub timing: bool,
    pub usage: bool,
    pub statuses: bool,
    /// Output is an XML document, which needs its end.
    pub xml: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    Allocation,
    Map,
    Bindings,
    Json,
}

impl Views {
    pub fn list(self) -> impl Iterator<Item = View> {
        let wanted = [
            (View::Allocation, self.allocation && !self.json),
            (View::Map, (self.map || (self.dry_run && !self.bindings)) && !self.json),
            (View::Bindings, self.bindings),
            (View::Json, self.json),
        ];
        wanted.into_iter().filter(|&(_, is_wanted)| is_wanted).map(|(view, _)| view)
    }
}

impl View {
    /// As under mpirun.
    pub fn stream(self) -> Stream {
        if self == Self::Bindings { Stream::Stderr } else { Stream::Stdout }
    }
}

pub fn show(view: View, placed: &Placed, out: &mut impl Write) -> io::Result<()> {
    match view {
        View::Allocation => allocation(&placed.rooms, out),
        View::Map => picture::draw(placed, out),
        View::Bindings if io::stderr().is_terminal() => picture::draw(placed, out),
        View::Bindings => {
            ranks(placed).try_for_each(|(seat, binding)| binding_line(placed, seat, binding, out))
        }
        View::Json => json(placed, out),
    }
}

fn allocation(rooms: &[Room], out: &mut impl Write) -> io::Result<()> {
    for alike in rooms.chunk_by(|a, b| (a.slots, &a.origin) == (b.slots, &b.origin)) {
        let (hosts, Room { slots, origin, .. }) =
            (fold(alike.iter().map(|room| room.host.as_str())), &alike[0]);
        writeln!(
            out,
            "{hosts}: slots={slots}{}, from {origin}",
            if alike.len() > 1 { " each" } else { "" }
        )?;
    }
    Ok(())
}

/// Every rank, in order.
fn ranks(placed: &Placed) -> impl Iterator<Item = (Seat, &Binding)> {
    let plan = &placed.plan;
    let mut local_ranks = vec![0; plan.hosts.len()];
    plan.layout.seats().map(move |seat| {
        local_ranks[seat.node.index()] += 1;
        (seat, &plan.bindings.on(seat.node)[local_ranks[seat.node.index()] - 1])
    })
}

impl Placed {
    fn node(&self, node: NodeId) -> (&str, &Topology) {
        let room = &self.rooms[self.room_of_node[node.index()]];
        (&room.host, &room.topology)
    }
}

/// In Open MPI 5's form, for scripts that read it.
fn binding_line(
    placed: &Placed,
    seat: Seat,
    binding: &Binding,
    out: &mut impl Write,
) -> io::Result<()> {
    let (host, topology) = placed.node(seat.node);
    if binding.cpus.is_empty() {
        return writeln!(out, "[{host}] Rank {} is not bound", seat.rank);
    }
    let cores = topology.covering(Object::Core, &binding.cpus);
    let has_whole_cores = cores
        .iter()
        .flat_map(|core| topology.objects(Object::Core)[core as usize].clone())
        .eq(binding.cpus.iter());
    let (label, numbers) =
        if has_whole_cores { ("core", cores) } else { ("hwt", binding.cpus.clone()) };
    let packages = topology.covering(Object::Package, &binding.cpus);
    writeln!(out, "[{host}] Rank {} bound to package[{packages}][{label}:L{numbers}]", seat.rank)
}

/// A rank's place, as JSON has it.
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
    ranks(placed).map(|(seat, Binding { cpus, gpu })| {
        let (host, topology) = placed.node(seat.node);
        let numbers = |set: rmaps::RangeSet| (!set.is_empty()).then(|| set.iter().collect());
        Place {
            rank: seat.rank.0,
            app: seat.app.0,
            host,
            cpus: numbers(topology.logical_numbers(cpus)),
            os_cpus: numbers(topology.os_numbers(cpus)),
            gpu: gpu.as_ref().map(|gpu| gpu.variables[0].1.as_str()),
        }
    })
}

/// A rank a line, so that a large job needs no large memory.
fn json(placed: &Placed, out: &mut impl Write) -> io::Result<()> {
    for place in places(placed) {
        out.write_all(if place.rank == 0 { b"{\"ranks\": [\n  " } else { b",\n  " })?;
        serde_json::to_writer(&mut *out, &place)?;
    }
    out.write_all(b"\n]}\n")
}
