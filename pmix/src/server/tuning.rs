//! Two changes to the usual replies, which speed up the start of Open MPI on a node.

use std::time::{Duration, Instant};

use bytes::Bytes;
use rmaps::{Rank, RankLocation};

use super::job::Job;
use super::outbox::{Call, Outbox};
use crate::Status;

/// How long replies are held after the last commit, since some ranks may never commit.
const HOLD: Duration = Duration::from_millis(500);

impl Job {
    fn is_tuned(&self) -> bool {
        self.info.is_tuned && self.store.is_open_mpis
    }

    /// A rank spins in the fence that follows its commit, and takes the CPU from those that are still
    /// starting. It sleeps while it waits for this reply.
    pub fn commit(
        &mut self,
        call: Call,
        local: Option<Bytes>,
        remote: Option<Bytes>,
        now: Instant,
        outbox: &mut Outbox,
    ) {
        let rank = call.peer.proc.rank;
        let is_first = !self.store.own.contains_key(&rank);
        self.store.commit(rank, local, remote);
        self.answer_those(rank, |job, wanted| job.store.has(rank, wanted.awaited_key()), outbox);
        if !(is_first && self.is_tuned() && self.info.is_crowded && self.info.endpoints.is_none()) {
            return outbox.status(call, Status::Success);
        }
        let (calls, until) = self.held.get_or_insert((Vec::new(), now));
        calls.push(call);
        *until = if self.store.own.len() == self.stages.len() { now } else { now + HOLD };
    }

    pub fn release_commits(&mut self, now: Instant, outbox: &mut Outbox) {
        let due = self.held.take_if(|(_, until)| *until <= now);
        due.into_iter()
            .flat_map(|(calls, _)| calls)
            .for_each(|call| outbox.status(call, Status::Success));
    }

    /// A rank that asks for one neighbour's data goes on to ask for each of the others'.
    pub fn neighbours_for(&mut self, call: Call, location: RankLocation) -> Vec<Rank> {
        let is_among_them =
            call.peer.proc.job == self.info.id && self.store.own.contains_key(&location.rank);
        if !(self.is_tuned()
            && is_among_them
            && self.store.own.len() == self.stages.len()
            && self.sent_neighbours.insert(call.peer.client))
        {
            return Vec::new();
        }
        self.stages
            .keys()
            .copied()
            .filter(|&rank| rank != location.rank && rank != call.peer.proc.rank)
            .collect()
    }
}
