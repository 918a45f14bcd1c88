//! The head's state machine: it gathers the nodes, runs the job on them, and settles the outcome.
//!
//! ```text
//! Gathering -> Preparing -> Running -> (Ending -> Killing) -> Closing -> Flushing -> Reporting
//! ```
//!
//! A failure or a signal before `Running` goes straight to `Closing`, and no rank starts. A
//! persistent set is `Hosting` from `Gathering` until `Closing`.

mod account;
mod endings;
mod fences;
mod input;
mod inspection;
mod interface;
mod job;
mod logbook;
mod names;
mod outcome;
mod output;
mod phases;
pub(crate) mod placement;
mod queries;
mod reports;
mod retries;
mod roster;
mod service;
mod signals;
mod spawn;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Instant;

use pfexec::Signal;
use protocol::{DaemonId, Down};
use rmaps::{JobId, Proc};

pub use self::account::{Account, HostAccount, Milestone};
use self::fences::Fences;
use self::input::Input;
use self::inspection::Inspections;
pub use self::interface::{Action, Event, Printout};
use self::job::Job;
use self::logbook::Logbook;
pub use self::logbook::Record;
use self::names::Names;
use self::outcome::Outcome;
pub use self::outcome::{Cause, Failure, Reason};
use self::output::Printer;
pub use self::placement::{Node, Placed, Room};
use self::queries::Inquiry;
use self::retries::Retries;
pub use self::roster::LOCAL;
use self::roster::Roster;
pub use self::service::Asker;
use self::spawn::Spawns;
use crate::spec::{JobSpec, ListedHost, Policy};

pub const RUN: protocol::RunId = protocol::RunId(1);

type Actions = VecDeque<Action>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Gathering,
    Hosting,
    Preparing,
    Running,
    /// Ranks have been asked to end.
    Ending,
    Killing,
    /// Ranks are gone. Nodes deliver their last output and clean up.
    Closing,
    /// The links have closed. Output that is still to be written may yet fail the run.
    Flushing,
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
    /// When to tell of failures that the job outlives.
    news_due: Option<Instant>,
    policy: Policy,
    /// Since when Ctrl-Z has stopped the job.
    stopped: Option<Instant>,
    /// The last signal that asked prun to end.
    interrupt: Option<(Signal, Instant)>,
    /// The last signal that was only passed on.
    warning: Option<(Signal, Instant)>,
    /// After a second Ctrl-C, not even output that is moving is waited for.
    hurried: bool,
    /// An alarm that came before there were ranks.
    alarm: Option<Signal>,
    /// Unique to this run, on all its hosts.
    name: String,
    roster: Roster,
    retries: Retries,
    /// That of the first job.
    spec: JobSpec,
    jobs: BTreeMap<JobId, Job>,
    next_job: JobId,
    spawns: Spawns,
    fences: Fences,
    names: Names,
    /// Queries that wait for the scheduler.
    clock_readers: Vec<Inquiry>,
    inspections: Inspections,
    logbook: Logbook,
    account: Account,
    /// The report is being written.
    awaits_report: bool,
    /// Some rank wants to hear of every other's end.
    reports_endings: bool,
    /// What ranks asked for in vain, and the defaults that they got. The user hears of each once.
    told: BTreeSet<String>,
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
            time_limit: policy.timeout.map(|timeout| policy.began + timeout),
            news_due: None,
            stopped: None,
            interrupt: None,
            warning: None,
            hurried: false,
            alarm: None,
            name,
            printer: Printer::new(hosts.len()),
            roster: Roster::new(hosts, policy.own_daemon),
            retries: Retries::default(),
            policy,
            spec: job,
            next_job: JobId::FIRST,
            spawns: Spawns::default(),
            fences: Fences::default(),
            names: Names::default(),
            clock_readers: Vec::new(),
            reports_endings: false,
            told: BTreeSet::new(),
            inspections: Inspections::default(),
            logbook: Logbook::default(),
            account: Account::default(),
            awaits_report: false,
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
        let of_job =
            [self.deadline, self.time_limit, self.spawns.deadline(), self.retries.warning_due]
                .into_iter()
                .filter(|_| self.stopped.is_none());
        of_job.chain([self.inspections.deadline(), self.logbook.due, self.news_due]).flatten().min()
    }

    pub fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Node(daemon, message) if self.roster.is_linked(daemon) => {
                self.handle_report(daemon, message, now)
            }
            Event::Node(..) => {}
            Event::IsLocal(daemon) => self.roster.serve_locally(daemon),
            Event::Refused(daemon, reason) => self.handle_refusal(daemon, reason, now),
            Event::Closed(daemon, error) => self.handle_closed(daemon, &error, now),
            Event::Hopeless(problem) => {
                self.outcome.record(Cause::Problem(problem), None, None);
                self.end(Signal::TERM, now);
            }
            Event::Clock(remaining) => self.handle_clock(remaining),
            Event::Spawn(asker, spawn, hosts) => self.request_spawn(asker, spawn, hosts, now),
            Event::Control(client, request) => self.handle_control(client, request, now),
            Event::Reported(result) => {
                self.awaits_report = false;
                _ = result.map_err(|error| {
                    self.outcome.record(Cause::Unreported(error.to_string()), None, None)
                });
            }
            Event::PrintReport(account) => {
                self.awaits_report = false;
                self.printer.notify(Printout::Report(account), &mut self.actions);
            }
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
        if is_due(self.time_limit) {
            self.run_out_of_time(now);
        } else if is_due(self.deadline) {
            self.handle_timeout(now);
        }
        self.warn_of_retries(now);
        self.advance(now);
    }

    fn give_up_on(&mut self, daemon: DaemonId, cause: Cause) {
        self.outcome.record(cause, None, Some(self.roster.name(daemon)));
        self.disconnect(daemon);
    }

    fn disconnect(&mut self, daemon: DaemonId) {
        self.roster.unlink(daemon);
        self.forget(daemon);
        self.actions.push_back(Action::Disconnect(daemon));
    }

    /// Stops waiting for a daemon's ranks, and tells whether it had any.
    fn forget(&mut self, daemon: DaemonId) -> bool {
        self.input.fed(daemon, false, &mut self.actions);
        self.inspections.excuse(daemon);
        self.jobs.values_mut().filter_map(|job| job.lose(daemon)).count() > 0
    }

    fn signal_ranks(&mut self, signal: Signal) {
        let messages =
            self.jobs.keys().map(|&job| Down::Run(RUN, protocol::RunDown::Signal(job, signal)));
        self.actions.extend(messages.map(Action::Broadcast));
    }

    fn signal_on(&mut self, daemon: DaemonId, signal: Signal) {
        let spawned = self.jobs.keys().copied().filter(|&job| job != JobId::FIRST);
        let messages = spawned
            .chain([JobId::FIRST])
            .map(|job| Down::Run(RUN, protocol::RunDown::Signal(job, signal)));
        self.actions.extend(messages.map(|message| Action::Send(daemon, message)));
    }

    fn enter(&mut self, phase: Phase, deadline: Option<Instant>) {
        (self.phase, self.deadline) = (phase, deadline);
    }
}
