//! One job on one node: the state that both protocols share.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use bytes::Bytes;
use rmaps::{JobId, NodeId, Proc, Rank};

use super::pmix::Caller;
use super::{Action, Actions, Client, Stage};
use crate::fence::Fences;
use crate::gds::Store;
use crate::{Fence, JobInfo, Protocol, Record, Status};

/// A rank in a fence.
#[derive(Clone, Copy, Debug)]
pub(super) enum Waiter {
    Pmix { caller: Caller, collect: bool },
    Pmi,
}

/// One who waits for a rank's data.
#[derive(Clone, Copy, Debug)]
pub(super) enum Asker {
    Rank(Caller),
    Node(NodeId),
}

#[derive(Debug)]
pub(super) struct Job {
    pub id: JobId,
    pub info: JobInfo,
    /// Built when the first client asks, so that other programs do not pay for it.
    pub packed_info: OnceCell<Vec<u8>>,
    /// The ranks of this node.
    pub stages: BTreeMap<Rank, Stage>,
    pub ended: BTreeSet<Rank>,
    fences: Fences<Waiter>,
    pub store: Store,
    pub askers: HashMap<Rank, Vec<Asker>>,
    pub speaks_pmi: bool,
    /// The replies to aborts. While its caller waits, an abort cannot make other ranks fail.
    pub held: Vec<Action>,
    /// PMI's key-value space, and what was put here since the last barrier.
    pub values: HashMap<Bytes, Bytes>,
    pub puts: Vec<Record>,
}

impl Job {
    pub fn new(id: JobId, info: JobInfo) -> Self {
        Self {
            id,
            stages: info
                .layout
                .seats_on(info.node)
                .map(|seat| (seat.rank, Stage::Started))
                .collect(),
            info,
            packed_info: OnceCell::new(),
            ended: BTreeSet::new(),
            fences: Fences::new(),
            store: Store::default(),
            askers: HashMap::new(),
            speaks_pmi: false,
            held: Vec::new(),
            values: HashMap::new(),
            puts: Vec::new(),
        }
    }

    pub fn proc(&self, rank: Rank) -> Proc {
        Proc { job: self.id, rank }
    }

    pub fn abort(&self, rank: Rank, code: i32, message: &[u8], actions: &mut Actions) {
        let message = String::from_utf8_lossy(message).into_owned();
        actions.push_back(Action::Abort { proc: self.proc(rank), code, message });
    }

    pub fn enter(&mut self, fence: Fence, rank: Rank, waiter: Waiter, actions: &mut Actions) {
        let needed = match &fence.ranks {
            Some(ranks) => ranks.iter().filter(|rank| self.stages.contains_key(rank)).count(),
            None => self.stages.len(),
        };
        let round = self.fences.enter(&fence, rank, waiter);
        if round.len() < needed {
            // Only a round's first rank need look: `handle_exit` sees to ranks that end later.
            let gone = self.ended.iter().filter(|&&gone| gone != rank && fence.includes(gone));
            if round.len() == 1 {
                actions.extend(gone.map(|&rank| Action::Awaited(Proc { job: self.id, rank })));
            }
            return;
        }
        let collect =
            round.values().any(|waiter| matches!(waiter, Waiter::Pmix { collect: true, .. }));
        let committed =
            |&rank: &Rank| Some(Record::Committed(rank, self.store.own.get(&rank)?.remote.clone()));
        let mut records = match fence.protocol {
            Protocol::Pmix if collect => round.keys().filter_map(committed).collect(),
            Protocol::Pmix => Vec::new(),
            Protocol::Pmi => std::mem::take(&mut self.puts),
        };
        if self.info.hosts.len() == 1 {
            records.clear();
        }
        actions.push_back(Action::Enter(self.id, fence, records));
    }

    pub fn handle_release(&mut self, fence: &Fence, records: &[Record], actions: &mut Actions) {
        // The participants may have committed anew.
        self.store.copies.retain(|&rank, _| !fence.includes(rank));
        for record in records.iter().cloned() {
            match record {
                Record::Committed(rank, data) => self.store.copies.insert(rank, data),
                Record::Put(key, value) => self.values.insert(key, value),
            };
        }
        for (rank, waiter) in self.fences.release(fence) {
            actions.push_back(match waiter {
                Waiter::Pmix { caller, .. } => caller.status(Status::Success),
                Waiter::Pmi => {
                    Action::Reply(Client::Pmi(self.proc(rank)), "cmd=barrier_out rc=0\n".into())
                }
            });
        }
    }

    pub fn handle_exit(&mut self, rank: Rank, actions: &mut Actions) -> Stage {
        self.ended.insert(rank);
        self.answer_askers(rank, actions);
        if self.fences.waits_for(rank) {
            actions.push_back(Action::Awaited(self.proc(rank)));
        }
        self.stages.get(&rank).copied().unwrap_or(Stage::Started)
    }
}
