//! A picture of each node's cores and the ranks on them. Nodes that look alike are drawn once.
//!
//! ```text
//! n[1-4]: 3 ranks each, 0-11 in all. On n1:
//!   package 0  [0----][1----]
//!   package 1  [2----] .   .
//! ```

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use prm::hosts::fold;
use rmaps::{Binding, NodeId, Object, RangeSet, Topology};

use crate::head::Placed;
use crate::ui::message::{Escaped, shorten};

/// A longer row continues on the next line.
const WIDTH: usize = 86;

pub fn draw(placed: &Placed, out: &mut impl Write) -> io::Result<()> {
    let plan = &placed.plan;
    let (mut kinds, mut known, mut kind_of_node) =
        (Vec::<(Vec<NodeId>, Vec<_>)>::new(), HashMap::new(), Vec::new());
    for node in (0..plan.hosts.len() as u32).map(NodeId) {
        // Nodes with equal topologies or bindings share one copy, so comparing addresses is enough.
        let key = (std::ptr::from_ref(placed.node(node).1), plan.bindings.on(node).as_ptr());
        let kind = *known.entry(key).or_insert(kinds.len());
        kinds.resize_with(kinds.len().max(kind + 1), Default::default);
        kinds[kind].0.push(node);
        kind_of_node.push(kind);
    }
    for (node, ranks) in plan.layout.runs() {
        kinds[kind_of_node[node.index()]].1.push(ranks);
    }
    for (nodes, ranks) in kinds {
        let ((host, topology), bindings) = (placed.node(nodes[0]), plan.bindings.on(nodes[0]));
        let all = shorten(RangeSet::from_iter(ranks).to_string());
        let noun = if bindings.len() == 1 { "rank" } else { "ranks" };
        if nodes.len() == 1 {
            writeln!(out, "{host}: {noun} {all}")?;
        } else {
            let hosts = shorten(fold(nodes.iter().map(|&node| placed.node(node).0)));
            writeln!(out, "{hosts}: {} {noun} each, {all} in all. On {host}:", bindings.len())?;
        }
        node(
            topology,
            &Vec::from_iter(
                plan.layout.locations_on(nodes[0]).map(|location| location.rank.0).zip(bindings),
            ),
            out,
        )?;
    }
    Ok(())
}

fn node(topology: &Topology, ranks: &[(u32, &Binding)], out: &mut impl Write) -> io::Result<()> {
    let ranks_where = |wanted: &dyn Fn(&Binding) -> bool| {
        RangeSet::from_iter(ranks.iter().filter(|it| wanted(it.1)).map(|it| it.0))
    };
    let cores: Vec<_> = topology
        .objects(Object::Core)
        .iter()
        .map(|core| ranks_where(&|it| it.cpus.overlaps(core)))
        .collect();
    // All cores are drawn with the same width. It is the smallest width at which each label fits on the
    // cores that it spans.
    let min_width = |span: &[RangeSet]| (span[0].to_string().len() + 2).div_ceil(span.len());
    let packages = topology
        .objects(Object::Package)
        .iter()
        .map(|package| &cores[topology.meeting(Object::Core, package)]);
    let width = packages
        .clone()
        .flat_map(|cores| cores.chunk_by(PartialEq::eq))
        .map(min_width)
        .fold(3, usize::max);
    for (number, package) in packages.enumerate().filter(|_| cores.iter().any(|it| !it.is_empty()))
    {
        let mut rows = vec![String::new()];
        for span in package.chunk_by(|a, b| a == b && !a.is_empty()) {
            let inner = (span.len() * width).min(WIDTH) - 2;
            let cell = if span[0].is_empty() {
                format!(" {:inner$} ", ".")
            } else {
                format!("[{:-<inner$}]", span[0])
            };
            match rows.last_mut() {
                Some(row) if row.is_empty() || row.len() + cell.len() <= WIDTH => *row += &cell,
                _ => rows.push(cell),
            }
        }
        writeln!(out, "  package {number:<3}{}", rows.join(&format!("\n{:13}", "")).trim_end())?;
    }
    let unbound = ranks_where(&|it| it.cpus.is_empty());
    if !unbound.is_empty() {
        writeln!(out, "  not bound  {unbound}")?;
    }
    let mut gpus = BTreeMap::<_, Vec<u32>>::new();
    for (rank, gpu) in ranks.iter().filter_map(|(rank, it)| Some((*rank, it.gpu.as_ref()?))) {
        gpus.entry(&gpu.variables[0].1).or_default().push(rank);
    }
    gpus.into_iter().try_for_each(|(name, ranks)| {
        writeln!(out, "  GPU {:<6} {}", Escaped(name).to_string(), RangeSet::from_iter(ranks))
    })
}
