//! The head's state machine: it gathers the nodes, runs the job on them, and settles the outcome.
//!
//! ```text
//! Gathering -> Preparing -> Running -> (Ending -> Killing) -> Closing -> Reporting
//! ```
//!
//! A failure or a signal before `Running` goes straight to `Closing`, and no rank starts.

mod endings;
mod fences;
mod input;
mod job;
mod names;
mod outcome;
mod output;
mod placement;
mod reports;
mod roster;
mod service;
mod signals;
mod spawn;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use daemon::plan::Plan;
use daemon::protocol::{DaemonId, Down, Output, Problem, Stream, Up, Warning};
use pfexec::Signal;
use prm::hosts::Host;
use rmaps::{JobId, Proc};

use self::fences::Fences;
use self::input::Input;
use self::job::Job;
use self::names::Names;
use self::outcome::Outcome;
pub use self::outcome::{Cause, Failure, Reason, status};
use self::output::Printer;
pub use self::placement::{Placed, Room};
pub use self::roster::LOCAL;
use self::roster::Roster;
use self::service::Asker;
use self::spawn::Spawns;
use crate::display::View;
use crate::spec::{JobSpec, ListedHost, Policy};

/// How long killed ranks may take to be reported, before their daemon counts as lost.
const KILL_PATIENCE: Duration = Duration::from_secs(5);
/// How long to wait for a stalled reader or link, once there is no reason to wait for ever.
const STALL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub enum Event {
    Node(DaemonId, Up),
    /// The host is the launcher's own machine, so no daemon was started.
    IsLocal(DaemonId),
    /// The host refused for this reason, and is being tried again.
    Refused(DaemonId, String),
    /// The link has closed, or could not be made, with these last words.
    Closed(DaemonId, String),
    /// No daemon can be started, or no file for the output made.
    Hopeless(Problem),
    Signal(Signal),
    /// The allocation is about to end, and ranks asked for this signal then.
    Alarm(Signal),
    /// The oldest [`Action::Print`] to this stream is done.
    Printed(Stream, io::Result<()>),
    Input(Option<Bytes>),
    /// The time that the allocation has left, if the scheduler tells.
    Clock(Option<Duration>),
    Timeout,
}

#[derive(Debug)]
pub enum Action {
    /// Start daemons.
    Connect(Vec<(DaemonId, Host)>),
    /// Give up on a daemon. No event need follow.
    Disconnect(DaemonId),
    Send(DaemonId, Down),
    Broadcast(Down),
    /// How many hosts are still to answer.
    Progress(usize),
    /// Make the files for this job's output.
    Open(Arc<Plan>),
    Print(Printout),
    /// Answer with one [`Event::Input`].
    ReadInput,
    /// Answer with one [`Event::Clock`].
    ReadClock,
    Exit(u8),
}

#[derive(Debug)]
pub enum Printout {
    Output(Output, Arc<Plan>),
    Warning(Warning, Vec<String>),
    Failure(Failure),
    View(View, Arc<Placed>),
}

impl Printout {
    pub fn stream(&self) -> Stream {
        match self {
            Self::Output(output, _) => output.stream,
            Self::View(view, _) => view.stream(),
            _ => Stream::Stderr,
        }
    }
}

type Actions = VecDeque<Action>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Gathering,
    Preparing,
    Running,
    /// Ranks have been asked to end.
    Ending,
    Killing,
    /// Ranks are gone. Nodes deliver their last output and clean up.
    Closing,
    Reporting,
    Done,
}

#[derive(Debug)]
pub struct Head {
    phase: Phase,
    /// When the present phase runs out of patience.
    deadline: Option<Instant>,
    /// When `--timeout` runs out.
    time_limit: Option<Instant>,
    policy: Policy,
    /// Since when Ctrl-Z has stopped the job.
    stopped: Option<Instant>,
    /// The last signal that asked prun to end.
    interrupt: Option<(Signal, Instant)>,
    /// After a second Ctrl-C, not even output that is moving is waited for.
    hurried: bool,
    /// An alarm that came before there were ranks.
    alarm: Option<Signal>,
    /// Unique to this run, on all its hosts.
    name: String,
    roster: Roster,
    /// That of the first job.
    spec: JobSpec,
    jobs: BTreeMap<JobId, Job>,
    next_job: JobId,
    spawns: Spawns,
    fences: Fences,
    names: Names,
    /// Queries that wait for the scheduler.
    clock_readers: Vec<(Asker, Vec<pmix::Query>)>,
    /// Some rank wants to hear of every other's end.
    reports_endings: bool,
    /// What ranks asked for in vain. The user hears of each once.
    refusals: BTreeSet<String>,
    /// Aborts that have not been acted on yet.
    aborts: Vec<(Proc, Cause)>,
    printer: Printer,
    input: Input,
    outcome: Outcome,
    actions: Actions,
}

