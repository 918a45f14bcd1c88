//! Node ranks. Unlike local ranks, they tell apart the ranks of all jobs on a node.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{NodeId, RangeSet};

/// One job's first node rank on each node. Nodes where it is 0 are left out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeRanks(BTreeMap<NodeId, u32>);

impl NodeRanks {
    /// Gives the job's `count` ranks on `node` the lowest run of numbers that are not `taken`.
    pub fn choose(&mut self, node: NodeId, count: u32, taken: &[Range<u32>]) {
        let taken = RangeSet::from_iter(taken.iter().cloned());
        let first = taken
            .ranges()
            .fold(0, |first, it| if first + count > it.start { it.end } else { first });
        self.0.extend((first > 0).then_some((node, first)));
    }

    pub fn first(&self, node: NodeId) -> usize {
        self.0.get(&node).map_or(0, |&first| first as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_takes_the_first_gap_that_holds_it() {
        let first = |count| {
            let mut ranks = NodeRanks::default();
            ranks.choose(NodeId(0), count, &[8..9, 1..3, 5..6]);
            ranks.first(NodeId(0))
        };
        assert_eq!([1, 2, 3].map(first), [0, 3, 9]);
    }
}
