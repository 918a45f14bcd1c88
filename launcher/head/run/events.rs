//! Handing each message from a run's client and nodes to the part of the run that it is for.

use std::ffi::OsStr;
use std::time::{Duration, Instant};

use pfexec::{Exit, Signal};
use pmix::{Fate, Order, Stage};
use prm::plm::{Kind, LinkError};
use protocol::{App, DaemonId, Problem, RunDown, RunUp, Stream};
use rmaps::{JobId, Proc, Rank};

use super::inspection::Purpose;
use super::outbox::Audience;
use super::{Run, State, supervisor};
use crate::head::account::{HostAccount, Milestone};
use crate::head::cluster::{Cluster, LOCAL};
use crate::head::control::{HostState, JobView, Overview, Request};
use crate::head::failure::{Cause, Exception, Reason};
use crate::head::interface::{ClientAction, ClientEvent, Printout, WriteError};
use crate::head::restart::NoRestart;
use crate::head::task::Stop;
use crate::request::Asker;
use crate::status;

/// Each node reports a signal from the scheduler. Equal reports within this time count as one.
const SCHEDULER_SIGNAL_INTERVAL: Duration = Duration::from_secs(1);

impl Run {
    pub fn handle_client(&mut self, event: ClientEvent, cluster: &Cluster, now: Instant) {
        match event {
            ClientEvent::Failed(problem) => self.fail(Cause::Problem(problem), now),
            ClientEvent::Signal(signal) => self.handle_signal(signal, now),
            ClientEvent::Alarm(signal) if self.farm.is_some() => {
                self.signal_tasks(signal, None, now)
            }
            ClientEvent::Alarm(signal) => {
                self.restarts.prohibit(NoRestart::Signalled(signal));
                match self.supervisor.state() {
                    supervisor::State::Waiting => self.early_alarm = Some(signal),
                    _ => self.jobs.signal(signal, &mut self.out),
                }
            }
            ClientEvent::Warned(signal) => self.handle_scheduler_signal(signal, now),
            ClientEvent::Opened(id, Ok(())) => {
                _ = self.jobs.all.entry(id).and_modify(|job| job.files_opened())
            }
            ClientEvent::Announced(Ok(())) => self.awaits_announcement = false,
            ClientEvent::SlotRecord(held) => self.slot_record_read(held, now),
            ClientEvent::Opened(_, Err(reason)) | ClientEvent::Announced(Err(reason)) => {
                self.fail(Cause::Problem(Problem::OutputFile(reason)), now)
            }
            ClientEvent::Printed(stream, Ok(())) => self.out.printed(stream),
            ClientEvent::Printed(stream, Err(error)) => {
                match error {
                    WriteError::TaskOutput(..) | WriteError::TaskLog(_) => self.out.printed(stream),
                    _ => self.out.discard(stream),
                }
                self.fail(error.cause(stream), now);
            }
            ClientEvent::Input(piece) => {
                self.input.forward(JobId::FIRST, &piece, &mut self.out);
                for (&id, job) in &mut self.jobs.all {
                    job.input.forward(id, &piece, &mut self.out);
                }
            }
            ClientEvent::TimeLeft(time_left) => {
                let (services, mut cx) = self.serve(now);
                services.handle_time_left(time_left, &mut cx);
            }
            ClientEvent::Spawn(spawner, spawn, hosts) => {
                self.request_spawn((spawner, spawn), hosts, cluster, now)
            }
            ClientEvent::Control(number, Request::Inspect { wants_stacks }) => {
                self.inspect(Purpose::Control(number), wants_stacks, now)
            }
            ClientEvent::Control(number, Request::Signal(signal)) => {
                self.handle_signal(if signal == Signal::STOP { Signal::TSTP } else { signal }, now);
                self.answer(number, now);
            }
            ClientEvent::Control(number, Request::AwaitStart { .. }) if self.is_farm() => {
                self.answer(number, now)
            }
            ClientEvent::Control(number, Request::AwaitStart { restarts }) => {
                self.debugging.await_start(number, restarts)
            }
            ClientEvent::Control(number, Request::Release) => {
                self.answer(number, now);
                self.release_all();
            }
            ClientEvent::Gdb(session, ranks, order) => self.order_gdb(session, &ranks, &order),
            ClientEvent::Typed(rank, typed) => self.type_into(rank, typed),
            ClientEvent::Tasks(batch) => _ = self.farm(now).map(|farm| farm.add_tasks(batch)),
            ClientEvent::Ship(reply) => self.handle_ship_reply(reply, cluster, now),
            ClientEvent::AllocationEnds => {
                self.allocation_ends = true;
                self.farm(now).into_iter().for_each(|farm| farm.stop(Stop::AllocationEnds));
            }
            ClientEvent::Reported(result) => {
                self.awaits_report = false;
                if let Err(reason) = result {
                    self.fail(Cause::Unreported(reason), now);
                }
            }
            ClientEvent::PrintReport(account) => {
                self.awaits_report = false;
                self.out.print(Printout::Report(account));
            }
        }
    }

