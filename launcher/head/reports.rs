//! What the head makes of the nodes' messages.

use std::time::{Duration, Instant};

use daemon::protocol::{CheckIn, DaemonId, Down, Up};
use pfexec::{Exit, Signal};
use pmix::Stage;
use rmaps::{JobId, Proc};

use super::job::{Entered, Job};
use super::roster::Link;
use super::{Action, Cause, Head, LOCAL, Phase, Reason, placement};

/// After one host has failed to start, how long others get to fail too, and share its message.
const COMPANY: Duration = Duration::from_secs(1);
/// A library aborts when a peer dies, and may say so before the peer's own node has. So an abort
/// waits this long for a failure that would be the true first cause.
const INQUEST: Duration = Duration::from_millis(100);

impl Head {
    pub(super) fn handle_report(&mut self, daemon: DaemonId, message: Up, now: Instant) {
        match message {
            Up::CheckIn(check_in) => self.handle_check_in(daemon, check_in, now),
            Up::Gpus(gpus) => self.roster.found(daemon, gpus),
            Up::Prepared(id, result) => {
                let Some(job) = self.jobs.get_mut(&id) else { return };
                if let Err(problem) = &result {
                    self.outcome.record(Cause::Problem(problem.clone()), None, job.host_of(daemon));
                }
                job.prepared(daemon, result.unwrap_or_default());
            }
            Up::NotStarted(proc, problem) => {
                self.fail(proc, Cause::Problem(problem), now);
                self.count_out(proc, Stage::Started, now);
            }
            Up::Exited(proc, exit, stage) => {
                if self.aborts.iter().any(|(aborter, _)| *aborter == proc) {
                    self.act_on_aborts(now);
                }
                match (exit, stage) {
                    (Exit::Code(0), Stage::Initialized) => self.fail(proc, Cause::Unfinalized, now),
                    (Exit::Code(0), _) => {}
                    (_, Stage::Finalized) => self.blame(proc, Cause::Ended(exit)),
                    _ => self.fail(proc, Cause::Ended(exit), now),
                }
                self.count_out(proc, stage, now);
            }
            Up::Aborted { proc, code, message } if self.phase == Phase::Running => {
                self.aborts.push((proc, Cause::Aborted { code, message }));
                self.deadline.get_or_insert(now + INQUEST);
            }
            Up::Aborted { proc, code, message } => {
                self.blame(proc, Cause::Aborted { code, message })
            }
            Up::NeedsAll(id) => {
                self.jobs.entry(id).and_modify(|job| job.needs_all = true);
                self.find_deserter(id, now);
            }
            Up::Awaited(proc) => self.strand(proc, now),
            Up::Enter(id, fence, records) => {
                match self.jobs.get_mut(&id).map(|job| job.enter(daemon, &fence, records)) {
                    Some(Entered::Last(records)) => {
                        let release = Down::Release(id, fence.clone(), records.into());
                        match self.jobs[&id].participants(&fence) {
                            Some(daemons) => self.actions.extend(
                                daemons.map(|daemon| Action::Send(daemon, release.clone())),
                            ),
                            None => self.actions.push_back(Action::Broadcast(release)),
                        }
                    }
                    Some(Entered::InVain(rank)) => self.strand(Proc { job: id, rank }, now),
                    Some(Entered::Early) | None => {}
                }
            }
            Up::Tell(id, node, message) => {
                let daemon = self.jobs.get(&id).and_then(|job| job.plan.daemons.get(node.index()));
                self.actions
                    .extend(daemon.map(|&daemon| Action::Send(daemon, Down::Peer(id, message))));
            }
            Up::Output(output) => {
                if let Some(job) = self.jobs.get(&output.proc.job) {
                    self.printer.print(daemon, output, job.plan.clone(), &mut self.actions);
                }
            }
            Up::Fed { wanted } => self.input.fed(daemon, wanted, &mut self.actions),
            Up::Signalled(signal) => {
                if self.phase <= Phase::Running {
                    self.outcome.record(
                        Cause::DaemonSignalled(signal),
                        None,
                        Some(self.roster.name(daemon)),
                    );
                }
                self.end(signal, now);
            }
            Up::Farewell => self.roster.said_farewell(daemon),
        }
    }

