//! Starting tries: which task is next, whether it can ever fit, and where it goes.

use protocol::{RunDown, TaskStart, TaskTry};
use rmaps::JobId;

use super::backlog::Pending;
use super::node::Part;
use super::tries::Try;
use super::{Effect, Farm, State};
use crate::head::failure::{Cause, Failure};
use crate::head::task::TryOutcome;
use crate::request::Need;

/// No task starts while the client has this many printouts to write. So a slow reader slows the farm.
pub const MAX_UNPRINTED: usize = 8192;

/// What each task takes, or why none can ever fit.
pub type TaskSize = Result<Need, Cause>;

impl Farm {
    /// The slots that `need` takes on the usable nodes. If it is too large but may oversubscribe,
    /// that is all of them. Nodes that were set aside come back if it cannot do without them.
    pub(super) fn fit(&mut self, need: Need) -> Result<Need, Cause> {
        let mut room = self.slots.room_when_empty(&need, None);
        if room < need.ranks && self.health.restore_all(&mut self.slots) {
            room = self.slots.room_when_empty(&need, None);
        }
        if room == need.ranks {
            return Ok(need);
        }
        let slots_only = Need { ranks_per_node: None, gpus: 0, memory: None, ..need };
        match self.slots.room_when_empty(&slots_only, None) {
            ranks @ 1.. if need.may_oversubscribe && need.gpus == 0 && need.memory.is_none() => {
                Ok(Need { ranks, ..slots_only })
            }
            _ => Err(Cause::NeverFits { need, room, slots: self.slots.usable }),
        }
    }

    fn task_size(&mut self) -> TaskSize {
        if let Some((_, size)) =
            self.task_size.as_ref().filter(|(changes, _)| *changes == self.slots.state_changes)
        {
            return size.clone();
        }
        let size = self.fit(self.policy.need).map(|need| {
            // A process may want its slots for threads, so it gets one node if one is large enough.
            let fits_one_node =
                self.slots.nodes().iter().any(|node| node.room_when_empty(&need) >= need.ranks);
            let whole = (self.policy.process.is_some() && fits_one_node).then_some(need.ranks);
            Need { ranks_per_node: need.ranks_per_node.or(whole), ..need }
        });
        self.task_size.insert((self.slots.state_changes, size)).1.clone()
    }

    pub(super) fn start_tasks(&mut self, unprinted: usize) {
        let mut unprinted = unprinted..MAX_UNPRINTED;
        while self.state == State::Serving
            && !(self.backlog.retries.is_empty() && self.backlog.fresh.is_empty())
            && !unprinted.is_empty()
            && self.launches.may_be_overtaken(&self.slots)
        {
            let key = self.tries.next_key();
            match self.task_size() {
                Ok(need) => match self.place_next(key, &need) {
                    Some((pending, share)) => {
                        self.start(key, Try::new(pending, share, self.time.age))
                    }
                    None => return,
                },
                Err(cause) => {
                    let next =
                        self.backlog.retries.pop_front().or_else(|| self.backlog.fresh.pop_front());
                    let mut refused =
                        Try::new(next.expect("a task waits"), Vec::new(), self.time.age);
                    refused.judge(TryOutcome::Failed, Failure::of(cause));
                    self.conclude(refused);
                    unprinted.next();
                }
            }
        }
    }

    fn place_next(&mut self, key: JobId, need: &Need) -> Option<(Pending, Vec<Part>)> {
        if let Some(retry) = self.backlog.retries.front() {
            let last = retry.last_node;
            // The node may be at fault. It gets the task again only if it has succeeded since, or
            // if it has failed just once and nothing else could use its slots.
            let tolerated = u32::from(self.backlog.fresh.is_empty());
            let is_suspect = last.is_some_and(|node| {
                self.health.failures_in_a_row(node) > tolerated
                    && self.slots.room_when_empty(need, last) == need.ranks
            });
            let mut share = self.slots.take_for_task(key, need, last);
            if share.is_none() && !is_suspect {
                share = self.slots.take_for_task(key, need, None);
            }
            if share.is_some() {
                return self.backlog.retries.pop_front().zip(share);
            }
        }
        self.backlog.fresh.front()?;
        let share = self.slots.take_for_task(key, need, None)?;
        Some((self.backlog.fresh.pop_front()?, share))
    }

    fn start(&mut self, key: JobId, running: Try) {
        let (Pending { task, id, .. }, first) = (&running.pending, &running.share[0]);
        let nodes = self.slots.nodes();
        let (node, value) = (&nodes[first.node], task.value.clone());
        let task = TaskTry {
            number: task.number,
            try_number: id.number,
            slot: node.slot_number(first.slots[0]),
            value,
        };
        if self.policy.process.is_some() {
            let hosts =
                running.share.iter().map(|part| (nodes[part.node].name.clone(), part.ranks));
            let start = TaskStart {
                task,
                binding: node.binding(first, self.policy.binds),
                hosts: hosts.collect(),
            };
            self.effects
                .push_back(Effect::Send(node.daemon, RunDown::StartTask(key, start.into())));
        } else {
            self.submit_job(key, &task, &running.share);
        }
        for part in &running.share {
            self.health.task_started(part.node, &mut self.slots, self.time.elapsed);
        }
        self.tries.add(key, running);
        let limit = self.request.policy.run_timeout;
        self.tries.set_deadline(key, limit.map(|limit| self.time.elapsed.saturating_add(limit)));
    }
}