    /// The client was killed, so the ranks are killed too.
    pub fn lose_client(&mut self, now: Instant) {
        (self.out.has_client, self.awaits_report) = (false, false);
        self.out.discard(Stream::Stdout);
        self.out.discard(Stream::Stderr);
        self.handle_signal(Signal::KILL, now);
    }

    pub fn handle_signal(&mut self, signal: Signal, now: Instant) {
        self.restarts.signalled(signal);
        if !signal.asks_to_end() && signal != Signal::CONT {
            self.last_passed_on = Some((signal, now));
        }
        if !signal.asks_to_end() && signal != Signal::KILL {
            self.signal_tasks(signal, None, now);
        }
        let (supervisor, mut cx) = self.supervise(now);
        supervisor.handle_signal(signal, &mut cx);
    }

    /// `sbatch --signal` and `scancel --signal` reach a job's steps, but not its batch script. The
    /// ranks on the launcher's node run below that script, so the signal is passed on to them.
    pub fn handle_scheduler_signal(&mut self, signal: Signal, now: Instant) {
        self.restarts.signalled(signal);
        if self
            .last_passed_on
            .is_none_or(|(last, then)| last != signal || now - then > SCHEDULER_SIGNAL_INTERVAL)
        {
            self.last_passed_on = Some((signal, now));
            self.jobs.all.values().for_each(|job| job.signal_on(LOCAL, signal, &mut self.out));
            self.signal_tasks(signal, Some(LOCAL), now);
        }
    }