    fn handle_check_in(&mut self, daemon: DaemonId, mut check_in: CheckIn, now: Instant) {
        check_in.topology = self.policy.assumed.clone().unwrap_or(check_in.topology);
        self.actions.push_back(Action::Send(daemon, Down::Welcome(daemon, self.printer.window)));
        if !self.roster.check_in(daemon, &check_in) {
            // Its node has a daemon already, under another name.
            self.actions.push_back(Action::Send(daemon, Down::Finish));
        } else if let Some(search) = self.submitted.as_ref().and_then(|spec| spec.gpus.clone()) {
            self.roster.searching.insert(daemon);
            self.actions.push_back(Action::Send(daemon, Down::FindGpus(search)));
        }
        if daemon == LOCAL {
            self.time_limit = self.policy.timeout.map(|timeout| now + timeout);
            if let Some(cause) = self
                .submitted
                .as_ref()
                .and_then(|spec| placement::foresee(spec, &self.roster, &check_in.topology))
            {
                return self.refuse(cause);
            }
            self.deadline = Some(now + self.policy.launch_timeout);
            let remote = self.roster.connect(self.policy.assumed.as_ref());
            self.actions.extend((!remote.is_empty()).then_some(Action::Connect(remote)));
        }
        self.actions.push_back(Action::Progress(self.roster.starting_count()));
    }

    pub(super) fn handle_closed(&mut self, daemon: DaemonId, words: &str, now: Instant) {
        let link = self.roster.unlink(daemon);
        let had_ranks = self.forget(daemon);
        let name = self.roster.name(daemon);
        let reason = Reason::new(words, name);
        match link {
            Link::Starting => {
                self.outcome.record(Cause::Unreachable(reason), None, Some(name));
                self.deadline = self.deadline.min(Some(now + COMPANY));
            }
            Link::Open if had_ranks || self.phase == Phase::Gathering => {
                self.outcome.record(Cause::Lost(reason), None, Some(name));
                self.end(Signal::TERM, now);
            }
            _ => {}
        }
    }

    /// Notes a rank's failure. Once the job is ending, ranks die of our signals or of each other's
    /// absence, so they only join a cause that is known already.
    fn blame(&mut self, proc: Proc, cause: Cause) {
        let is_ours = matches!(cause, Cause::Ended(Exit::Killed(Signal::TERM | Signal::KILL)));
        if self.phase == Phase::Running || (!is_ours && self.outcome.knows(&cause)) {
            let host = self.jobs.get(&proc.job).and_then(|job| job.host_with(proc.rank));
            self.outcome.record(cause, Some(proc.rank), host);
        }
    }

    fn fail(&mut self, proc: Proc, cause: Cause, now: Instant) {
        let is_survivable =
            self.policy.keep_going && matches!(cause, Cause::Ended(_) | Cause::Unfinalized);
        self.blame(proc, cause);
        if !is_survivable {
            self.end(Signal::TERM, now);
        }
    }

    /// Others wait for a rank that has ended. Those that end after it are not the reason.
    fn strand(&mut self, proc: Proc, now: Instant) {
        self.act_on_aborts(now);
        if self.phase == Phase::Running {
            self.fail(proc, Cause::Awaited, now);
        }
    }

    /// No other rank's failure has turned up to explain them.
    pub(super) fn act_on_aborts(&mut self, now: Instant) {
        for (proc, cause) in std::mem::take(&mut self.aborts) {
            self.fail(proc, cause, now);
        }
    }

    fn count_out(&mut self, proc: Proc, stage: Stage, now: Instant) {
        if self.jobs.get_mut(&proc.job).is_some_and(|job| job.end(proc.rank, stage)) {
            self.strand(proc, now);
        }
        self.find_deserter(proc.job, now);
    }

    fn find_deserter(&mut self, job: JobId, now: Instant) {
        if let Some(rank) = self.jobs.get(&job).and_then(Job::deserter) {
            self.strand(Proc { job, rank }, now);
        }
    }
}
