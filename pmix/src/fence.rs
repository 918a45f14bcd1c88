//! Fences: barriers among ranks that may also exchange what the ranks posted.
//!
//! A node enters a fence once all of its own participants have. The head releases it when all
//! nodes have. Fences over the same ranks complete in the order in which they were entered.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use rmaps::Rank;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Protocol {
    Pmix,
    Pmi,
}

/// Tells the fences of one job apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Fence {
    pub protocol: Protocol,
    /// The participants in ascending order, or `None` for the whole job.
    pub ranks: Option<Arc<[Rank]>>,
}

impl Fence {
    pub fn includes(&self, rank: Rank) -> bool {
        self.ranks.as_ref().is_none_or(|ranks| ranks.binary_search(&rank).is_ok())
    }
}

/// Something that a fence carries to the other nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    /// A PMIx rank's key-values, unparsed.
    Committed(Rank, Bytes),
    /// A PMI key and its value.
    Put(Bytes, Bytes),
}

/// The ranks that wait in one occurrence of a fence, each with what is needed to answer it.
pub(crate) type Round<W> = BTreeMap<Rank, W>;

/// The fences that ranks of this node are in.
#[derive(Debug)]
pub(crate) struct Fences<W>(HashMap<Fence, VecDeque<Round<W>>>);

impl<W> Fences<W> {
    pub fn new() -> Self {
        Self(HashMap::new())
    }

    /// Adds a rank to the oldest round that lacks it, and returns that round.
    pub fn enter(&mut self, fence: &Fence, rank: Rank, waiter: W) -> &Round<W> {
        let rounds = self.0.entry(fence.clone()).or_default();
        let index = rounds.partition_point(|round| round.contains_key(&rank));
        if index == rounds.len() {
            rounds.push_back(Round::new());
        }
        rounds[index].insert(rank, waiter);
        &rounds[index]
    }

    /// Ends the oldest round.
    pub fn release(&mut self, fence: &Fence) -> Round<W> {
        let oldest = self.0.get_mut(fence).and_then(VecDeque::pop_front);
        if self.0.get(fence).is_some_and(VecDeque::is_empty) {
            self.0.remove(fence);
        }
        oldest.unwrap_or_default()
    }

    /// Whether some round still needs `rank`.
    pub fn waits_for(&self, rank: Rank) -> bool {
        let lacks = |rounds: &VecDeque<Round<W>>| {
            rounds.back().is_some_and(|round| !round.contains_key(&rank))
        };
        self.0.iter().any(|(fence, rounds)| fence.includes(rank) && lacks(rounds))
    }
}
