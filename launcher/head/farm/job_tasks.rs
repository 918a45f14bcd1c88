//! Tasks that are runs, as with `-n 4 --array`. The farm makes each one's request, and is its client.

use std::sync::Arc;

use prm::Origin;
use protocol::{Output, RunId, TaskTry};
use rmaps::{Claim, JobId};

use super::node::Part;
use super::{Effect, Farm, Receipt, Request};
use crate::head::interface::{ClientAction, ClientEvent, Printout};
use crate::head::pool::Allotment;
use crate::head::task::{FarmReport, TaskOutput, TryOutcome};
use crate::request::{JobRequest, ListedHost, Policy, RunRequest, Views};

impl Farm {
    pub(super) fn submit_job(&mut self, key: JobId, task: &TaskTry, share: &[Part]) {
        let (run, allotments) = (RunId(key.0), self.allotments(share));
        let origin = Origin::Scheduler("the task's share of the farm".into());
        let listed = |allotment: &Allotment| ListedHost {
            host: allotment.host(),
            origin: origin.clone(),
            is_elastic: false,
            pinning: None,
        };
        let mut job = JobRequest::clone(&self.request.job);
        for (index, (app, demand)) in job.apps.iter_mut().zip(&mut job.demands.apps).enumerate() {
            *app = self.policy.template.apply(index, app, task);
            demand.hosts = (0..share.len()).map(|host| Claim { host, slots: None }).collect();
        }
        if share.iter().map(|part| part.ranks).sum::<u32>() < self.policy.need.ranks {
            job.placement.oversubscribe = Some(true);
            job.demands.apps.iter_mut().for_each(|demand| demand.ranks_per_node = None);
        }
        let Views { map, bindings, json, defaults, .. } = self.request.policy.views;
        // The farm keeps the time limits, and its own client writes the files.
        let policy = Policy {
            timeout: None,
            run_timeout: None,
            has_output_files: false,
            farm: None,
            shipping: None,
            is_in_farm: true,
            views: Views { map, bindings, json, defaults, ..Views::default() },
            ..self.request.policy.clone()
        };
        let request =
            RunRequest { hosts: allotments.iter().map(listed).collect(), job: job.into(), policy };
        self.ask_head(Request::Allot(run, allotments));
        self.ask_head(Request::Submit(run, format!("{}-{key}", self.name), request.into()));
    }

    /// Takes an action that a run has for its client. It is returned if the client is an inner prun.
    pub fn intercept(&mut self, run: RunId, action: ClientAction) -> Option<ClientAction> {
        if self.policy.process.is_none() {
            let answer = self.act_as_client(run, action)?;
            self.ask_head(Request::Tell(run, answer));
            return None;
        }
        if let ClientAction::Report(account) = &action {
            self.account_launch(run, account);
        }
        Some(action)
    }

    /// The run of a task or of an inner launch has ended, or will never be submitted.
    pub fn run_ended(&mut self, run: RunId) {
        match self.policy.process {
            Some(_) => self.launch_ended(run),
            None => self.process_ended(JobId(run.0)),
        }
    }

    /// Returns the answer, if that is due at once.
    fn act_as_client(&mut self, run: RunId, action: ClientAction) -> Option<ClientEvent> {
        let running = self.tries.all.get_mut(&JobId(run.0))?;
        match action {
            ClientAction::Open(plan) => running.plans.push(plan),
            ClientAction::Forget(job) => running.plans.retain(|plan| plan.job != job),
            ClientAction::Output(Output { proc, pid, stream, bytes }) => {
                let plan = running.plans.iter().find(|plan| plan.job == proc.job);
                let host =
                    Arc::from(plan.and_then(|plan| plan.host_with(proc.rank)).unwrap_or_default());
                let output = TaskOutput {
                    id: running.pending.id,
                    rank: Some(proc.rank),
                    host,
                    pid,
                    stream,
                    bytes,
                };
                let printout = Printout::Farm(FarmReport::Output(output));
                self.effects.push_back(Effect::Print(printout, Receipt::Run(run)));
            }
            // The summary tells of the task's failure. Only a spawn that was refused is not among those.
            ClientAction::Print(printout) => match &printout {
                Printout::Failure(failure)
                    if failure.job.is_none() || !failure.ranks.is_empty() =>
                {
                    return Some(ClientEvent::Printed(printout.stream(), Ok(())));
                }
                _ => self.effects.push_back(Effect::Print(printout, Receipt::Run(run))),
            },
            ClientAction::Log(record) => {
                self.effects.push_back(Effect::TellClient(ClientAction::Log(record)))
            }
            ClientAction::ReadTimeLeft => return Some(ClientEvent::TimeLeft(None)),
            ClientAction::ReadHosts(asker, spawn) => {
                let hosts = |program: &pmix::Program| match program.hosts.is_empty()
                    && program.hostfile.is_none()
                {
                    true => Ok(Vec::new()),
                    false => Err("in a farm it cannot choose its hosts".to_owned()),
                };
                let hosts = spawn.programs.iter().map(hosts).collect();
                return Some(ClientEvent::Spawn(asker, spawn, hosts));
            }
            ClientAction::Report(account) => {
                account.usage.values().for_each(|&usage| running.add_usage(usage));
                account
                    .failures
                    .first()
                    .inspect(|&first| running.judge(TryOutcome::Failed, first.clone()));
                return Some(ClientEvent::Reported(Ok(())));
            }
            ClientAction::Exit(_) => self.ask_head(Request::Abandon(run)),
            _ => {}
        }
        None
    }
}
