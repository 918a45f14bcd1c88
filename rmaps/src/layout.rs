//! Where a job's ranks are, run-length coded so that the size grows with nodes and not with ranks.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{AppId, NodeId, Rank};

/// Consecutive ranks of one program that fill consecutive nodes evenly.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    app: AppId,
    first_rank: u32,
    pub first_node: NodeId,
    pub nodes: u32,
    pub ranks_per_node: u32,
}

impl Block {
    fn ranks(&self) -> Range<u32> {
        self.first_rank..self.first_rank + self.nodes * self.ranks_per_node
    }

    fn location(&self, rank: u32) -> RankLocation {
        let node = NodeId(self.first_node.0 + (rank - self.first_rank) / self.ranks_per_node);
        RankLocation { rank: Rank(rank), app: self.app, node }
    }
}

/// The program and the node of one rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RankLocation {
    pub rank: Rank,
    pub app: AppId,
    pub node: NodeId,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    blocks: Vec<Block>,
}

impl Layout {
    /// Puts the next `count` ranks, at least one, on `node`.
    pub fn push(&mut self, app: AppId, node: NodeId, count: u32) {
        let first_rank = self.size();
        match self.blocks.last_mut() {
            Some(last)
                if (last.app, last.first_node.0 + last.nodes, last.ranks_per_node)
                    == (app, node.0, count) =>
            {
                last.nodes += 1;
            }
            _ => self.blocks.push(Block {
                app,
                first_rank,
                first_node: node,
                nodes: 1,
                ranks_per_node: count,
            }),
        }
    }

    /// The blocks, in the order of their ranks.
    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    pub fn size(&self) -> u32 {
        self.blocks.last().map_or(0, |block| block.ranks().end)
    }

    pub fn location(&self, rank: Rank) -> Option<RankLocation> {
        let index = self.blocks.partition_point(|block| block.ranks().end <= rank.0);
        Some(self.blocks.get(index)?.location(rank.0))
    }

    /// Each range of consecutive ranks that is on one node, in rank order.
    pub fn runs(&self) -> impl Iterator<Item = (NodeId, Range<u32>)> {
        self.blocks.iter().flat_map(|block| {
            let run =
                |first: u32| (block.location(first).node, first..first + block.ranks_per_node);
            block.ranks().step_by(block.ranks_per_node as usize).map(run)
        })
    }

    /// Every rank, in order.
    pub fn locations(&self) -> impl Iterator<Item = RankLocation> {
        self.blocks.iter().flat_map(|block| block.ranks().map(|rank| block.location(rank)))
    }

    /// The ranks of one node, in order. A rank's position here is its local rank.
    pub fn locations_on(&self, node: NodeId) -> impl Iterator<Item = RankLocation> {
        let ranks_in_block = move |block: &Block| {
            let offset = node.0.checked_sub(block.first_node.0).filter(|&it| it < block.nodes)?;
            let first = block.first_rank + offset * block.ranks_per_node;
            let app = block.app;
            Some((first..first + block.ranks_per_node).map(move |rank| RankLocation {
                rank: Rank(rank),
                app,
                node,
            }))
        };
        self.blocks.iter().filter_map(ranks_in_block).flatten()
    }

    /// The ranks of each program.
    pub fn apps(&self) -> impl Iterator<Item = Range<u32>> {
        let apps = self.blocks.chunk_by(|a, b| a.app == b.app);
        apps.map(|blocks| blocks[0].first_rank..blocks[blocks.len() - 1].ranks().end)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn equal_nodes_take_one_block() {
        let mut layout = Layout::default();
        (0..8192).for_each(|node| layout.push(AppId(0), NodeId(node), 128));
        assert_eq!((layout.blocks().len(), layout.size()), (1, 1 << 20));
    }

    proptest! {
        #[test]
        fn every_view_agrees_with_a_plain_list(shares in prop::collection::vec((0..4u32, 1..3u32), 0..20)) {
            let mut layout = Layout::default();
            let mut plain = Vec::new();
            for (index, (node, count)) in shares.into_iter().enumerate() {
                let (app, node) = (AppId(index as u32 / 8), NodeId(node));
                layout.push(app, node, count);
                for _ in 0..count {
                    plain.push(RankLocation { rank: Rank(plain.len() as u32), app, node });
                }
            }
            prop_assert!(layout.locations().eq(plain.iter().copied()));
            for rank in 0..=layout.size() {
                prop_assert_eq!(layout.location(Rank(rank)), plain.get(rank as usize).copied());
            }
            for node in (0..4).map(NodeId) {
                prop_assert!(layout.locations_on(node).eq(plain.iter().copied().filter(|it| it.node == node)));
            }
            let apps = layout.apps().enumerate().flat_map(|(app, ranks)| ranks.map(move |_| app));
            prop_assert!(apps.eq(plain.iter().map(|location| location.app.index())));
        }
    }
}
