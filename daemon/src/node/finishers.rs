//! Ranks that have ended well. They are reported together, so that messages grow with nodes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use pfexec::Exit;
use pmix::Stage;
use rmaps::{JobId, Proc};

use crate::protocol::Up;

/// How long the news waits for the node's other ranks.
const DELAY: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
pub struct Finishers {
    living: usize,
    unreported: BTreeMap<(JobId, Stage), Vec<u32>>,
    pub due: Option<Instant>,
}

impl Finishers {
    pub fn count_start(&mut self) {
        self.living += 1;
    }

    /// Returns the news of any other end, which cannot wait.
    pub fn count_end(&mut self, proc: Proc, exit: Exit, stage: Stage, now: Instant) -> Option<Up> {
        self.living -= 1;
        if exit != Exit::Code(0) || stage == Stage::Initialized {
            return Some(Up::Exited(proc, exit, stage));
        }
        self.unreported.entry((proc.job, stage)).or_default().push(proc.rank.0);
        // The parent of a spawned job may be waiting for its slots.
        let is_urgent = self.living == 0 || proc.job != JobId::FIRST;
        self.due = if is_urgent { Some(now) } else { self.due.or(Some(now + DELAY)) };
        None
    }

    pub fn take(&mut self) -> impl Iterator<Item = Up> + use<> {
        self.due = None;
        std::mem::take(&mut self.unreported)
            .into_iter()
            .map(|((job, stage), ranks)| Up::Finished(job, ranks.into_iter().collect(), stage))
    }
}
