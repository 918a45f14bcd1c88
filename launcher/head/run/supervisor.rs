//! Deciding what a failure, a signal or a time limit means for a run: it goes on, or all its jobs end.

use std::time::{Duration, Instant};

use pfexec::{Exit, Signal};
use pmix::Stage;
use protocol::DaemonId;
use rmaps::{JobId, Proc};

use super::job::{Job, Phase};
use super::jobs::Jobs;
use super::outbox::{Effect, Outbox};
use crate::head::clock::Clock;
use crate::head::failure::{Cause, Failure, Outcome};
use crate::head::interface::Printout;
use crate::request::Policy;

/// A library aborts when a peer dies, and that news may arrive before the news of the death. So an
/// abort waits this long for a failure that would be the real first cause.
const ABORT_DELAY: Duration = Duration::from_millis(100);
/// Under `--keep-going`, a failure waits this long so that others can share its message.
const MESSAGE_DELAY: Duration = Duration::from_millis(500);
/// `timeout` and `pkill` deliver one Ctrl-C twice. Two within this time count as one.
const REPEAT_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// No rank has started yet.
    Waiting,
    Running,
    /// The jobs have been told to end, and no other job may start.
    Ending,
}

/// What the supervisor acts on.
pub struct Context<'a> {
    pub jobs: &'a mut Jobs,
    pub out: &'a mut Outbox,
    pub now: Instant,
}

#[derive(Debug)]
pub struct Supervisor {
    pub outcome: Outcome,
    pub clock: Clock,
    state: State,
    keep_going: bool,
    grace: Duration,
    /// The last signal that asked prun to end, and when it came.
    interrupt: Option<(Signal, Instant)>,
    has_timed_out: bool,
    /// gdb has been attached to some ranks.
    pub was_debugged: bool,
    /// Ctrl-C was pressed twice.
    pub must_exit_at_once: bool,
    /// The last signal by which the jobs were ended, until a farm has taken it for its tasks.
    signal_to_end: Option<Signal>,
    /// Aborts that have not been acted on yet, and when that is due.
    aborts: Vec<(Proc, Cause)>,
    aborts_due: Option<Instant>,
    messages_due: Option<Instant>,
}

