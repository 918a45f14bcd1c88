//! Fences: barriers among ranks that may also exchange what the ranks posted.
//!
//! A node enters a fence once all of its own participants have. The head releases it when all
//! nodes have. Equal fences complete in the order in which they were entered.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use rmaps::{JobId, Proc, RangeSet};
use serde::{Deserialize, Serialize};

use crate::gds::has_key;
use crate::pcompress::{self, Compressor};

/// Every collective request is a fence to the head.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Purpose {
    Plain,
    Pmi,
    Connect,
    Disconnect,
    Group(Bytes),
    Ungroup(Bytes),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fence {
    pub purpose: Purpose,
    /// In the order of the jobs.
    pub members: Arc<[(JobId, RangeSet)]>,
}

impl Fence {
    pub fn includes(&self, proc: Proc) -> bool {
        self.members.iter().any(|(job, ranks)| *job == proc.job && ranks.contains(proc.rank.0))
    }

    pub fn spans(&self, job: JobId) -> bool {
        self.members.iter().any(|&(member, _)| member == job)
    }
}

/// Something that goes to other nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Record {
    /// A PMIx rank's key-values, unparsed.
    Committed(Proc, Bytes),
    /// The key-values that a rank passed when it joined a group.
    Brought(Proc, Bytes),
    /// A PMI key and its value.
    Put(Bytes, Bytes),
}

/// One node's records, which the head passes on unopened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FenceData {
    is_compressed: bool,
    bytes: Bytes,
}

impl FenceData {
    pub(crate) fn new(records: &[Record], compressor: Compressor) -> Option<Self> {
        let bytes = postcard::to_stdvec(records).ok().filter(|_| !records.is_empty())?;
        let compressed = compressor.compress(&bytes);
        Some(Self {
            is_compressed: compressed.is_some(),
            bytes: compressed.unwrap_or(bytes.into()),
        })
    }

    /// Its length in bytes.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Whether a rank has committed `key` in it.
    pub fn has_key(&self, key: &[u8]) -> bool {
        self.open().iter().any(|it| matches!(it, Record::Committed(_, data) if has_key(data, key)))
    }

    pub(crate) fn open(&self) -> Vec<Record> {
        let bytes = if self.is_compressed {
            pcompress::expand(&self.bytes).unwrap_or_default()
        } else {
            self.bytes.clone()
        };
        postcard::from_bytes(&bytes).unwrap_or_default()
    }
}

/// One occurrence of a fence on this node.
#[derive(Debug)]
pub(crate) struct Round<W> {
    /// The ranks that have entered, each with what is needed to answer it.
    pub waiters: BTreeMap<Proc, W>,
    /// How many of the members are on this node.
    pub needed: usize,
}

impl<W> Round<W> {
    pub fn is_full(&self) -> bool {
        self.waiters.len() == self.needed
    }
}

/// The fences that ranks of this node are in.
#[derive(Debug)]
pub(crate) struct Fences<W>(HashMap<Fence, VecDeque<Round<W>>>);

impl<W> Default for Fences<W> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<W> Fences<W> {
    /// Adds a rank to the oldest round that lacks it, and returns that round.
    pub fn enter(
        &mut self,
        fence: &Fence,
        proc: Proc,
        waiter: W,
        needed: impl FnOnce() -> usize,
    ) -> &Round<W> {
        let rounds = self.0.entry(fence.clone()).or_default();
        let index = rounds
            .iter()
            .position(|round| !round.waiters.contains_key(&proc))
            .unwrap_or(rounds.len());
        if index == rounds.len() {
            rounds.push_back(Round { waiters: BTreeMap::new(), needed: needed() });
        }
        rounds[index].waiters.insert(proc, waiter);
        &rounds[index]
    }

    /// Ends the oldest round.
    pub fn release(&mut self, fence: &Fence) -> Vec<W> {
        let oldest = self.0.get_mut(fence).and_then(VecDeque::pop_front);
        if self.0.get(fence).is_some_and(VecDeque::is_empty) {
            self.0.remove(fence);
        }
        oldest.into_iter().flat_map(|round| round.waiters.into_values()).collect()
    }

    /// Ends all rounds of the fences for which `must_fail` holds.
    pub fn abandon(&mut self, must_fail: impl Fn(&Fence) -> bool) -> Vec<W> {
        let rounds = self.0.extract_if(|fence, _| must_fail(fence)).flat_map(|(_, rounds)| rounds);
        rounds.flat_map(|round| round.waiters.into_values()).collect()
    }

    /// Takes a waiter out of its round. If the head knows of the round already, the waiter stays
    /// and the fence is returned.
    pub fn withdraw(&mut self, is_it: impl Fn(&W) -> bool) -> Option<Fence> {
        for (fence, rounds) in &mut self.0 {
            if rounds.iter().any(|round| round.is_full() && round.waiters.values().any(&is_it)) {
                return Some(fence.clone());
            }
            rounds.iter_mut().for_each(|round| round.waiters.retain(|_, waiter| !is_it(waiter)));
            rounds.retain(|round| !round.waiters.is_empty());
        }
        self.0.retain(|_, rounds| !rounds.is_empty());
        None
    }

    /// The fences that have any ranks in them, and those ranks.
    pub fn open(&self) -> (Vec<Fence>, HashSet<Proc>) {
        let rounds = self.0.values().flatten();
        (
            self.0.keys().cloned().collect(),
            rounds.flat_map(|round| round.waiters.keys().copied()).collect(),
        )
    }

    /// Whether some round still needs this rank of this node.
    pub fn waits_for(&self, proc: Proc) -> bool {
        let lacks = |rounds: &VecDeque<Round<W>>| {
            rounds.back().is_some_and(|round| !round.waiters.contains_key(&proc))
        };
        self.0.iter().any(|(fence, rounds)| fence.includes(proc) && lacks(rounds))
    }
}
