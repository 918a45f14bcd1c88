//! A step's ranks that have ended well. They are reported together, so that the number of messages
//! grows with the nodes and not with the ranks.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use pmix::Stage;
use protocol::RunUp;
use rmaps::{JobId, Rank};

/// How long a report waits for the step's other ranks.
const DELAY: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
pub struct CleanExits {
    unreported: BTreeMap<Stage, Vec<u32>>,
    /// When to call [`Self::take`].
    pub due: Option<Instant>,
}

impl CleanExits {
    pub fn add(&mut self, rank: Rank, stage: Stage, now: Instant) {
        self.unreported.entry(stage).or_default().push(rank.0);
        self.due.get_or_insert(now + DELAY);
    }

    pub fn take(&mut self, job: JobId) -> impl Iterator<Item = RunUp> + use<> {
        self.due = None;
        std::mem::take(&mut self.unreported).into_iter().map(move |(stage, ranks)| {
            RunUp::ExitedCleanly(job, ranks.into_iter().collect(), stage)
        })
    }
}
