//! A whole job's placement, in a form that grows with its nodes and not with its ranks.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::pgpu::Gpu;
use crate::{Layout, NodeId, RangeSet};

#[derive(Clone, Debug)]
pub struct Placement {
    pub layout: Layout,
    pub bindings: Bindings,
    /// For each node of the layout, its index in the request's hosts. Nodes are in the order of
    /// their first ranks, and hosts without ranks are left out.
    pub hosts: Vec<usize>,
    /// The indexes of the hosts where a rank runs unbound, because its pinning names CPUs that the
    /// host lacks.
    pub lacking_cpus: Vec<usize>,
}

/// The CPUs and GPUs that one rank gets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Binding {
    /// Positions in the node's [`Topology`](crate::Topology). An unbound rank has none.
    pub cpus: RangeSet,
    pub gpu: Option<Arc<Gpu>>,
}

/// The bindings of all ranks. Nodes whose ranks have the same bindings share one pattern.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Bindings {
    patterns: Vec<Vec<Binding>>,
    of_node: Vec<u32>,
}

impl Bindings {
    /// The bindings on `node`, indexed by local rank.
    pub fn on(&self, node: NodeId) -> &[Binding] {
        &self.patterns[self.of_node[node.index()] as usize]
    }

    pub fn new(nodes: impl Iterator<Item = Vec<Binding>>) -> Self {
        let mut known = HashMap::new();
        let number = |pattern| {
            let next = known.len() as u32;
            *known.entry(pattern).or_insert(next)
        };
        let of_node = nodes.map(number).collect();
        let mut patterns = Vec::from_iter(known);
        patterns.sort_unstable_by_key(|&(_, number)| number);
        Self { patterns: patterns.into_iter().map(|(pattern, _)| pattern).collect(), of_node }
    }
}
