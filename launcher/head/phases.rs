//! The steps from one phase to the next.

use std::sync::Arc;
use std::time::{Duration, Instant};

use pfexec::Signal;
use protocol::{Down, Plan, Warning};
use rmaps::{JobId, Proc};

use super::inspection::Purpose;
use super::job::Job;
use super::{Action, Cause, Head, Milestone, Phase, Printout, Reason, placement};
use crate::dvm::Member;

/// How long killed ranks may take to be reported, before their daemon counts as lost.
const KILL_PATIENCE: Duration = Duration::from_secs(5);
/// How long to wait for a stalled reader or link, once there is no reason to wait for ever.
const STALL: Duration = Duration::from_secs(1);

/// How long a failure waits for others to share its message.
const COMPANY: Duration = Duration::from_millis(500);

impl Head {
    pub(super) fn handle_timeout(&mut self, now: Instant) {
        match self.phase {
            Phase::Gathering | Phase::Preparing => {
                // After another host's failure the deadline is short, and says nothing of these.
                if self.outcome.is_success() {
                    let preparing = self.jobs.values().flat_map(Job::unprepared);
                    for daemon in Vec::from_iter(self.roster.starting().chain(preparing)) {
                        let name = self.roster.name(daemon);
                        let refusal = self.roster.refusal(daemon).map(|it| Reason::new(it, name));
                        let waited = self.policy.launch_timeout;
                        self.give_up_on(daemon, Cause::Silent { waited, refusal });
                    }
                }
                self.close();
            }
            Phase::Ending => {
                self.record_late_ranks();
                self.kill(now)
            }
            Phase::Killing => {
                for daemon in Vec::from_iter(self.jobs.values().flat_map(Job::busy)) {
                    self.give_up_on(daemon, Cause::Unkillable(KILL_PATIENCE));
                }
            }
            Phase::Closing | Phase::Flushing | Phase::Reporting => {
                self.deadline = None;
                if !self.is_unwanted() || !self.printer.discard_stalled(&mut self.actions) {
                    for daemon in Vec::from_iter(self.roster.linked()) {
                        self.disconnect(daemon);
                    }
                }
            }
            Phase::Running => self.act_on_aborts(now),
            Phase::Hosting | Phase::Done => {}
        }
    }

    /// After a signal or a time-out, ranks that outlast the grace may lose a checkpoint. After a
    /// failure the user has a message already, and with `--grace 0` expects no checkpoint.
    fn record_late_ranks(&mut self) {
        let was_asked = self.is_unwanted()
            || self.outcome.failures.iter().any(|it| matches!(it.cause, Cause::DaemonSignalled(_)));
        if !was_asked || self.policy.grace.is_zero() {
            return;
        }
        for (&id, job) in &self.jobs {
            for daemon in job.busy() {
                for rank in job.living_on(daemon) {
                    let cause = Cause::KilledAfterGrace(self.policy.grace);
                    self.outcome.record(cause, Some(Proc { job: id, rank }), job.host_of(daemon));
                }
            }
        }
    }

    /// The ranks are asked what they wait for, before they are ended.
    pub(super) fn run_out_of_time(&mut self, now: Instant) {
        self.time_limit = None;
        self.act_on_aborts(now);
        self.outcome.record(Cause::TimedOut(self.policy.timeout.unwrap_or_default()), None, None);
        match self.phase {
            Phase::Running => self.inspect(Purpose::Timeout, self.policy.wants_stacks, now),
            _ => self.end(Signal::TERM, now),
        }
    }

    /// The user wants prun gone, by a signal or by a time limit.
    fn is_unwanted(&self) -> bool {
        self.interrupt.is_some() || (self.policy.timeout.is_some() && self.time_limit.is_none())
    }

    /// Takes each step whose condition now holds.
    pub(super) fn advance(&mut self, now: Instant) {
        self.advance_inspections(now);
        if self.logbook.due.is_some_and(|due| due <= now) {
            self.log_repeats();
        }
        if self.phase == Phase::Gathering && self.roster.is_complete() {
            self.place(now);
        }
        if self.phase == Phase::Preparing && self.jobs.values().all(Job::is_prepared) {
            self.start(now);
        }
        self.advance_spawns(now);
        if (Phase::Running..Phase::Closing).contains(&self.phase) {
            if self.jobs.values().all(Job::has_ended) {
                self.mark(Milestone::LastExit, now);
                if self.spec.common.reports_usage {
                    self.inspect(Purpose::Account, false, now);
                }
                self.close()
            } else {
                self.forget_ended_jobs()
            }
        }
        if self.phase == Phase::Closing && self.roster.is_closed() {
            self.enter(Phase::Flushing, None);
            self.log_repeats();
        }
        if self.phase == Phase::Flushing && self.printer.is_idle() {
            self.phase = Phase::Reporting;
            self.render_account(now);
        }
        // A job that goes on has its failures told meanwhile. The last output may fail to be written only at the end.
        let goes_on = self.policy.keep_going && self.phase == Phase::Running && !self.is_unwanted();
        self.news_due =
            (goes_on && self.outcome.has_news()).then(|| self.news_due.unwrap_or(now + COMPANY));
        if self.phase >= Phase::Flushing || self.news_due.take_if(|due| *due <= now).is_some() {
            for failure in self.outcome.take_explanations() {
                self.printer.notify(Printout::Failure(failure), &mut self.actions);
            }
        }
        if self.phase == Phase::Reporting && self.printer.is_idle() && !self.awaits_report {
            self.enter(Phase::Done, None);
            self.actions.push_back(Action::Exit(self.outcome.status()));
        }
        // Output is worth any wait, unless the user wants prun gone. A link that has said farewell is not.
        let is_impatient =
            self.is_unwanted() || (self.phase == Phase::Closing && self.roster.all_said_farewell());
        if is_impatient && (Phase::Closing..Phase::Done).contains(&self.phase) {
            self.deadline = self.deadline.filter(|_| self.hurried).or(Some(now + STALL));
        }
    }

