//! One job's part on this node, from its preparation until its last output has gone to the head.

use std::time::{Duration, Instant};

use pfexec::{Exit, Signal, Usage};
use pmix::Stage;
use protocol::{Plan, RunUp, TaskEnd};
use rmaps::{JobId, NodeId, Proc};

use super::clean_exits::CleanExits;

/// How long the children that ranks left behind may go on writing, as `tee` does. Time spent
/// waiting for the head's reader does not count, so the bytes for each stream are capped too.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);
const DRAIN_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Active,
    Draining {
        until: Instant,
        bytes: usize,
    },
    Sweeping,
    /// Only output is left, for as long as the head's reader takes.
    Flushing,
}

#[derive(Debug)]
pub struct Step {
    job: JobId,
    pub phase: Phase,
    /// Whether the head waits for [`RunUp::Finished`].
    pub owes_answer: bool,
    /// The ranks' parent has died. No exit is reported after that.
    pub is_lost: bool,
    /// For a task, how its process has ended. Until that is known, it counts as killed.
    pub task_end: Option<TaskEnd>,
    pub open_streams: usize,
    /// How many streams wait for credit, and since when any has.
    blocked: Option<(usize, Instant)>,
    /// The ranks that run or are still to start.
    remaining: usize,
    is_spawned: bool,
    clean_exits: CleanExits,
}

impl Step {
    pub fn new(plan: &Plan, node: NodeId) -> Self {
        let remaining = plan.layout.locations_on(node).count();
        Self { remaining, is_spawned: plan.is_spawned, ..Self::empty(plan.job) }
    }

    pub fn of_task(job: JobId) -> Self {
        let end = TaskEnd::Exited(Exit::Killed(Signal::KILL), Usage::default());
        Self { task_end: Some(end), ..Self::empty(job) }
    }

    fn empty(job: JobId) -> Self {
        Self {
            job,
            task_end: None,
            phase: Phase::Active,
            owes_answer: false,
            is_lost: false,
            open_streams: 0,
            blocked: None,
            remaining: 0,
            is_spawned: false,
            clean_exits: CleanExits::default(),
        }
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        match self.phase {
            Phase::Draining { until, .. } if self.blocked.is_none() => Some(until),
            _ => self.clean_exits.due,
        }
    }

    /// Returns the report, unless the exit is clean and can wait for others.
    pub fn add_exit(
        &mut self,
        proc: Proc,
        exit: Exit,
        stage: Stage,
        now: Instant,
    ) -> Option<RunUp> {
        self.count_end();
        if exit != Exit::Code(0) || stage == Stage::Initialized {
            return Some(RunUp::Exited(proc, exit, stage));
        }
        self.clean_exits.add(proc.rank, stage, now);
        None
    }

    pub fn count_end(&mut self) {
        self.remaining = self.remaining.saturating_sub(1);
    }

    /// The reports of clean exits that should wait no longer.
    pub fn due_exits(&mut self, now: Instant) -> impl Iterator<Item = RunUp> + use<> {
        let is_over = self.remaining == 0 || self.is_lost || self.phase != Phase::Active;
        // The parent of a spawned job may be waiting for its slots.
        let is_urgent = is_over || self.is_spawned;
        let is_due = self.clean_exits.due.is_some_and(|due| is_urgent || due <= now);
        is_due.then(|| self.clean_exits.take(self.job)).into_iter().flatten()
    }

    pub fn count_output(&mut self, length: usize) {
        if let Phase::Draining { bytes, .. } = &mut self.phase {
            *bytes = bytes.saturating_sub(length);
        }
    }

    pub fn block_stream(&mut self, now: Instant) {
        self.blocked.get_or_insert((0, now)).0 += 1;
    }

    pub fn resume_stream(&mut self, now: Instant) {
        match (self.blocked.take(), &mut self.phase) {
            (Some((count @ 2.., since)), _) => self.blocked = Some((count - 1, since)),
            (Some((_, since)), Phase::Draining { until, .. }) => *until += now - since,
            _ => {}
        }
    }

    pub fn finish(&mut self, now: Instant) {
        if self.phase == Phase::Active {
            self.blocked = self.blocked.map(|(count, _)| (count, now));
            let bytes = DRAIN_BYTES * self.open_streams;
            self.phase = Phase::Draining { until: now + DRAIN_TIMEOUT, bytes };
        }
    }

    pub fn is_drained(&self, now: Instant) -> bool {
        let Phase::Draining { until, bytes } = self.phase else { return false };
        self.open_streams == 0 || bytes == 0 || (self.blocked.is_none() && until <= now)
    }

    pub fn last_message(&mut self) -> Option<RunUp> {
        let of_task = self.task_end.take().map(|end| RunUp::TaskEnded(self.job, end));
        of_task.or(self.owes_answer.then_some(RunUp::Finished(self.job)))
    }

    pub fn is_finished(&self) -> bool {
        self.phase == Phase::Flushing && self.open_streams == 0
    }
}