    pub fn handle_node(
        &mut self,
        daemon: DaemonId,
        message: RunUp,
        cluster: &Cluster,
        now: Instant,
    ) {
        let Some(message) = self.pass_to_farm(daemon, message, now) else { return };
        let host = cluster.name(daemon);
        match message {
            RunUp::Gpus(gpus) => self.hosts.gpus_found(daemon, gpus, cluster),
            RunUp::Prepared(id, result) => match (self.jobs.all.get_mut(&id), result) {
                (Some(job), Ok(mut readiness)) => {
                    self.hosts.inventories.insert(daemon, std::mem::take(&mut readiness.inventory));
                    job.node_prepared(daemon, *readiness);
                }
                (Some(job), Err(problem)) => job.cannot_start(Cause::Problem(problem), daemon),
                (None, _) => {}
            },
            RunUp::NotStarted(proc, problem) => {
                let (supervisor, mut cx) = self.supervise(now);
                supervisor.rank_failed(proc, Cause::Problem(problem), &mut cx);
                supervisor.remove_ended_rank(proc, Stage::Started, &mut cx);
            }
            RunUp::Exited(proc, exit, stage) => self.handle_exit(proc, exit, stage, now),
            RunUp::ExitedCleanly(job, ranks, stage) => {
                for rank in ranks.iter().map(Rank) {
                    self.handle_exit(Proc { job, rank }, Exit::Code(0), stage, now);
                }
            }
            RunUp::Used(proc, usage) if self.is_accounted(proc.job) => {
                self.account.usage.insert(proc.rank, usage);
            }
            RunUp::Used(..) => {}
            RunUp::Exception { proc, text, written } => {
                let host = self.jobs.host_with(proc).unwrap_or(host).into();
                self.supervisor.outcome.record_exception(Exception { proc, host, text, written })
            }
            RunUp::Tripped { proc, trip, is_fatal: false } => {
                self.services.log.warn(proc, trip, &mut self.out, now)
            }
            RunUp::Tripped { proc, trip, is_fatal: true } => {
                let (supervisor, mut cx) = self.supervise(now);
                supervisor.rank_failed(proc, Cause::Tripped(trip), &mut cx);
                if supervisor.goes_on() {
                    let rank = (proc.rank.0..proc.rank.0 + 1).into();
                    cx.out.send(daemon, RunDown::SignalSome(proc.job, rank, Signal::KILL));
                }
            }
            RunUp::Quiet { job, is_quiet } => {
                self.limits.hang.set_quiet((job, daemon), is_quiet, self.clock().elapsed(now))
            }
            RunUp::MemoryKillNear(proc) => self.supervisor.outcome.note_memory_kill(proc, host),
            RunUp::Crashed(proc, crash) => {
                let host = self.jobs.host_with(proc).unwrap_or(host);
                self.supervisor.outcome.note_crash(proc, host, *crash)
            }
            RunUp::Inspected(serial, state) => {
                self.services.inspections.answered(serial, daemon, *state)
            }
            RunUp::Defaults(settings) => {
                for setting in settings.into_iter().filter(|it| self.services.is_first_time(it)) {
                    self.out.print(Printout::Default(setting, host.into()));
                }
            }
            RunUp::Warning(warning) => self.services.warn_once(warning, host, &mut self.out),
            RunUp::Server(report) => self.handle_report((daemon, host), report, now),
            RunUp::Output(output) => {
                self.services.pulls.copy(&output, &mut self.out);
                self.out.print_output(daemon, output);
            }
            RunUp::InputDelivered { job, wanted } => {
                let job = self.jobs.all.entry(job);
                job.and_modify(|job| job.input.passed_on(daemon, wanted, &mut self.out));
            }
            RunUp::ToolAddress(Ok(uri)) => self.out.tell_client(ClientAction::AnnounceTools(uri)),
            RunUp::ToolAddress(Err(reason)) => {
                self.fail(Cause::Problem(Problem::OutputFile(reason)), now)
            }
            RunUp::Held(job) => self.debugging.node_held(job, daemon),
            RunUp::Gdb(session, rank, event) => self.handle_gdb(session, rank, event),
            RunUp::StepLost(job, reason) => {
                self.lose_steps(daemon, |id| id == job, &LinkError::other(reason), host, now)
            }
            RunUp::Finished(job) => {
                _ = self.jobs.all.entry(job).and_modify(|job| job.node_finished(daemon))
            }
            RunUp::Ship(report) => self.handle_ship_report(daemon, report, cluster),
            RunUp::Closed => self.forget_daemon(daemon),
            RunUp::TaskEnded(..) | RunUp::FromInnerLaunch(..) => {}
        }
    }

    /// Handles the reports of a node's PMIx server that can end the run, and passes on the others.
    fn handle_report(&mut self, from: (DaemonId, &str), report: pmix::Report, now: Instant) {
        use pmix::Report::*;
        self.account.wire_up_messages += u64::from(matches!(report, Enter(..) | Tell(..)));
        let (supervisor, mut cx) = self.supervise(now);
        match report {
            Aborted { proc, code, message } => {
                supervisor.rank_aborted(proc, Cause::Aborted { code, message }, &mut cx)
            }
            NeedsAll(id) => {
                cx.jobs.all.entry(id).and_modify(|job| job.needs_all = true);
                supervisor.check_all_connected(id, &mut cx);
            }
            Awaited(proc) => supervisor.fail_awaited_rank(proc, &mut cx),
            UnservedProtocol(proc, what) => {
                supervisor.rank_failed_fatally(proc, Cause::UnservedProtocol(what), &mut cx)
            }
            Enter(fence, data) => match cx.jobs.enter_fence(from.0, fence, data, cx.out) {
                Ok(true) => self.mark(Milestone::FirstFence, now),
                Ok(false) => {}
                Err(ended) => supervisor.fail_awaited_rank(ended, &mut cx),
            },
            Withdraw(fence) => cx.jobs.leave_fence(from.0, fence, cx.out),
            Tell(daemon, message) => cx.out.send(daemon, RunDown::Server(Order::Peer(message))),
            Notify(event) => cx.jobs.announce(event.source.job, Order::Event(event), cx.out),
            UnknownJob(namespace) => cx.jobs.introduce(namespace, from.0, cx.out),
            WantsEndings => self.services.announces_exits = true,
            Refused(what) => {
                self.services.warn_once(protocol::Warning::Unserved(what), from.1, &mut self.out)
            }
            MissedHold(job, missed) => self.miss_hold(job, missed, from.1),
            ReleaseHeld(jobs) => jobs.into_iter().for_each(|job| self.release(job)),
            Pulled(jobs) => self.services.pulls.jobs = jobs,
            SlowTool => self.services.warn_once(protocol::Warning::SlowTool, from.1, &mut self.out),
            Ask(id, proc, question) => {
                let (services, mut cx) = self.serve(now);
                services.handle_question(Asker { daemon: from.0, id, proc }, question, &mut cx);
            }
        }
    }

