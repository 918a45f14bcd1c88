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

use protocol::RunId;
use rmaps::JobId;

use super::slots::{Part, Slots};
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
}

impl Launches {
    pub fn add(&mut self, run: RunId, launch: Launch, share: &[Part]) {
        self.all.insert(run, launch);
        self.waiting.insert(run, share.to_vec());
        self.candidates.insert(run);
    }

    pub fn remove(&mut self, run: RunId) -> Option<Launch> {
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
        let oldest = self.waiting().next()?;
        if self.marked.replace(oldest) != Some(oldest) {
            slots.mark_busy();
        }
        if self.try_start(oldest, None, slots) {
            return Some(oldest);
        }
        let protected = Some(self.all[&oldest].task);
        let later = self.candidates.iter().copied().filter(|&run| run != oldest);
        let count = if self.may_be_overtaken(slots) { MAX_OVERTAKERS } else { 0 };
        Vec::from_iter(later.take(count))
            .into_iter()
            .find(|&run| self.try_start(run, protected, slots))
    }

    /// Whether other work may start although a launch waits.
    pub fn may_be_overtaken(&self, slots: &Slots) -> bool {
        self.waiting.first_key_value().is_none_or(|(run, share)| {
            let Launch { task, need, .. } = &self.all[run];
            slots.is_borrowed(*task, share)
                || slots.busy_since_mark + u64::from(need.ranks) > slots.usable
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
