//! The inner launches of a farm, which are prun commands inside its tasks, and the order in which
//! they get slots.
//!
//! A launch uses its own task's share first, so that the task has its slots back when the launch
//! ends. It therefore waits while another launch has borrowed some of that share.
//!
//! Smaller launches and new tasks may overtake the oldest launch, but only while it could not start
//! anyway because of work that is older than its turn. After that, slots stay idle until it fits.
//! So it waits for that older work, and for one more task or launch on each slot.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound::{Excluded, Unbounded};

use protocol::RunId;
use rmaps::JobId;

use super::node::Part;
use super::slots::Slots;
use crate::request::Need;

/// How many waiting launches are tried, each time that slots come free.
const MAX_OVERTAKERS: usize = 64;

#[derive(Debug)]
pub struct Launch {
    pub task: JobId,
    /// What it has asked for, and the part of that for which it needs slots. They differ if it
    /// will oversubscribe them.
    pub asked: Need,
    pub need: Need,
    /// Empty while it waits.
    pub parts: Vec<Part>,
}

/// Ids are given out in order, so the smallest is the oldest.
#[derive(Debug, Default)]
pub struct Launches {
    pub all: HashMap<RunId, Launch>,
    /// Each waiting launch, with the share of its task.
    waiting: BTreeMap<RunId, Vec<Part>>,
    /// The waiting launches, without those that were found to have their share borrowed.
    candidates: BTreeSet<RunId>,
    /// The launch that was the oldest when the busy slots were last marked.
    marked: Option<RunId>,
    /// The value of [`Slots::changes`] at which no launch could start.
    blocked_at: Option<u64>,
}

impl Launches {
    pub fn add(&mut self, run: RunId, launch: Launch, share: &[Part]) {
        self.blocked_at = None;
        self.all.insert(run, launch);
        self.waiting.insert(run, share.to_vec());
        self.candidates.insert(run);
    }

    pub fn remove(&mut self, run: RunId) -> Option<Launch> {
        self.blocked_at = None;
        self.waiting.remove(&run);
        self.candidates.remove(&run);
        self.all.remove(&run)
    }

    pub fn is_waiting(&self, run: RunId) -> bool {
        self.waiting.contains_key(&run)
    }

    pub fn waiting(&self) -> impl Iterator<Item = RunId> {
        self.waiting.keys().copied()
    }

    /// Some of the share of this launch's task has come back.
    pub fn reconsider(&mut self, run: RunId) {
        self.candidates.extend(self.is_waiting(run).then_some(run));
    }

    /// Gives slots to one waiting launch, if one can start now.
    pub fn start_next(&mut self, slots: &mut Slots) -> Option<RunId> {
        let oldest = self.waiting().next().filter(|_| self.blocked_at != Some(slots.changes))?;
        if self.marked.replace(oldest) != Some(oldest) {
            slots.busy.mark();
        }
        let started = match self.try_start(oldest, None, slots) {
            true => Some(oldest),
            false if self.may_be_overtaken(slots) => self.overtake(oldest, slots),
            false => None,
        };
        self.blocked_at = started.is_none().then_some(slots.changes);
        started
    }

    /// Starts the first later launch that fits without the share of the oldest one's task.
    fn overtake(&mut self, oldest: RunId, slots: &mut Slots) -> Option<RunId> {
        let (protected, mut run) = (Some(self.all[&oldest].task), oldest);
        let (mut too_large, mut tried) = (Vec::new(), 0);
        while tried < MAX_OVERTAKERS {
            run = *self.candidates.range((Excluded(run), Unbounded)).next()?;
            let need = self.all[&run].need;
            if too_large.contains(&need) {
                tried += 1;
            } else if self.try_start(run, protected, slots) {
                return Some(run);
            } else if self.candidates.contains(&run) {
                too_large.push(need);
                tried += 1;
            }
        }
        None
    }

    /// Whether other work may start although a launch waits.
    pub fn may_be_overtaken(&self, slots: &Slots) -> bool {
        self.waiting.first_key_value().is_none_or(|(run, share)| {
            let Launch { task, need, .. } = &self.all[run];
            slots.is_borrowed(*task, share)
                || slots.busy.since_mark + u64::from(need.ranks) > slots.usable
        })
    }

    fn try_start(&mut self, run: RunId, protected: Option<JobId>, slots: &mut Slots) -> bool {
        let (launch, share) = (self.all.get_mut(&run).expect("it waits"), &self.waiting[&run]);
        if slots.is_borrowed(launch.task, share) {
            self.candidates.remove(&run);
            return false;
        }
        let Some(parts) = slots.take_for_launch((launch.task, share), &launch.need, protected)
        else {
            return false;
        };
        launch.parts = parts;
        self.waiting.remove(&run);
        self.candidates.remove(&run);
        true
    }
}
