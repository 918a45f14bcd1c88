//! What the head makes of the nodes' messages.

use std::time::{Duration, Instant};

use pfexec::{Exit, Signal};
use prm::plm::LinkError;
use protocol::{CheckIn, DaemonId, Down, Problem, RunUp, Up};
use rmaps::{JobId, Proc, Rank};

use super::roster::Link;
use super::{Action, Cause, Head, LOCAL, Milestone, Phase, Printout, Reason, placement};

/// After one host has failed to start, how long others get to fail too, and share its message.
const COMPANY: Duration = Duration::from_secs(1);

impl Head {
    pub(super) fn handle_report(&mut self, daemon: DaemonId, message: Up, now: Instant) {
        match message {
            Up::CheckIn(check_in) => self.handle_check_in(daemon, check_in, now),
            Up::Run(_, message) => self.handle_run_report(daemon, message, now),
            // A node that is shut down signals its daemon. A scheduler that ends the job signals us too.
            Up::Signalled(_) if self.phase == Phase::Hosting => {
                self.actions.push_back(Action::Send(daemon, Down::Shutdown))
            }
            Up::Signalled(signal) if self.policy.keep_going && self.phase == Phase::Running => {
                self.outcome.record(
                    Cause::DaemonSignalled(signal),
                    None,
                    Some(self.roster.name(daemon)),
                );
                self.signal_on(daemon, signal);
            }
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
            Up::Warned(signal) => self.share_warning(signal, now),
            Up::Closing => self.roster.said_farewell(daemon),
        }
    }

    fn handle_run_report(&mut self, daemon: DaemonId, message: RunUp, now: Instant) {
        match message {
            RunUp::Gpus(gpus) => self.roster.found(daemon, gpus),
            RunUp::Prepared(id, result) => {
                let Some(job) = self.jobs.get_mut(&id) else { return };
                match result.clone() {
                    Err(problem) if id == JobId::FIRST => {
                        self.outcome.record(Cause::Problem(problem), None, job.host_of(daemon))
                    }
                    Err(problem) => self.spawns.failed(id, problem, job.host_of(daemon)),
                    Ok(readiness) => self.roster.took_stock(daemon, readiness.inventory),
                }
                job.prepared(daemon, *result.unwrap_or_default());
            }
            RunUp::NotStarted(proc, problem) => self.handle_not_started(proc, problem, now),
            RunUp::Exited(proc, exit, stage) => self.handle_exit(proc, exit, stage, now),
            RunUp::ExitedCleanly(job, ranks, stage) => ranks.iter().for_each(|rank| {
                self.handle_exit(Proc { job, rank: Rank(rank) }, Exit::Code(0), stage, now)
            }),
            RunUp::Used(Proc { job: JobId::FIRST, rank }, usage) => {
                _ = self.account.usage.insert(rank, usage)
            }
            RunUp::Used(..) | RunUp::ToolAddress(_) | RunUp::Closed => {}
            RunUp::Tripped { proc, trip, is_fatal } => {
                self.handle_trip(daemon, proc, trip, is_fatal, now)
            }
            RunUp::Inspected(serial, state) => self.inspections.hear(serial, daemon, *state),
            RunUp::Defaults(settings) => {
                for setting in settings.into_iter().filter(|it| self.told.insert(it.clone())) {
                    self.printer.notify(
                        Printout::Default(setting, self.roster.name(daemon).into()),
                        &mut self.actions,
                    );
                }
            }
            RunUp::Warning(warning) => {
                if self.told.insert(warning.to_string()) {
                    let hosts = vec![self.roster.name(daemon).into()];
                    self.printer.notify(Printout::Warning(warning, hosts), &mut self.actions);
                }
            }
            RunUp::Server(report) => self.serve(daemon, report, now),
            RunUp::Output(output) => {
                if let Some(job) = self.jobs.get(&output.proc.job) {
                    self.printer.print(daemon, output, job.plan.clone(), &mut self.actions);
                }
            }
            RunUp::Finished(id) => _ = self.jobs.entry(id).and_modify(|job| job.drained += 1),
            RunUp::Fed { wanted, .. } => self.input.fed(daemon, wanted, &mut self.actions),
            RunUp::StepLost(job, why) => {
                let ranks = Vec::from_iter(
                    self.jobs.get(&job).into_iter().flat_map(|it| it.living_on(daemon)),
                );
                for rank in ranks {
                    let problem = Problem::Resources(format!("its parent process was lost: {why}"));
                    self.handle_not_started(Proc { job, rank }, problem, now);
                }
            }
        }
    }

    fn handle_check_in(&mut self, daemon: DaemonId, mut check_in: CheckIn, now: Instant) {
        check_in.topology = self.policy.assumed.clone().unwrap_or(check_in.topology);
        self.actions.push_back(Action::Send(daemon, Down::Welcome(daemon, self.printer.window)));
        if !self.roster.check_in(daemon, &check_in) {
            // Its node has a daemon already, under another name.
            self.actions.push_back(Action::Send(daemon, Down::Shutdown));
        } else if let Some(search) = self.spec.gpus.clone() {
            self.roster.searching.insert(daemon);
            self.actions.push_back(Action::Send(
                daemon,
                Down::Run(super::RUN, protocol::RunDown::FindGpus(search)),
            ));
        }
        if daemon == LOCAL && self.phase == Phase::Gathering {
            self.mark(Milestone::Up, now);

            if let Some(cause) = placement::foresee(&self.spec, &self.roster, &check_in.topology) {
                return self.refuse(cause);
            }
            self.deadline = Some(now + self.policy.launch_timeout);
            let remote = self.roster.connect(self.policy.assumed.as_ref());
            self.actions.extend((!remote.is_empty()).then_some(Action::Connect(remote)));
        }
        self.actions.push_back(Action::Progress(self.roster.starting_count()));
    }

    pub(super) fn handle_closed(&mut self, daemon: DaemonId, error: &LinkError, now: Instant) {
        let link = self.roster.unlink(daemon);
        let had_ranks = self.forget(daemon);
        let name = self.roster.name(daemon);
        let reason = Reason::new(error, name);
        match link {
            Link::Starting => {
                self.outcome.record(Cause::Unreachable(reason), None, Some(name));
                self.deadline = self.deadline.min(Some(now + COMPANY));
            }
            _ if self.phase == Phase::Hosting
                && !(0..self.roster.hosts.len()).any(|it| self.roster.is_up(it)) =>
            {
                self.close()
            }
            Link::Open if had_ranks || self.phase == Phase::Gathering => {
                self.outcome.record(Cause::Lost(reason), None, Some(name));
                if self.policy.keep_going && self.phase == Phase::Running {
                    self.outlive(daemon)
                } else {
                    self.end(Signal::TERM, now)
                }
            }
            _ => {}
        }
    }
}
