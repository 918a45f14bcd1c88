//! Deciding when a run hangs, for `--hang-timeout`. All times are values of the run's clock.
//!
//! The nodes count the time. Each tells the head when its ranks of a job have all been quiet for the
//! whole limit, and when that is over. The run hangs when all nodes that still have ranks are quiet.

use std::collections::BTreeSet;
use std::time::Duration;

use protocol::DaemonId;
use rmaps::JobId;

use super::job::Phase;
use super::jobs::Jobs;
use crate::head::failure::Cause;

/// When a node becomes quiet, another may have just become active. That news can take this long.
const REPORT_DELAY: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub struct HangTimer {
    /// `None` without the option, and once the timer has run out.
    limit: Option<Duration>,
    quiet: BTreeSet<(JobId, DaemonId)>,
    /// When to look whether all nodes are quiet.
    due: Option<Duration>,
}

impl HangTimer {
    pub fn new(limit: Option<Duration>) -> Self {
        Self { limit, ..Self::default() }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.due
    }

    pub fn set_quiet(&mut self, step: (JobId, DaemonId), is_quiet: bool, elapsed: Duration) {
        if is_quiet {
            self.quiet.insert(step);
            self.due = self.due.max(Some(elapsed + REPORT_DELAY));
        } else {
            self.quiet.remove(&step);
        }
    }

    /// The rank may have been the only active one, so the others get the whole limit from now.
    pub fn rank_ended(&mut self, elapsed: Duration) {
        self.due = self.due.max(self.limit.map(|limit| elapsed + limit));
    }

    /// Returns the cause once, when the run hangs.
    pub fn check(&mut self, jobs: &Jobs, elapsed: Duration) -> Option<Cause> {
        self.due.take_if(|due| *due <= elapsed)?;
        let running = jobs.all.iter().filter(|(_, job)| job.phase() == Phase::Running);
        let mut steps =
            running.flat_map(|(&id, job)| job.busy_daemons().map(move |it| (id, it))).peekable();
        let hangs = steps.peek().is_some() && steps.all(|step| self.quiet.contains(&step));
        self.limit.take_if(|_| hangs).map(Cause::Hung)
    }
}