impl Supervisor {
    pub fn new(policy: &Policy, clock: Clock) -> Self {
        Self {
            outcome: Outcome::default(),
            clock,
            state: State::Waiting,
            keep_going: policy.keep_going,
            grace: policy.grace,
            interrupt: None,
            has_timed_out: false,
            was_debugged: false,
            must_exit_at_once: false,
            signal_to_end: None,
            aborts: Vec::new(),
            aborts_due: None,
            messages_due: None,
        }
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn ranks_started(&mut self) {
        self.state = State::Running;
    }

    /// Whether a failure now leaves the other ranks running.
    pub fn goes_on(&self) -> bool {
        self.keep_going && self.state == State::Running
    }

    /// The user has asked for the end, by a signal or by a time limit.
    pub fn is_cancelled(&self) -> bool {
        self.interrupt.is_some() || self.has_timed_out
    }

    /// The last signal that asked prun to end.
    pub fn interrupted_by(&self) -> Option<Signal> {
        self.interrupt.map(|(signal, _)| signal)
    }

    pub fn take_signal_to_end(&mut self) -> Option<Signal> {
        self.signal_to_end.take()
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.aborts_due.into_iter().chain(self.messages_due).min()
    }

    /// Acts on the aborts, and prints the failures, that have waited long enough.
    pub fn advance(&mut self, cx: &mut Context<'_>) {
        if self.aborts_due.is_some_and(|due| due <= cx.now) {
            self.act_on_aborts(cx);
        }
        let is_wanted = self.goes_on() && !self.is_cancelled() && self.outcome.has_unreported();
        self.messages_due = is_wanted.then(|| self.messages_due.unwrap_or(cx.now + MESSAGE_DELAY));
        if self.messages_due.take_if(|due| *due <= cx.now).is_some() {
            self.print_failures(cx.out);
        }
    }

    pub fn print_failures(&mut self, out: &mut Outbox) {
        for failure in self.outcome.take_unreported() {
            out.print(Printout::Failure(Failure { was_debugged: self.was_debugged, ..failure }));
        }
    }

    /// Ends the run, unless it is ending already. The ranks get `signal`, and their grace period.
    pub fn end(&mut self, signal: Signal, cx: &mut Context<'_>) {
        if std::mem::replace(&mut self.state, State::Ending) == State::Ending {
            return;
        }
        self.resume(cx);
        self.signal_to_end = Some(signal);
        cx.out.request(Effect::Withdraw);
        let deadline = self.clock.elapsed(cx.now) + self.grace;
        cx.jobs.all.values_mut().for_each(|job| job.stop(signal, deadline, cx.out));
    }

    /// Ends the run for a cause that is not about a rank.
    pub fn fail(&mut self, cause: Cause, host: Option<&str>, cx: &mut Context<'_>) {
        self.outcome.record(cause, None, host);
        self.end(Signal::TERM, cx);
    }

    /// Notes that a time limit has run out. The caller ends the run.
    pub fn time_out(&mut self, cause: Cause, cx: &mut Context<'_>) {
        self.has_timed_out = true;
        self.act_on_aborts(cx);
        self.outcome.record(cause, None, None);
    }

    /// Handles a signal that was sent to prun.
    pub fn handle_signal(&mut self, signal: Signal, cx: &mut Context<'_>) {
        if signal == Signal::CONT {
            return self.resume(cx);
        }
        if signal == Signal::TSTP {
            self.clock.pause(cx.now);
        }
        if !signal.asks_to_end() && signal != Signal::KILL {
            return cx.jobs.signal(signal, cx.out);
        }
        self.resume(cx);
        self.act_on_aborts(cx);
        self.outcome.record(Cause::Interrupted(signal), None, None);
        match self.interrupt.replace((signal, cx.now)) {
            Some((Signal::INT, then))
                if signal == Signal::INT && cx.now - then > REPEAT_INTERVAL =>
            {
                self.must_exit_at_once = true;
                self.kill(cx);
            }
            _ if signal == Signal::KILL => {
                self.end(signal, cx);
                self.kill(cx);
            }
            Some((earlier, _)) if earlier == signal => {}
            _ if self.state == State::Ending => {
                let stopping = cx.jobs.all.values().filter(|job| job.phase() == Phase::Stopping);
                stopping.for_each(|job| job.signal(signal, cx.out));
            }
            _ => self.end(signal, cx),
        }
    }

    /// A daemon was asked to end, as when its node shuts down or the scheduler ends the job.
    pub fn daemon_signalled(
        &mut self,
        (daemon, host): (DaemonId, &str),
        signal: Signal,
        cx: &mut Context<'_>,
    ) {
        if self.state != State::Ending {
            self.outcome.record(Cause::DaemonSignalled(signal), None, Some(host));
        }
        if self.goes_on() {
            cx.jobs.all.values().for_each(|job| job.signal_on(daemon, signal, cx.out));
        } else {
            self.end(signal, cx);
        }
    }

    fn resume(&mut self, cx: &mut Context<'_>) {
        if self.clock.resume(cx.now) {
            cx.jobs.signal(Signal::CONT, cx.out);
        }
    }

    fn kill(&mut self, cx: &mut Context<'_>) {
        self.signal_to_end = Some(Signal::KILL);
        let elapsed = self.clock.elapsed(cx.now);
        cx.jobs.all.values_mut().for_each(|job| job.kill(elapsed, cx.out));
    }

    /// Kills the ranks of a job whose grace period is over.
    ///
    /// After a signal or a time-out they may lose a checkpoint, so the user is told. After a failure
    /// the user has a message already, and with `--grace 0` expects no checkpoint.
    pub fn grace_ended(&mut self, job: &mut Job, out: &mut Outbox, now: Instant) {
        let mut causes = self.outcome.failures.iter().map(|failure| &failure.cause);
        let stop_was_requested =
            self.is_cancelled() || causes.any(|it| matches!(it, Cause::DaemonSignalled(_)));
        for daemon in job.busy_daemons().filter(|_| stop_was_requested && !self.grace.is_zero()) {
            for rank in job.living_on(daemon) {
                let (cause, proc) =
                    (Cause::KilledAfterGrace(self.grace), Proc { job: job.plan.job, rank });
                self.outcome.record(cause, Some(proc), job.host_of(daemon));
            }
        }
        job.kill(self.clock.elapsed(now), out);
    }

    pub fn rank_exited(&mut self, proc: Proc, exit: Exit, stage: Stage, cx: &mut Context<'_>) {
        if self.aborts.iter().any(|(aborter, _)| *aborter == proc) {
            self.act_on_aborts(cx);
        }
        match (exit, stage) {
            (Exit::Code(0), Stage::Initialized) => self.rank_failed(proc, Cause::Unfinalized, cx),
            (Exit::Code(0), _) => {}
            (_, Stage::Finalized) if !self.keep_going => self.record(proc, Cause::Ended(exit), cx),
            _ => self.rank_failed(proc, Cause::Ended(exit), cx),
        }
        self.remove_ended_rank(proc, stage, cx);
    }

    /// Takes a rank that has ended out of its job, and checks whether others wait for it.
    pub fn remove_ended_rank(&mut self, proc: Proc, stage: Stage, cx: &mut Context<'_>) {
        let Some(job) = cx.jobs.all.get_mut(&proc.job) else { return };
        job.rank_ended(proc.rank, stage, cx.out);
        if cx.jobs.is_awaited(proc) {
            self.fail_awaited_rank(proc, cx);
        }
        self.check_all_connected(proc.job, cx);
    }

    pub fn rank_aborted(&mut self, proc: Proc, cause: Cause, cx: &mut Context<'_>) {
        if self.state == State::Running {
            self.aborts.push((proc, cause));
            self.aborts_due.get_or_insert(cx.now + ABORT_DELAY);
        } else {
            self.record(proc, cause, cx);
        }
    }

    /// A failure that ends the run, unless `--keep-going` was given.
    pub fn rank_failed(&mut self, proc: Proc, cause: Cause, cx: &mut Context<'_>) {
        if !self.goes_on() {
            self.rank_failed_fatally(proc, cause, cx);
        } else if cx.jobs.announce_failure(proc, cause.status(), cx.out) {
            self.record(proc, cause, cx);
        }
    }

    /// A failure that ends the run, even with `--keep-going`.
    pub fn rank_failed_fatally(&mut self, proc: Proc, cause: Cause, cx: &mut Context<'_>) {
        self.record(proc, cause, cx);
        self.end(Signal::TERM, cx);
    }

    /// Other ranks wait for one that has ended.
    pub fn fail_awaited_rank(&mut self, proc: Proc, cx: &mut Context<'_>) {
        self.act_on_aborts(cx);
        if self.state == State::Running {
            self.rank_failed(proc, Cause::Awaited, cx);
        }
    }

    /// MPICH waits for every rank in `MPI_Init`, and prun cannot make that call fail. So if a rank has
    /// ended without connecting, the run cannot go on.
    pub fn check_all_connected(&mut self, job: JobId, cx: &mut Context<'_>) {
        if let Some(rank) = cx.jobs.all.get(&job).and_then(Job::rank_that_never_connected) {
            self.fail_awaited_rank(Proc { job, rank }, cx);
            self.end(Signal::TERM, cx);
        }
    }

    pub fn act_on_aborts(&mut self, cx: &mut Context<'_>) {
        self.aborts_due = None;
        for (proc, cause) in std::mem::take(&mut self.aborts) {
            self.rank_failed_fatally(proc, cause, cx);
        }
    }

    /// Records the failure of a rank. Once the run is ending, ranks die of our signals or because
    /// their peers are gone. They are then only added to a cause that is known already.
    fn record(&mut self, proc: Proc, cause: Cause, cx: &Context<'_>) {
        let is_our_signal =
            matches!(cause, Cause::Ended(Exit::Killed(Signal::TERM | Signal::KILL)));
        if self.state == State::Running || (!is_our_signal && self.outcome.knows(&cause)) {
            self.outcome.record(cause, Some(proc), cx.jobs.host_with(proc));
        }
    }
}