    /// Usage is recorded only for the job on the command line.
    fn is_accounted(&self, job: JobId) -> bool {
        self.request.common.reports_usage
            && self.account.placed.as_ref().is_some_and(|it| it.plan.job == job)
    }

    fn handle_exit(&mut self, proc: Proc, exit: Exit, stage: Stage, now: Instant) {
        self.mark(Milestone::FirstExit, now);
        self.limits.hang.rank_ended(self.clock().elapsed(now));
        if self.is_accounted(proc.job) {
            self.account.exits.insert(proc.rank, exit);
        }
        if self.services.announces_exits && exit == Exit::Code(0) && stage != Stage::Initialized {
            self.jobs.announce(proc.job, Order::Ended(proc, Fate::Finished), &mut self.out);
        }
        self.services.names.rank_ended(proc);
        let (supervisor, mut cx) = self.supervise(now);
        supervisor.rank_exited(proc, exit, stage, &mut cx);
    }

    /// Whether the loss of a daemon matters to the run. Until its job is placed, a plain launch needs
    /// every daemon that it may use.
    fn depends_on(&self, daemon: DaemonId, cluster: &Cluster) -> bool {
        let needs_all = matches!(self.out.audience, Audience::Cluster)
            && self.state != State::Hosting
            && self.supervisor.state() == supervisor::State::Waiting
            && self.hosts.may_use(daemon, cluster);
        needs_all || self.jobs.all.values().any(|job| job.is_on(daemon))
    }

    pub fn handle_daemon_signal(
        &mut self,
        daemon: DaemonId,
        signal: Signal,
        cluster: &Cluster,
        now: Instant,
    ) {
        // A scheduler that ends a plain launch's allocation may reach an idle daemon first.
        let is_plain = !cluster.config.is_dvm;
        if self.farm.is_some() {
            self.lose_farm_node(
                (daemon, cluster.name(daemon)),
                Cause::DaemonSignalled(signal),
                signal,
                now,
            );
        } else if self.depends_on(daemon, cluster) || is_plain {
            self.restarts.prohibit(NoRestart::Signalled(signal));
            let (supervisor, mut cx) = self.supervise(now);
            supervisor.daemon_signalled((daemon, cluster.name(daemon)), signal, &mut cx);
        }
    }

    /// The link to a daemon has closed. There is an `error` unless that was expected.
    pub fn lose_daemon(
        &mut self,
        daemon: DaemonId,
        error: Option<&LinkError>,
        cluster: &Cluster,
        now: Instant,
    ) {
        if let Some(error) = error.filter(|_| self.depends_on(daemon, cluster)) {
            self.lose_steps(daemon, |_| true, error, cluster.name(daemon), now);
        }
        if error.is_some() && self.state < State::Closing && self.hosts.is_spare(daemon, cluster) {
            let host = cluster.name(daemon).into();
            self.out.print(Printout::Warning(protocol::Warning::SpareLost, vec![host]));
        }
        // If its link only fell silent, the node does not know of that until its own time-out.
        let is_cut_off = error.is_none_or(|it| it.kind == Kind::Silent);
        let timeout = if is_cut_off { cluster.config.cut_timeout } else { Duration::ZERO };
        self.await_lost_node(daemon, timeout, now);
        self.lose_farm_daemon((daemon, cluster.name(daemon)), error, now);
        self.lose_copy(daemon, cluster);
        self.forget_daemon(daemon);
    }

    /// The ranks of some jobs on one node are gone, and will not be reported one by one.
    fn lose_steps(
        &mut self,
        daemon: DaemonId,
        is_lost: impl Fn(JobId) -> bool,
        error: &LinkError,
        host: &str,
        now: Instant,
    ) {
        let cause = Cause::Lost(Reason::new(error, host));
        self.record(cause.clone(), host);
        let mut ranks = Vec::new();
        for (&id, job) in
            self.jobs.all.iter_mut().filter(|(id, job)| is_lost(**id) && job.is_on(daemon))
        {
            job.cannot_start(cause.clone(), daemon);
            ranks.extend(job.living_on(daemon).map(|rank| Proc { job: id, rank }));
            job.forget_ranks_on(daemon, &mut self.out);
        }
        if !self.supervisor.goes_on() {
            return self.end(now);
        }
        self.limits.hang.rank_ended(self.clock().elapsed(now));
        for proc in ranks {
            self.jobs.announce_failure(proc, status::SYSTEM, &mut self.out);
            let job = self.jobs.all.entry(proc.job);
            job.and_modify(|job| job.rank_ended(proc.rank, Stage::Initialized, &mut self.out));
            self.services.names.rank_ended(proc);
        }
    }