impl Head {
    /// The work starts with the check-in of the [`LOCAL`] node.
    pub fn new(name: String, hosts: Vec<ListedHost>, job: JobSpec, policy: Policy) -> Self {
        Self {
            phase: Phase::Gathering,
            deadline: None,
            time_limit: None,
            stopped: None,
            interrupt: None,
            hurried: false,
            alarm: None,
            name,
            printer: Printer::new(hosts.len()),
            roster: Roster::new(hosts, policy.own_daemon),
            policy,
            spec: job,
            next_job: JobId::FIRST,
            spawns: Spawns::default(),
            fences: Fences::default(),
            names: Names::default(),
            clock_readers: Vec::new(),
            reports_endings: false,
            refusals: BTreeSet::new(),
            jobs: BTreeMap::new(),
            aborts: Vec::new(),
            input: Input::default(),
            outcome: Outcome::default(),
            actions: Actions::new(),
        }
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When to deliver [`Event::Timeout`], if nothing comes before.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let time_limit = self.time_limit.filter(|_| self.phase <= Phase::Running);
        self.deadline
            .into_iter()
            .chain(time_limit)
            .chain(self.spawns.deadline())
            .min()
            .filter(|_| self.stopped.is_none())
    }

    pub fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Node(daemon, message) if self.roster.is_linked(daemon) => {
                self.handle_report(daemon, message, now)
            }
            Event::Node(..) => {}
            Event::IsLocal(daemon) => self.roster.is_local(daemon),
            Event::Refused(daemon, reason) => self.roster.refused(daemon, reason),
            Event::Closed(daemon, words) => self.handle_closed(daemon, &words, now),
            Event::Hopeless(problem) => {
                self.outcome.record(Cause::Problem(problem), None, None);
                self.end(Signal::TERM, now);
            }
            Event::Clock(remaining) => self.handle_clock(remaining),
            Event::Signal(signal) => self.handle_signal(signal, now),
            Event::Alarm(signal) if self.phase < Phase::Running => self.alarm = Some(signal),
            Event::Alarm(signal) => self.signal_ranks(signal),
            Event::Printed(stream, Ok(())) => self.printer.printed(stream, &mut self.actions),
            Event::Printed(stream, Err(error)) => {
                self.printer.discard(stream, &mut self.actions);
                self.outcome.record(Cause::unwritable(stream, &error), None, None);
                self.end(Signal::TERM, now);
            }
            Event::Input(piece) => self.input.read(piece, &mut self.actions),
            Event::Timeout => {}
        }
        // Checked after every event, so that a flood of output cannot put a deadline off.
        let is_due =
            |time: Option<Instant>| self.stopped.is_none() && time.is_some_and(|time| time <= now);
        if is_due(self.time_limit) && self.phase <= Phase::Running {
            self.outcome.record(
                Cause::TimedOut(self.policy.timeout.unwrap_or_default()),
                None,
                None,
            );
            self.end(Signal::TERM, now);
        } else if is_due(self.deadline) {
            self.handle_timeout(now);
        }
        self.advance(now);
    }

    fn handle_timeout(&mut self, now: Instant) {
        match self.phase {
            Phase::Gathering | Phase::Preparing => {
                // After another host's failure the deadline is short, and says nothing of these.
                if self.outcome.is_success() {
                    let preparing = self.jobs.values().flat_map(Job::unprepared);
                    let silent = self.roster.starting().chain(preparing).collect();
                    self.give_up_on(silent, self.policy.launch_timeout);
                }
                self.close();
            }
            Phase::Ending => self.kill(now),
            Phase::Killing => {
                self.give_up_on(self.jobs.values().flat_map(Job::busy).collect(), KILL_PATIENCE)
            }
            Phase::Closing | Phase::Reporting => {
                self.deadline = None;
                if self.interrupt.is_none() || !self.printer.discard_stalled(&mut self.actions) {
                    for daemon in Vec::from_iter(self.roster.linked()) {
                        self.disconnect(daemon);
                    }
                }
            }
            Phase::Running => self.act_on_aborts(now),
            Phase::Done => {}
        }
    }

    /// Takes each step whose condition now holds.
    fn advance(&mut self, now: Instant) {
        if self.phase == Phase::Gathering && self.roster.is_complete() {
            self.place(now);
        }
        if self.phase == Phase::Preparing && self.jobs.values().all(Job::is_prepared) {
            self.start();
        }
        self.advance_spawns(now);
        if (Phase::Running..Phase::Closing).contains(&self.phase) {
            if self.jobs.values().all(Job::has_ended) {
                self.close()
            } else {
                self.forget_ended_jobs()
            }
        }
        if self.phase == Phase::Closing && self.roster.is_closed() {
            self.enter(Phase::Reporting, None);
        }
        // The last output may fail to be written only now.
        if self.phase == Phase::Reporting {
            for failure in self.outcome.take_explanations() {
                self.printer.notify(Printout::Failure(failure), &mut self.actions);
            }
        }
        if self.phase == Phase::Reporting && self.printer.is_idle() {
            self.enter(Phase::Done, None);
            self.actions.push_back(Action::Exit(self.outcome.status()));
        }
        // Output is worth any wait, unless the user wants prun gone. A link that has said farewell is not.
        let is_impatient = self.interrupt.is_some()
            || (self.phase == Phase::Closing && self.roster.all_said_farewell());
        if is_impatient && matches!(self.phase, Phase::Closing | Phase::Reporting) {
            self.deadline = self.deadline.filter(|_| self.hurried).or(Some(now + STALL));
        }
    }

    fn place(&mut self, now: Instant) {
        self.actions.push_back(Action::Progress(0));
        if !self.outcome.is_success() {
            return self.close();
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
        for view in self.spec.views.list() {
            self.printer.notify(Printout::View(view, placed.clone()), &mut self.actions);
        }
        if self.spec.views.dry_run {
            return self.close();
        }
        self.prepare(placed.plan.clone());
        self.enter(Phase::Preparing, Some(now + self.policy.launch_timeout));
    }

    fn prepare(&mut self, plan: Arc<Plan>) {
        self.next_job.0 += 1;
        self.actions
            .extend([Action::Open(plan.clone()), Action::Broadcast(Down::Prepare(plan.clone()))]);
        self.jobs.insert(plan.job, Job::new(plan));
    }

    fn start(&mut self) {
        if !self.outcome.is_success() {
            return self.close();
        }
        self.start_job(JobId::FIRST);
        if let Some(signal) = self.alarm {
            self.signal_ranks(signal);
        }
        self.enter(Phase::Running, None);
    }

    fn start_job(&mut self, id: JobId) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        for (warning, hosts) in std::mem::take(&mut job.warnings) {
            self.printer.notify(Printout::Warning(warning, hosts), &mut self.actions);
        }
        self.actions
            .push_back(Action::Broadcast(Down::Start(id, std::mem::take(&mut job.wiring).into())));
        self.input.start(&job.plan, &mut self.actions);
        if self.stopped.is_some() {
            self.signal_ranks(Signal::TSTP);
        }
    }

    fn refuse(&mut self, cause: Cause) {
        self.outcome.record(cause, None, None);
        self.close();
    }

    /// Ends the job, if that has not begun. Ranks get `signal`, and their grace.
    fn end(&mut self, signal: Signal, now: Instant) {
        match self.phase {
            Phase::Gathering | Phase::Preparing => self.close(),
            Phase::Running => {
                self.signal_ranks(signal);
                self.enter(Phase::Ending, Some(now + self.policy.grace));
            }
            _ => {}
        }
    }

    fn kill(&mut self, now: Instant) {
        if self.phase == Phase::Ending {
            self.signal_ranks(Signal::KILL);
            self.enter(Phase::Killing, Some(now + KILL_PATIENCE));
        }
    }

    fn close(&mut self) {
        self.actions.push_back(Action::Progress(0));
        for daemon in Vec::from_iter(self.roster.starting()) {
            self.disconnect(daemon);
        }
        self.actions.push_back(Action::Broadcast(Down::Finish));
        self.enter(Phase::Closing, None);
    }

    fn give_up_on(&mut self, daemons: Vec<DaemonId>, waited: Duration) {
        for daemon in daemons {
            let name = self.roster.name(daemon);
            let refusal = self.roster.refusal(daemon).map(|words| Reason::new(words, name));
            self.outcome.record(Cause::Silent { waited, refusal }, None, Some(name));
            self.disconnect(daemon);
        }
    }

    fn disconnect(&mut self, daemon: DaemonId) {
        self.roster.unlink(daemon);
        self.forget(daemon);
        self.actions.push_back(Action::Disconnect(daemon));
    }

    /// Stops waiting for a daemon's ranks, and tells whether it had any.
    fn forget(&mut self, daemon: DaemonId) -> bool {
        self.input.fed(daemon, false, &mut self.actions);
        self.jobs.values_mut().filter_map(|job| job.lose(daemon)).count() > 0
    }

    fn signal_ranks(&mut self, signal: Signal) {
        self.actions.push_back(Action::Broadcast(Down::Signal(signal)));
    }

    fn enter(&mut self, phase: Phase, deadline: Option<Instant>) {
        (self.phase, self.deadline) = (phase, deadline);
    }
}
