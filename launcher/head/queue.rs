//! The requests that wait for slots, and the order in which they get them.
//!
//! Runs start in the order in which they came. One that does not fit holds up those behind it, so
//! that small jobs cannot starve a large one. Spawned jobs go first, because their parents hold
//! slots while they wait.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use protocol::RunId;

use crate::request::{Asker, JobRequest};

/// The most requests of each kind that can wait.
pub const MAX_WAITING: usize = 16_384;
/// How long a spawned job waits for slots. A parent may spawn again as soon as its children have
/// disconnected, which is before they exit.
const SPAWN_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Entry {
    pub run: RunId,
    pub request: Arc<JobRequest>,
    /// The rank or tool that spawns the job.
    pub spawner: Option<Asker>,
}

/// The result of trying to start one entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    /// It has got its slots, or was refused.
    Settled,
    /// Its slots are not free yet.
    Blocked,
    /// Its run is stopped, so others may overtake it.
    Skipped,
}

#[derive(Debug, Default)]
pub struct Queue {
    /// Each with the time at which it stops waiting.
    spawns: VecDeque<(Entry, Instant)>,
    runs: VecDeque<Entry>,
    /// An entry might get another answer than the last time.
    has_changed: bool,
}

impl Queue {
    /// Returns the entry if the queue is full.
    pub fn push(&mut self, entry: Entry, now: Instant) -> Result<(), Entry> {
        match entry.spawner {
            Some(_) if self.spawns.len() < MAX_WAITING => {
                self.spawns.push_back((entry, now + SPAWN_TIMEOUT))
            }
            None if self.runs.len() < MAX_WAITING => self.runs.push_back(entry),
            _ => return Err(entry),
        }
        self.wake();
        Ok(())
    }

    /// Removes the entries of a run, and returns the ranks and tools that wait for them.
    pub fn withdraw(&mut self, run: RunId) -> Vec<Asker> {
        let own = self.spawns.iter().filter(|(entry, _)| entry.run == run);
        let spawners = own.filter_map(|(entry, _)| entry.spawner).collect();
        self.spawns.retain(|(entry, _)| entry.run != run);
        self.runs.retain(|entry| entry.run != run);
        self.wake();
        spawners
    }

    /// Makes the next [`Self::serve`] try again, for example because slots have come free.
    pub fn wake(&mut self) {
        self.has_changed = true;
    }

    pub fn waiting_runs(&self) -> usize {
        self.runs.len()
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.spawns.iter().map(|&(_, deadline)| deadline).min()
    }

    /// Calls `attempt` for each entry whose turn it is, and tells it whether the entry may still wait.
    pub fn serve(&mut self, now: Instant, mut attempt: impl FnMut(&Entry, bool) -> Attempt) {
        let is_due = self.poll_timeout().is_some_and(|deadline| deadline <= now);
        if !std::mem::take(&mut self.has_changed) && !is_due {
            return;
        }
        let mut blocked = BTreeSet::new();
        self.spawns.retain_mut(|(entry, deadline)| {
            let may_wait = now < *deadline;
            if may_wait && blocked.contains(&entry.run) {
                return true;
            }
            let result = attempt(entry, may_wait);
            match result {
                Attempt::Settled => {}
                Attempt::Blocked => _ = blocked.insert(entry.run),
                Attempt::Skipped => *deadline = now + SPAWN_TIMEOUT,
            }
            result != Attempt::Settled
        });
        let mut next = 0;
        while blocked.is_empty()
            && let Some(entry) = self.runs.get(next)
        {
            match attempt(entry, true) {
                Attempt::Settled => _ = self.runs.remove(next),
                Attempt::Blocked => break,
                Attempt::Skipped => next += 1,
            }
        }
    }
}