    pub(super) fn inspect(&mut self, purpose: Purpose, wants_stacks: bool, now: Instant) {
        let daemons = self.jobs.daemons();
        self.services.inspections.start(purpose, wants_stacks, daemons, &mut self.out, now);
    }

    /// Passes the results of finished inspections to whoever asked for them.
    pub(super) fn finish_inspections(&mut self, cluster: &Cluster, now: Instant) {
        while let Some((purpose, states)) = self.services.inspections.poll_done(now) {
            let named = |(daemon, state)| HostState { host: cluster.name(daemon).into(), state };
            match purpose {
                Purpose::Timeout => {
                    self.supervisor
                        .outcome
                        .describe_timeout(states.into_iter().map(named).collect());
                    self.end(now);
                }
                Purpose::Account => {
                    let inventories = &self.hosts.inventories;
                    let account = |(daemon, state): (DaemonId, Option<protocol::NodeState>)| {
                        Some(HostAccount {
                            host: cluster.name(daemon).into(),
                            machine: state?.machine,
                            interfaces: cluster.interfaces(daemon).into(),
                            devices: inventories.get(&daemon)?.devices.clone(),
                        })
                    };
                    self.account.hosts = states.into_iter().filter_map(account).collect();
                }
                Purpose::Control(number) => {
                    let overview = self.overview(states.into_iter().map(named).collect(), now);
                    self.out.tell_client(ClientAction::Answer(number, overview));
                }
                Purpose::Inquiry(mut inquiry) => {
                    inquiry.states = states.into_iter().map(named).collect();
                    let (services, mut cx) = self.serve(now);
                    services.continue_inquiry(inquiry, &mut cx);
                }
            }
        }
    }

    /// Answers a request of `prun-ctl` that needs nothing from the nodes.
    pub(super) fn answer(&mut self, number: u64, now: Instant) {
        let overview = self.overview(Vec::new(), now);
        self.out.tell_client(ClientAction::Answer(number, overview));
    }

    fn overview(&mut self, hosts: Vec<HostState>, now: Instant) -> Overview {
        let command = |apps: &[App]| {
            let programs = apps.iter().map(|app| app.command.join(OsStr::new(" ")));
            Vec::from_iter(programs).join(OsStr::new(" : ")).display().to_string()
        };
        let jobs = self.jobs.all.values().map(|job| &job.plan).map(|plan| JobView {
            id: plan.job,
            namespace: plan.namespace.clone(),
            size: plan.layout.size(),
            command: command(&plan.apps),
            programs: Vec::from_iter(plan.apps.iter().zip(plan.layout.apps()).map(
                |(app, ranks)| {
                    (ranks.len() as u32, app.command[0].clone(), app.directory.path().into())
                },
            )),
        });
        let state = match (self.supervisor.state(), &self.policy.dvm) {
            _ if self.clock().is_paused() => "stopped".into(),
            (supervisor::State::Waiting, Some(dvm)) if self.limits.is_queued() => {
                format!("waiting for slots of the DVM {dvm}")
            }
            _ if matches!(self.state, State::Resetting | State::Pausing) => "restarting".into(),
            (supervisor::State::Waiting, _) if self.farm.is_none() => "starting".into(),
            (supervisor::State::Running, _) if self.debugging.is_holding() => "held".into(),
            (supervisor::State::Waiting | supervisor::State::Running, _) => "running".into(),
            (supervisor::State::Ending, _) => "ending".into(),
        };
        let (command, age) = (command(&self.request.apps), self.clock().age(now));
        let jobs = jobs.collect();
        Overview {
            command,
            state,
            age,
            restarts: self.restarts.count,
            try_age: age.saturating_sub(self.try_started),
            is_held: self.debugging.is_holding(),
            jobs,
            hosts,
            farm: self.farm(now).map(|farm| farm.view()),
        }
    }
}
