//! One prun command, from its request until its exit status.
//!
//! ```text
//! Waiting -> Searching -> ReadingSlots -> Active -> Closing -> Flushing -> Reporting -> Done
//! ```
//!
//! This file has those steps. `events` hands each message to the part that it is for, `admission`
//! takes jobs from the queue to their start, and `restarting` leads from a failed try to the next.
//! `shipping` adds two steps to a run that sends files to its nodes.

mod admission;
mod debugging;
mod events;
mod farming;
mod fences;
mod hang;
mod hosts;
mod input;
mod inspection;
mod job;
mod jobs;
mod limits;
mod log;
mod names;
mod outbox;
mod pulls;
mod queries;
mod rejoining;
mod restarting;
mod restarts;
mod services;
mod shipping;
mod spawn;
mod supervisor;
mod transfer;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pfexec::Signal;
use protocol::{DaemonId, Problem, RunDown};

use self::debugging::Debugging;
pub use self::hosts::Hosts;
use self::input::Input;
use self::inspection::Purpose;
use self::job::{KILL_TIMEOUT, Phase};
use self::jobs::Jobs;
use self::limits::TimeLimits;
pub use self::outbox::{Audience, Effect, Outbox};
use self::restarts::Restarts;
use self::services::Services;
use self::shipping::Shipping;
use self::supervisor::Supervisor;
use super::account::{Account, Milestone};
use super::clock::Clock;
use super::cluster::{Cluster, LOCAL};
use super::failure::Cause;
use super::farm::Farm;
use super::interface::{ClientAction, Printout};
use super::neighbors::Holding;
use super::restart::NoRestart;
use crate::request::{JobRequest, Policy};

/// After a signal or a time-out, how long to wait for a reader or a node that makes no progress.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);
/// The same while results are collected. A node is silent while it looks through a large copy.
const COLLECTING_STALL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    /// The daemons are starting.
    Waiting,
    /// The run keeps the daemons of a DVM or a farm up, and has no job.
    Hosting,
    /// A try has failed, and the next one is not due yet.
    Pausing,
    /// The nodes look for GPUs, if the job needs any.
    Searching,
    /// The nodes get their copies of the shipped files.
    Staging,
    /// The client reads the record of the slots that the user's other launches hold.
    ReadingSlots,
    /// Its jobs wait in the queue or have their slots.
    Active,
    /// A try has failed. The nodes send its last output, and clean up for the next one.
    Resetting,
    /// No rank is left. The nodes check their copies of the shipped files, and send the results.
    Collecting,
    /// No rank is left. The nodes send the last output and clean up.
    Closing,
    /// The client writes the last output. That can still fail the run.
    Flushing,
    Reporting,
    Done,
}

#[derive(Debug)]
pub struct Run {
    /// No other run on these hosts has this name.
    name: String,
    /// The job on the command line.
    request: Arc<JobRequest>,
    policy: Policy,
    state: State,
    hosts: Hosts,
    jobs: Jobs,
    supervisor: Supervisor,
    limits: TimeLimits,
    restarts: Restarts,
    /// The input of the job on the command line, between two tries.
    input: Input,
    /// Why the last try was not followed by another.
    no_restart: Option<NoRestart>,
    /// When the present try got its slots, counted from the start of prun.
    try_started: Duration,
    services: Services,
    shipping: Shipping,
    debugging: Debugging,
    account: Account,
    farm: Option<Box<Farm>>,
    /// The allocation is about to end.
    allocation_ends: bool,
    /// The daemons that have not reset the run yet, or those of a DVM that have not closed it.
    closing: BTreeSet<DaemonId>,
    /// The client has not written the address for PMIx tools yet.
    awaits_announcement: bool,
    awaits_report: bool,
    /// What the user's other launches held when the job on the command line was first placed.
    neighbors: Option<Vec<Holding>>,
    /// A signal of `--signal` that was due before there were ranks.
    early_alarm: Option<Signal>,
    /// The last signal that was only passed on to the ranks, and when it came.
    last_passed_on: Option<(Signal, Instant)>,
    /// When to begin the next try, or to stop waiting for the GPU search or the last output.
    deadline: Option<Duration>,
    out: Outbox,
}