    fn place(&mut self, now: Instant) {
        self.actions.push_back(Action::Progress(0));
        if !self.outcome.is_success() {
            return self.close();
        }
        self.mark(Milestone::HostsUp, now);
        if self.policy.is_set {
            let (nodes, _) = placement::nodes(&self.roster);
            let members = nodes.iter().map(|node| (node.daemon, Member::new(node, &self.spec)));
            self.actions.push_back(Action::Host(members.collect()));
            return self.enter(Phase::Hosting, None);
        }
        let placed = match placement::plan(
            self.next_job,
            &self.name,
            &self.spec,
            None,
            &self.roster,
            &self.jobs,
        ) {
            Ok(placed) => Arc::new(placed),
            Err(cause) => return self.refuse(cause),
        };
        self.account.placed = Some(placed.clone());
        for view in self.spec.views.list() {
            self.printer.notify(Printout::View(view, placed.clone()), &mut self.actions);
        }
        if !placed.lacking_cpus.is_empty() {
            let warning = Printout::Warning(Warning::CpusMissing, placed.lacking_cpus.clone());
            self.printer.notify(warning, &mut self.actions);
        }
        if self.spec.views.dry_run {
            return self.close();
        }
        self.prepare(placed.plan.clone());
        self.enter(Phase::Preparing, Some(now + self.policy.launch_timeout));
    }

    pub(super) fn prepare(&mut self, plan: Arc<Plan>) {
        self.next_job.0 += 1;
        self.actions.extend([
            Action::Open(plan.clone()),
            Action::Broadcast(Down::Run(super::RUN, protocol::RunDown::Prepare(plan.clone()))),
        ]);
        self.jobs.insert(plan.job, Job::new(plan));
    }

    fn start(&mut self, now: Instant) {
        if !self.outcome.is_success() {
            return self.close();
        }
        self.mark(Milestone::Ready, now);
        self.actions.push_back(Action::Send(
            super::LOCAL,
            Down::Run(super::RUN, protocol::RunDown::AdmitTools),
        ));
        self.start_job(JobId::FIRST);
        if let Some(signal) = self.alarm {
            self.signal_ranks(signal);
        }
        self.enter(Phase::Running, None);
    }

    pub(super) fn start_job(&mut self, id: JobId) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        for (warning, hosts) in std::mem::take(&mut job.warnings) {
            self.printer.notify(Printout::Warning(warning, hosts), &mut self.actions);
        }
        let wiring = job.wiring(&self.roster);
        self.actions.extend([
            Action::EmptyFiles,
            Action::Broadcast(Down::Run(super::RUN, protocol::RunDown::Start(id, wiring.into()))),
        ]);
        self.input.start(&job.plan, &mut self.actions);
        if self.stopped.is_some() {
            self.signal_ranks(Signal::TSTP);
        }
    }

    pub(super) fn refuse(&mut self, cause: Cause) {
        self.outcome.record(cause, None, None);
        self.close();
    }

    /// Ends the job, if that has not begun. Ranks get `signal`, and their grace.
    pub(super) fn end(&mut self, signal: Signal, now: Instant) {
        match self.phase {
            Phase::Gathering | Phase::Hosting | Phase::Preparing => self.close(),
            Phase::Running => {
                self.resume(now);
                self.signal_ranks(signal);
                self.enter(Phase::Ending, Some(now + self.policy.grace));
            }
            _ => {}
        }
    }

    pub(super) fn kill(&mut self, now: Instant) {
        if self.phase == Phase::Ending {
            self.signal_ranks(Signal::KILL);
            self.enter(Phase::Killing, Some(now + KILL_PATIENCE));
        }
    }

    pub(super) fn close(&mut self) {
        self.actions.push_back(Action::Progress(0));
        for daemon in Vec::from_iter(self.roster.starting()) {
            self.disconnect(daemon);
        }
        self.actions.push_back(Action::Broadcast(Down::Shutdown));
        self.enter(Phase::Closing, None);
    }
}
