//! What the end of a rank means for the others.

use std::time::{Duration, Instant};

use pfexec::{Exit, Signal};
use pmix::{Fate, Order, Stage};
use protocol::{DaemonId, Down, Problem, Trip};
use rmaps::{JobId, Proc};

use super::job::Job;
use super::{Action, Cause, Head, Milestone, Phase};
use crate::status;

/// A library aborts when a peer dies, and may say so before the peer's own node has. So an abort
/// waits this long for a failure that would be the true first cause.
const INQUEST: Duration = Duration::from_millis(100);

impl Head {
    pub(super) fn handle_not_started(&mut self, proc: Proc, problem: Problem, now: Instant) {
        self.fail(proc, Cause::Problem(problem), now);
        self.count_out(proc, Stage::Started, now);
    }

    pub(super) fn handle_exit(&mut self, proc: Proc, exit: Exit, stage: Stage, now: Instant) {
        self.mark(Milestone::FirstExit, now);
        if self.spec.common.reports_usage && proc.job == JobId::FIRST {
            self.account.exits.insert(proc.rank, exit);
        }
        if self.aborts.iter().any(|(aborter, _)| *aborter == proc) {
            self.act_on_aborts(now);
        }
        match (exit, stage) {
            (Exit::Code(0), Stage::Initialized) => self.lose(proc, Cause::Unfinalized, now),
            (Exit::Code(0), _) if self.reports_endings => {
                self.order_all(Order::Ended(proc, Fate::Finished))
            }
            (Exit::Code(0), _) => {}
            (_, Stage::Finalized) if !self.policy.keep_going => {
                self.blame(proc, Cause::Ended(exit))
            }
            _ => self.lose(proc, Cause::Ended(exit), now),
        }
        self.count_out(proc, stage, now);
    }

    pub(super) fn handle_trip(
        &mut self,
        daemon: DaemonId,
        proc: Proc,
        trip: Trip,
        is_fatal: bool,
        now: Instant,
    ) {
        if !is_fatal {
            return self.warn_of(proc, trip, now);
        }
        self.lose(proc, Cause::Tripped(trip), now);
        if self.phase == Phase::Running {
            let rank = (proc.rank.0..proc.rank.0 + 1).into();
            self.actions.push_back(Action::Send(
                daemon,
                Down::Run(super::RUN, protocol::RunDown::SignalSome(proc.job, rank, Signal::KILL)),
            ));
        }
    }

    /// The job goes on without a node, and all its ranks count as failed.
    pub(super) fn outlive(&mut self, daemon: DaemonId) {
        for job in self.jobs.values_mut() {
            let (id, ranks) = (job.plan.job, Vec::from_iter(job.living_on(daemon)));
            for proc in ranks.into_iter().map(|rank| Proc { job: id, rank }) {
                job.lost.insert(proc.rank);
                job.end(proc.rank, Stage::Initialized);
                self.names.rank_ended(proc);
                self.fences.abandon(|fence| fence.includes(proc));
                let news = Order::Ended(proc, Fate::Failed(status::SYSTEM));
                self.actions.push_back(Action::Broadcast(Down::Run(
                    super::RUN,
                    protocol::RunDown::Server(news),
                )));
            }
        }
    }

    pub(super) fn handle_abort(&mut self, proc: Proc, code: i32, message: String, now: Instant) {
        if self.phase == Phase::Running {
            self.aborts.push((proc, Cause::Aborted { code, message }));
            self.deadline.get_or_insert(now + INQUEST);
        } else {
            self.blame(proc, Cause::Aborted { code, message });
        }
    }

    /// Notes a rank's failure. Once the job is ending, ranks die of our signals or of each other's
    /// absence, so they only join a cause that is known already.
    fn blame(&mut self, proc: Proc, cause: Cause) {
        let is_ours = matches!(cause, Cause::Ended(Exit::Killed(Signal::TERM | Signal::KILL)));
        if self.phase == Phase::Running || (!is_ours && self.outcome.knows(&cause)) {
            let host = self.jobs.get(&proc.job).and_then(|job| job.plan.host_with(proc.rank));
            self.outcome.record(cause, Some(proc), host);
        }
    }

    pub(super) fn fail(&mut self, proc: Proc, cause: Cause, now: Instant) {
        self.blame(proc, cause);
        self.end(Signal::TERM, now);
    }

    /// A failure that `--keep-going` outlives. The others hear of it, and their fences fail.
    fn lose(&mut self, proc: Proc, cause: Cause, now: Instant) {
        if !self.policy.keep_going || self.phase != Phase::Running {
            return self.fail(proc, cause, now);
        }
        if self.jobs.get_mut(&proc.job).is_some_and(|job| job.lost.insert(proc.rank)) {
            self.fences.abandon(|fence| fence.includes(proc));
            self.order_all(Order::Ended(proc, Fate::Failed(cause.status())));
            self.blame(proc, cause);
        }
    }

    /// Others wait for a rank that has ended. Those that end after it are not the reason.
    pub(super) fn strand(&mut self, proc: Proc, now: Instant) {
        self.act_on_aborts(now);
        if self.phase == Phase::Running {
            self.lose(proc, Cause::Awaited, now);
        }
    }

    /// No other rank's failure has turned up to explain them.
    pub(super) fn act_on_aborts(&mut self, now: Instant) {
        for (proc, cause) in std::mem::take(&mut self.aborts) {
            self.fail(proc, cause, now);
        }
    }

    fn count_out(&mut self, proc: Proc, stage: Stage, now: Instant) {
        let Some(job) = self.jobs.get_mut(&proc.job) else { return };
        job.end(proc.rank, stage);
        if job.daemon_with(proc.rank).is_some_and(|daemon| self.fences.needs(proc, daemon)) {
            self.strand(proc, now);
        }
        self.names.rank_ended(proc);
        self.spawns.is_worth_trying = true;
        self.find_deserter(proc.job, now);
    }

    /// MPICH waits for such a rank where no server can tell it otherwise, so the job cannot go on.
    pub(super) fn find_deserter(&mut self, job: JobId, now: Instant) {
        if let Some(rank) = self.jobs.get(&job).and_then(Job::deserter) {
            self.strand(Proc { job, rank }, now);
            self.end(Signal::TERM, now);
        }
    }
}