impl Run {
    pub fn new(
        name: String,
        (request, policy): (Arc<JobRequest>, Policy),
        hosts: Hosts,
        out: Outbox,
        began: Instant,
    ) -> Self {
        Self {
            name,
            request,
            state: State::Waiting,
            hosts,
            jobs: Jobs::default(),
            supervisor: Supervisor::new(&policy, Clock::new(began)),
            restarts: Restarts::new(policy.restarts.clone()),
            input: Input::default(),
            no_restart: None,
            try_started: Duration::ZERO,
            limits: TimeLimits::new(&policy),
            policy,
            services: Services::default(),
            shipping: Shipping::default(),
            debugging: Debugging::default(),
            account: Account::default(),
            farm: None,
            allocation_ends: false,
            closing: BTreeSet::new(),
            awaits_announcement: false,
            awaits_report: false,
            neighbors: None,
            early_alarm: None,
            last_passed_on: None,
            deadline: None,
            out,
        }
    }

    pub fn request(&self) -> &JobRequest {
        &self.request
    }

    pub fn clock(&self) -> Clock {
        self.supervisor.clock
    }

    pub fn has_failed(&self) -> bool {
        !self.supervisor.outcome.is_success()
    }

    pub fn is_farm(&self) -> bool {
        self.policy.farm.is_some()
    }

    pub fn has_ended(&self) -> bool {
        self.state == State::Done
    }

    /// The run has ended, and its client has gone.
    pub fn can_be_dropped(&self) -> bool {
        self.state == State::Done && !self.out.has_client
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.out.poll()
    }

