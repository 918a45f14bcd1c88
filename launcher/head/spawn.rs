//! Jobs that ranks start. They take the path of the first, on the slots that are free.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use pmix::{Answer, Order, Origin, Program, Spawn, Status};
use prm::hosts::{self, Host};
use protocol::{App, DaemonId, Directory, Problem};
use rmaps::{Claim, Demand, JobId};

use super::job::Job;
use super::{Asker, Cause, Failure, Head, Phase, Printout, placement};
use crate::spec::{Demands, JobSpec, Readers};

/// A parent may spawn again as soon as its children have disconnected, and before they have
/// exited. So a job that lacks slots waits this long for those of other spawned jobs.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug)]
struct Request {
    asker: Asker,
    spawn: Spawn,
    /// Those that each program names.
    hosts: Vec<Vec<Host>>,
    deadline: Instant,
}

#[derive(Debug, Default)]
pub(super) struct Spawns {
    /// Requests that have no place yet.
    waiting: VecDeque<Request>,
    /// A rank has ended, or a request has come, since the first was last tried.
    pub is_worth_trying: bool,
    /// Jobs that the nodes are preparing, each with what has gone wrong.
    preparing: Vec<(JobId, Asker, Option<Failure>)>,
}

impl Spawns {
    pub fn deadline(&self) -> Option<Instant> {
        self.waiting.front().map(|request| request.deadline)
    }

    pub fn failed(&mut self, job: JobId, problem: Problem, host: Option<&str>) {
        if let Some((.., failure)) = self.preparing.iter_mut().find(|(id, ..)| *id == job) {
            failure
                .get_or_insert(Failure::of(Cause::Problem(problem)))
                .hosts
                .extend(host.map(str::to_owned));
        }
    }
}

impl Head {
    pub(super) fn request_spawn(
        &mut self,
        asker: Asker,
        spawn: Spawn,
        hosts: Result<Vec<Vec<Host>>, hosts::Error>,
        now: Instant,
    ) {
        match hosts {
            Ok(hosts) => {
                self.spawns.waiting.push_back(Request {
                    asker,
                    spawn,
                    hosts,
                    deadline: now + PATIENCE,
                });
                self.spawns.is_worth_trying = true;
            }
            Err(error) => self.refuse_spawn(asker, Failure::of(Cause::BadSpawn(error.to_string()))),
        }
    }

    pub(super) fn advance_spawns(&mut self, now: Instant) {
        let is_due = |spawns: &Spawns| {
            spawns.is_worth_trying || spawns.deadline().is_some_and(|it| it <= now)
        };
        while is_due(&self.spawns)
            && let Some(request) = self.spawns.waiting.pop_front()
        {
            let asker = request.asker;
            let has_siblings = self.jobs.iter().any(|(&id, job)| {
                ![JobId::FIRST, asker.proc.job].contains(&id) && !job.has_ended()
            });
            match self.child_spec(&request).and_then(|(spec, origin)| {
                placement::plan(self.next_job, &self.name, &spec, origin, &self.roster, &self.jobs)
            }) {
                _ if self.phase != Phase::Running => {
                    self.answer(asker, Answer::Plain(Status::Failure))
                }
                Ok(placed) => {
                    self.spawns.preparing.push((placed.plan.job, asker, None));
                    self.prepare(placed.plan);
                }
                Err(Cause::Placement(..)) if has_siblings && now < request.deadline => {
                    self.spawns.waiting.push_front(request);
                    break;
                }
                Err(cause) => self.refuse_spawn(asker, Failure::of(cause)),
            }
        }
        self.spawns.is_worth_trying = false;

        let is_prepared =
            |(id, ..): &mut (JobId, _, _)| self.jobs.get(id).is_none_or(Job::is_prepared);
        for (id, asker, failure) in
            Vec::from_iter(self.spawns.preparing.extract_if(.., is_prepared))
        {
            if let (None, Phase::Running, Some(job)) = (&failure, self.phase, self.jobs.get(&id)) {
                let namespace = job.plan.namespace.clone();
                self.start_job(id);
                self.answer(asker, Answer::Spawned(namespace));
                continue;
            }
            self.jobs.remove(&id);
            self.actions.push_back(super::Action::Broadcast(protocol::Down::Run(
                super::RUN,
                protocol::RunDown::Finish(id),
            )));
            self.order_all(Order::Forget(id));
            match failure {
                Some(failure) => self.refuse_spawn(asker, failure),
                None => self.answer(asker, Answer::Plain(Status::Failure)),
            }
        }
    }