    /// When to call [`Self::advance`], if nothing happens before.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let of_jobs = self.jobs.all.values().filter_map(|job| job.deadline());
        let of_farm = self.farm.as_ref().and_then(|farm| farm.poll_timeout());
        let deadline =
            of_jobs.chain(of_farm).chain(self.limits.deadline()).chain(self.deadline).min();
        let times = [
            deadline.and_then(|deadline| self.clock().instant_of(deadline)),
            self.limits.hang.deadline().and_then(|deadline| self.clock().instant_of(deadline)),
            self.supervisor.poll_timeout(),
            self.services.poll_timeout(),
        ];
        times.into_iter().flatten().min().filter(|_| self.state != State::Done)
    }

    pub fn mark(&mut self, milestone: Milestone, now: Instant) {
        self.account.mark(milestone, self.clock().age(now));
    }

    pub fn print(&mut self, printout: Printout) {
        self.out.print(printout);
    }

    /// Records a failure, but does not end the run yet.
    pub fn record(&mut self, cause: Cause, host: &str) {
        self.supervisor.outcome.record(cause, None, Some(host));
    }

    pub fn fail(&mut self, cause: Cause, now: Instant) {
        let (supervisor, mut cx) = self.supervise(now);
        supervisor.fail(cause, None, &mut cx);
    }

    /// The daemons are exiting. If the run still needs them, it has failed.
    pub fn lose_dvm(&mut self, now: Instant) {
        if self.state < State::Closing {
            self.fail(Cause::DvmLost("it was stopped".into()), now);
        }
    }

    pub fn end(&mut self, now: Instant) {
        let (supervisor, mut cx) = self.supervise(now);
        supervisor.end(Signal::TERM, &mut cx);
    }

    fn supervise(&mut self, now: Instant) -> (&mut Supervisor, supervisor::Context<'_>) {
        let Self { supervisor, jobs, out, .. } = self;
        (supervisor, supervisor::Context { jobs, out, now })
    }

    fn serve(&mut self, now: Instant) -> (&mut Services, services::Context<'_>) {
        let Self { services, jobs, hosts, policy, out, .. } = self;
        (services, services::Context { jobs, hosts, policy, out, now })
    }

    /// Makes this the run that keeps a DVM up.
    pub fn host_dvm(&mut self) {
        self.state = State::Hosting;
    }

    /// Starts the run's work, once all daemons are up.
    pub fn begin(&mut self, cluster: &Cluster, now: Instant) {
        self.state = State::Searching;
        if self.policy.wants_tool_address {
            self.awaits_announcement = true;
            self.out.include(LOCAL);
            self.out.send(LOCAL, RunDown::AskToolAddress);
        }
        if let Some(search) =
            self.policy.farm.as_ref().map(|farm| &farm.gpus).or(self.request.gpus.as_ref())
        {
            self.hosts.find_gpus(search, cluster, &mut self.out);
            self.deadline = Some(self.clock().elapsed(now) + self.policy.launch_timeout);
        }
    }

    /// Takes each step whose condition now holds. It is called after every event, so that a flood
    /// of output cannot delay a deadline.
    pub fn advance(&mut self, cluster: &Cluster, now: Instant) {
        if self.state == State::Done {
            return;
        }
        self.check_deadlines(cluster, now);
        self.finish_inspections(cluster, now);
        if self.services.log.due.is_some_and(|due| due <= now) {
            self.services.log.flush(&mut self.out);
        }
        let (supervisor, mut cx) = self.supervise(now);
        supervisor.advance(&mut cx);
        if self.state < State::Resetting {
            self.advance_staging(now);
            self.admit_jobs(cluster, now);
            self.advance_debugging(now);
            self.services.pulls.advance(&self.jobs, &mut self.out);
            self.advance_farm(now);
            self.finish_jobs(cluster, now);
        }
        if self.state == State::Resetting {
            self.finish_reset(cluster, now);
        }
        if self.state == State::Collecting {
            self.advance_collecting(cluster);
        }
        if self.state == State::Closing && self.has_closed(cluster) {
            for id in std::mem::take(&mut self.jobs.all).into_keys() {
                self.out.request(Effect::Release(id));
            }
            self.services.log.flush(&mut self.out);
            (self.state, self.deadline) = (State::Flushing, None);
        }
        if self.state == State::Flushing && self.out.has_printed_all() {
            self.report(now);
        }
        if self.state >= State::Flushing {
            self.supervisor.print_failures(&mut self.out);
            if let Some(reason) = self.no_restart.take().filter(|it| *it != NoRestart::Cancelled) {
                self.out.print(Printout::NoRestart(reason));
            }
        }
        if self.state == State::Reporting && self.out.has_printed_all() && !self.awaits_report {
            self.state = State::Done;
            self.out.tell_client(ClientAction::Exit(self.supervisor.outcome.status()));
        }
        // Output is worth any wait, unless the user has asked for the end. Then it must keep
        // moving, and after a second Ctrl-C even that does not extend the wait.
        if (self.state >= State::Collecting || self.farm.is_some())
            && self.supervisor.is_cancelled()
        {
            let kept = self.deadline.filter(|_| self.supervisor.must_exit_at_once);
            let is_collecting = self.state == State::Collecting && self.out.has_printed_all();
            let timeout = if is_collecting { COLLECTING_STALL_TIMEOUT } else { STALL_TIMEOUT };
            self.deadline = kept.or(Some(self.clock().elapsed(now) + timeout));
        }
    }

    fn check_deadlines(&mut self, cluster: &Cluster, now: Instant) {
        let elapsed = self.clock().elapsed(now);
        let cause =
            self.limits.check(elapsed).or_else(|| self.limits.hang.check(&self.jobs, elapsed));
        if let Some(cause) = cause {
            let wants_stacks = self.policy.wants_stacks || matches!(cause, Cause::Hung(_));
            let (supervisor, mut cx) = self.supervise(now);
            supervisor.time_out(cause, &mut cx);
            match self.supervisor.state() {
                supervisor::State::Running => self.inspect(Purpose::Timeout, wants_stacks, now),
                _ => self.end(now),
            }
        }
        let silence = Cause::Silent { waited: self.policy.launch_timeout, refusal: None };
        let (mut late, mut lacks_files) = (Vec::new(), false);
        for job in self.jobs.all.values_mut() {
            match job.phase() {
                _ if job.deadline().is_none_or(|deadline| elapsed < deadline) => {}
                Phase::Stopping => self.supervisor.grace_ended(job, &mut self.out, now),
                Phase::Killing => {
                    late.extend(job.busy_daemons().map(|it| (it, Cause::Unkillable(KILL_TIMEOUT))))
                }
                _ => {
                    lacks_files |= !job.has_files();
                    for daemon in job.take_late() {
                        job.cannot_start(silence.clone(), daemon);
                        late.extend(job.spawner.is_none().then(|| (daemon, silence.clone())));
                    }
                }
            }
        }
        // A plain launch can wait for the reader of a FIFO. In a DVM that would hold up other jobs.
        if lacks_files && cluster.config.is_dvm {
            let waited = self.policy.launch_timeout.as_secs_f64();
            self.fail(
                Cause::Problem(Problem::OutputFile(format!("the output files within {waited} s"))),
                now,
            );
        }
        if self.deadline.take_if(|deadline| *deadline <= elapsed).is_some() {
            // One thread writes both streams of a farm, so both are about to be discarded. The
            // client prints these messages when it exits.
            if self.farm.is_some() && !self.out.has_printed_all() {
                self.supervisor.print_failures(&mut self.out);
            }
            match self.state {
                State::Searching => {
                    late.extend(self.hosts.searching().iter().map(|&it| (it, silence.clone())))
                }
                State::Pausing => self.end_pause(cluster, now),
                _ if self.out.discard_stalled() => {}
                State::Collecting => self.end_collecting(cluster),
                State::Closing => self.give_up_closing(cluster),
                _ => self.awaits_report = false,
            }
        }
        for (daemon, cause) in late {
            self.record(cause, cluster.name(daemon));
            self.await_lost_node(daemon, cluster.config.cut_timeout, now);
            // A DVM keeps the daemon, so nothing would end what is left on its node.
            if cluster.config.is_dvm {
                self.restarts.prohibit(NoRestart::Cancelled);
            }
            self.lose_copy(daemon, cluster);
            self.forget_daemon(daemon);
            self.out.give_up(daemon);
            self.end(now);
        }
    }

    /// Stops waiting for anything from a daemon.
    fn forget_daemon(&mut self, daemon: DaemonId) {
        self.forget_gdbs_on(daemon);
        self.hosts.stop_searching(daemon);
        self.services.inspections.forget_daemon(daemon);
        self.closing.remove(&daemon);
        self.jobs.all.values_mut().for_each(|job| job.forget_daemon(daemon, &mut self.out));
    }

    /// Drains the jobs whose ranks have ended. When that is all jobs, it closes the run.
    fn finish_jobs(&mut self, cluster: &Cluster, now: Instant) {
        let has_begun = self.supervisor.state() != supervisor::State::Waiting;
        let has_tasks = self.farm.as_ref().is_some_and(|farm| !farm.is_done());
        let is_pulled =
            self.services.pulls.awaits_drain(&self.jobs) && !self.supervisor.is_cancelled();
        if has_begun
            && !has_tasks
            && !is_pulled
            && !self.jobs.all.values().any(|job| job.has_ranks())
        {
            if !self.reset(cluster, now) {
                self.close(cluster, now);
            }
            return;
        }
        for (&id, job) in &mut self.jobs.all {
            if !matches!(job.phase(), Phase::Preparing | Phase::Draining) && !job.has_ranks() {
                job.drain(&mut self.out);
                self.jobs.fences.abandon(|fence| fence.spans(id));
                self.services.names.job_ended(id);
            }
        }
        for (id, _) in self.jobs.all.extract_if(.., |_, job| job.is_done()) {
            self.out.request(Effect::Release(id));
            self.out.tell_client(ClientAction::Forget(id));
        }
    }

    fn close(&mut self, cluster: &Cluster, now: Instant) {
        if self.account.times.contains_key(&Milestone::Ready) {
            self.mark(Milestone::LastExit, now);
            if self.request.common.reports_usage && !self.policy.is_in_farm {
                self.inspect(Purpose::Account, false, now);
            }
        }
        let (supervisor, mut cx) = self.supervise(now);
        supervisor.act_on_aborts(&mut cx);
        supervisor.end(Signal::TERM, &mut cx);
        self.limits.ranks_ended();
        if !self.begin_collecting() {
            self.close_on_nodes(cluster);
        }
    }

    fn close_on_nodes(&mut self, cluster: &Cluster) {
        self.jobs.all.values_mut().for_each(|job| job.await_drain());
        (self.state, self.deadline) = (State::Closing, None);
        match &self.out.audience {
            Audience::Cluster => self.out.request(Effect::Shutdown),
            Audience::Some(daemons) => {
                self.closing =
                    daemons.iter().copied().filter(|&it| cluster.is_linked(it)).collect();
                self.out.send_all(RunDown::Close);
            }
        }
    }

    fn has_closed(&self, cluster: &Cluster) -> bool {
        match self.out.audience {
            Audience::Cluster => cluster.is_closed(),
            Audience::Some(_) => self.closing.is_empty(),
        }
    }

    fn give_up_closing(&mut self, cluster: &Cluster) {
        self.closing.clear();
        if let Audience::Cluster = self.out.audience {
            cluster.linked().for_each(|daemon| self.out.give_up(daemon));
        }
    }

    fn report(&mut self, now: Instant) {
        self.mark(Milestone::End, now);
        self.account_for_try(now);
        let (outcome, views) = (&self.supervisor.outcome, self.policy.views);
        let (status, failures) = (outcome.status(), outcome.failures.clone());
        let account = Arc::new(Account { status, failures, ..std::mem::take(&mut self.account) });
        let printouts = [
            (views.usage && !account.usage.is_empty(), Printout::Usage(account.clone())),
            (views.statuses && !account.exits.is_empty(), Printout::Statuses(account.clone())),
            (views.xml, Printout::EndOfXml),
            (views.timing, Printout::Timing(account.clone())),
        ];
        for (_, printout) in printouts.into_iter().filter(|&(is_wanted, _)| is_wanted) {
            self.out.print(printout);
        }
        (self.state, self.awaits_report) = (State::Reporting, self.out.has_client);
        self.out.tell_client(ClientAction::Report(account));
    }
}