    /// Whether that ends the run is for the parent to say. Its library will not say why.
    fn refuse_spawn(&mut self, asker: Asker, failure: Failure) {
        self.printer.notify(
            Printout::Failure(Failure { job: Some(self.next_job), ..failure }),
            &mut self.actions,
        );
        self.answer(asker, Answer::Plain(Status::Failure));
    }

    fn child_spec(&self, request: &Request) -> Result<(JobSpec, Option<Origin>), Cause> {
        let Request { asker, spawn, hosts, .. } = request;
        let parent = self
            .jobs
            .get(&asker.proc.job)
            .and_then(|job| Some((&job.plan, job.plan.layout.seat(asker.proc.rank)?)));
        // What a tool starts has no parent, and takes after the first program.
        let (model, origin) = match parent {
            Some((plan, seat)) => (
                &plan.apps[seat.app.index()],
                Some(Origin {
                    parent: (plan.namespace.clone(), seat.rank),
                    preput: spawn.preput.clone(),
                }),
            ),
            None if asker.proc.job == JobId::TOOLS => (&self.spec.apps[0], None),
            None => return Err(Cause::BadSpawn("its parent has ended".into())),
        };
        let mut common = self.spec.common.clone();
        let app = |program: &Program| {
            let mut variables = model.variables.clone();
            for (name, edit) in program.variables.iter().cloned() {
                let old = common
                    .environment
                    .iter()
                    .chain(&variables)
                    .rfind(|(it, _)| *it == name)
                    .map(|(_, value)| value.clone());
                match edit.apply(old) {
                    Some(value) => variables.push((name, value)),
                    None => [&mut variables, &mut common.environment]
                        .into_iter()
                        .for_each(|all| all.retain(|(it, _)| *it != name)),
                }
            }
            let wanted = program
                .directory
                .as_ref()
                .map(|it| PathBuf::from_iter(model.directory.path().join(it).components()));
            App {
                command: program.command.clone(),
                search: program.search.clone(),
                directory: wanted
                    .filter(|it| it != model.directory.path())
                    .map_or(model.directory.clone(), |it| Directory::Required(it.into())),
                variables,
                removed: model.removed.clone(),
                process_set: None,
            }
        };
        let demand = |(it, hosts): (&Program, &Vec<Host>)| {
            Ok(Demand {
                ranks: Some(it.ranks),
                hosts: self.claims(hosts, asker.daemon)?,
                ..Demand::default()
            })
        };
        let placement =
            self.spec.placement.for_children(spawn.map_by.as_deref(), spawn.bind_to.as_deref());
        let spec = JobSpec {
            apps: spawn.programs.iter().map(app).collect(),
            demands: Demands {
                apps: spawn.programs.iter().zip(hosts).map(demand).collect::<Result<_, _>>()?,
                ..Demands::default()
            },
            placement: placement
                .ok_or_else(|| Cause::BadSpawn("its map_by or bind_to is not understood".into()))?,
            reserved: None,
            gpus: None,
            views: Default::default(),
            stdin: Readers::None,
            common,
        };
        Ok((spec, origin))
    }

    fn claims(&self, named: &[Host], asker: DaemonId) -> Result<Vec<Claim>, Cause> {
        if named.is_empty() {
            return Ok((0..self.roster.hosts.len())
                .filter(|&host| self.roster.is_up(host))
                .map(|host| Claim { host, slots: None })
                .collect());
        }
        let claim = |host: &Host| match self
            .roster
            .position(&host.name, asker)
            .filter(|&it| self.roster.is_up(it))
        {
            Some(position) => Ok(Claim { host: position, slots: host.slots.stated() }),
            None => Err(Cause::BadSpawn(format!(
                "{} is not among the hosts on which prun has a daemon",
                host.name
            ))),
        };
        named.iter().map(claim).collect()
    }

    /// Frees each job that has ended, unless the whole run is about to.
    pub(super) fn forget_ended_jobs(&mut self) {
        let ended = self.jobs.values().filter(|job| job.has_ended() && !job.is_forgotten);
        for id in Vec::from_iter(ended.map(|job| job.plan.job)) {
            self.jobs.entry(id).and_modify(|job| job.is_forgotten = true);
            self.fences.abandon(|fence| fence.spans(id));
            self.names.job_ended(id);
            let finish = protocol::Down::Run(super::RUN, protocol::RunDown::Finish(id));
            let daemons = self.jobs[&id].plan.daemons.iter();
            self.actions.extend(daemons.map(|&it| super::Action::Send(it, finish.clone())));
            self.order_all(Order::Forget(id));
        }
        self.jobs.retain(|_, job| !job.is_forgotten || job.drained < job.plan.daemons.len());
    }
}
