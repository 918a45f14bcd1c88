//! The path that every job takes to its start: into the queue, to a grant, and through preparation.

use std::sync::Arc;
use std::time::Instant;

use pfexec::Signal;
use pmix::{Answer, Spawn, Status};
use prm::hosts::Host;
use protocol::RunDown;

use super::job::Job;
use super::outbox::Effect;
use super::{Run, State, spawn, supervisor};
use crate::head::account::Milestone;
use crate::head::cluster::{Cluster, LOCAL, Nodes};
use crate::head::failure::{Cause, Failure};
use crate::head::interface::{ClientAction, Printout};
use crate::head::neighbors::Holding;
use crate::head::placement::{self, Fit, Refusal};
use crate::head::plan::{self, RunFacts};
use crate::head::pool::Pool;
use crate::head::queue::{Attempt, Entry};
use crate::request::{Asker, Demands};

impl Run {
    pub fn nodes(&self, cluster: &Cluster) -> Nodes {
        self.hosts.nodes(cluster)
    }

    /// Enqueues the job on the command line once its GPUs are known, and starts the jobs that are prepared.
    pub(super) fn admit_jobs(&mut self, cluster: &Cluster, now: Instant) {
        if self.supervisor.state() == supervisor::State::Ending {
            return self.cancel_spawns();
        }
        if self.state == State::Searching
            && self.hosts.searching().is_empty()
            && !self.awaits_announcement
            && !self.stage(cluster)
        {
            (self.state, self.deadline) = (State::ReadingSlots, None);
            self.mark(Milestone::HostsUp, now);
            // A later try keeps the slots of the first.
            let sharing = self.policy.sharing.as_ref().filter(|_| self.restarts.count == 0);
            match sharing.map(|it| it.allocation.clone()) {
                Some(allocation) => {
                    self.out.tell_client(ClientAction::ReadSlotRecord { allocation })
                }
                None if self.is_farm() => self.start_farm(cluster, now),
                None => self.enqueue(now),
            }
        }
        let jobs = self.jobs.all.iter_mut();
        let prepared = jobs.filter_map(|(&id, job)| Some((id, job.take_preparation_failures()?)));
        for (id, failures) in Vec::from_iter(prepared) {
            let Some(job) = self.jobs.all.get_mut(&id) else { continue };
            let (spawner, namespace) = (job.spawner.take(), job.plan.namespace.clone());
            if !failures.is_empty() {
                job.drain(&mut self.out);
                self.refuse(spawner, failures, now);
                continue;
            }
            job.start(self.hosts.inventories.values(), &mut self.out);
            if self.supervisor.clock.is_paused() {
                job.signal(Signal::TSTP, &mut self.out);
            }
            self.debugging.job_started(job);
            match spawner {
                Some(spawner) => self.out.answer(spawner, Answer::Spawned(namespace)),
                None => self.ranks_started(now),
            }
        }
    }

    pub(super) fn slot_record_read(&mut self, held: Vec<Holding>, now: Instant) {
        if self.supervisor.state() == supervisor::State::Ending {
            return self.out.tell_client(ClientAction::WriteSlotRecord(Vec::new()));
        }
        self.neighbors = Some(held);
        self.enqueue(now);
    }

    fn enqueue(&mut self, now: Instant) {
        self.state = State::Active;
        self.limits.enter_queue(self.clock().elapsed(now));
        let entry = Entry { run: self.out.run, request: self.request.clone(), spawner: None };
        self.out.request(Effect::Enqueue(entry));
    }

    fn ranks_started(&mut self, now: Instant) {
        self.mark(Milestone::Ready, now);
        self.supervisor.ranks_started();
        self.limits.ranks_started(self.clock().elapsed(now));
        if !self.policy.is_in_farm {
            self.out.send(LOCAL, RunDown::AdmitTools);
        }
        if let Some(signal) = self.early_alarm.take() {
            self.jobs.signal(signal, &mut self.out);
        }
    }

    /// The run is ending, so the spawned jobs that are being prepared do not start.
    fn cancel_spawns(&mut self) {
        for job in self.jobs.all.values_mut() {
            if let Some(spawner) = job.spawner.take() {
                job.drain(&mut self.out);
                self.out.answer(spawner, Answer::Plain(Status::Failure));
            }
        }
    }

    /// Answers the ranks and tools whose jobs were taken out of the queue.
    pub fn withdrawn(&mut self, spawners: Vec<Asker>) {
        for spawner in spawners {
            self.out.answer(spawner, Answer::Plain(Status::Failure));
        }
    }

    /// `hosts` are those that each program names.
    pub(super) fn request_spawn(
        &mut self,
        (spawner, spawn): (Asker, Spawn),
        hosts: Result<Vec<Vec<Host>>, String>,
        cluster: &Cluster,
        now: Instant,
    ) {
        if self.supervisor.state() != supervisor::State::Running {
            return self.withdrawn(vec![spawner]);
        }
        let claims = |named: &Vec<Host>| {
            let claims = self.hosts.claims(named, spawner.daemon, cluster);
            claims
                .map_err(|name| format!("{name} is not among the hosts on which prun has a daemon"))
        };
        let request = hosts
            .and_then(|hosts| hosts.iter().map(claims).collect())
            .map_err(Cause::BadSpawn)
            .and_then(|claims| {
                spawn::request(&spawn, claims, spawner.proc, &self.request, &self.jobs)
            });
        match request {
            Ok(request) => {
                let entry =
                    Entry { run: self.out.run, request: request.into(), spawner: Some(spawner) };
                self.out.request(Effect::Enqueue(entry));
            }
            Err(cause) => self.refuse(Some(spawner), vec![Failure::of(cause)], now),
        }
    }

    /// Refuses a job that can never fit, and shows the placement of a dry run. Neither has to wait
    /// for its turn. Tells whether the entry still belongs in the queue.
    pub fn screen(
        &mut self,
        entry: &Entry,
        cluster: &Cluster,
        pool: &mut Pool,
        now: Instant,
    ) -> bool {
        // Without other runs, its turn comes at once.
        if !pool.is_shared {
            return true;
        }
        let nodes = self.nodes(cluster);
        match placement::fit_alone(entry, &nodes, pool) {
            Ok(_) if !self.policy.views.dry_run => return true,
            Ok(fit) => self.accept(entry, (fit, &nodes), cluster, pool, now),
            Err(cause) => self.refuse(entry.spawner, vec![Failure::of(cause)], now),
        }
        false
    }

    /// Tries to get slots for an entry whose turn it is.
    pub fn attempt(
        &mut self,
        (entry, may_wait): (&Entry, bool),
        cluster: &Cluster,
        pool: &mut Pool,
        now: Instant,
    ) -> Attempt {
        if self.clock().is_paused() {
            return Attempt::Skipped;
        }
        let nodes = self.nodes(cluster);
        let held = self.neighbors.as_ref().filter(|_| entry.spawner.is_none());
        let neighbors = held.map(Vec::as_slice).zip(self.policy.sharing.as_ref());
        let mut result = placement::fit(entry, &nodes, pool, neighbors);
        if held.is_some() && self.restarts.count == 0 {
            let own = result.as_mut().map(|fit| std::mem::take(&mut fit.holdings));
            self.out.tell_client(ClientAction::WriteSlotRecord(own.unwrap_or_default()));
        }
        match result {
            Ok(fit) => self.accept(entry, (fit, &nodes), cluster, pool, now),
            Err(Refusal::NotNow(_)) if may_wait && self.can_expect_slots(entry, &nodes, pool) => {
                return Attempt::Blocked;
            }
            Err(Refusal::NotNow(cause) | Refusal::Never(cause)) => {
                self.refuse(entry.spawner, vec![Failure::of(cause)], now)
            }
        }
        Attempt::Settled
    }

    /// Whether slots can come free while the entry waits. The job on the command line, and the job
    /// of the spawning rank, will not end before the spawn is answered.
    fn can_expect_slots(&self, entry: &Entry, nodes: &Nodes, pool: &Pool) -> bool {
        let parent = entry.spawner.map(|spawner| spawner.proc.job);
        let is_sibling = |job: &Job| job.plan.is_spawned && Some(job.plan.job) != parent;
        let Demands { apps, list, .. } = &entry.request.demands;
        let claimed = apps.iter().flat_map(|app| &app.hosts).map(|claim| claim.host);
        let mut hosts = claimed.chain(list.iter().map(|assignment| assignment.host));
        self.jobs.all.values().any(is_sibling)
            || hosts.any(|host| {
                pool.is_used_by_others(nodes.all[nodes.of_host[host]].daemon, entry.run)
            })
    }

    fn accept(
        &mut self,
        entry: &Entry,
        (fit, nodes): (Fit, &Nodes),
        cluster: &Cluster,
        pool: &mut Pool,
        now: Instant,
    ) {
        let (id, elapsed) = (self.jobs.next_id(), self.clock().elapsed(now));
        let facts = RunFacts {
            run_name: &self.name,
            job: id,
            has_local_client: !self.policy.is_in_farm,
            restart_count: self.restarts.count,
            max_restarts: self.restarts.policy.max,
            first_root: self.restarts.first_root.filter(|_| entry.spawner.is_none()),
        };
        let (placed, grant) = match plan::make(entry, facts, fit, nodes, cluster) {
            Ok((placed, grant)) => (Arc::new(placed), grant),
            Err(cause) => return self.refuse(entry.spawner, vec![Failure::of(cause)], now),
        };
        if entry.spawner.is_none() {
            self.limits.leave_queue(elapsed);
            self.account.placed = Some(placed.clone());
            self.restarts.first_root =
                self.restarts.first_root.or(placed.plan.daemon_with(rmaps::Rank(0)));
            self.restarts.is_placed = true;
            self.try_started = self.clock().age(now);
            for view in self.policy.views.of_placement().filter(|_| self.restarts.count == 0) {
                self.out.print(Printout::View(view, placed.clone()));
            }
        }
        for (warning, hosts) in placed.warnings.iter().filter(|_| self.restarts.count == 0).cloned()
        {
            self.out.print(Printout::Warning(warning, hosts));
        }
        if self.policy.views.dry_run {
            return self.end(now);
        }
        pool.grant(entry.run, id, grant);
        for &daemon in placed.plan.daemons.iter() {
            if self.out.include(daemon) {
                self.jobs.all.values().for_each(|job| job.welcome(daemon, &mut self.out));
            }
        }
        let deadline = elapsed + self.policy.launch_timeout;
        let mut job = Job::prepare(placed.plan.clone(), entry.spawner, deadline, &mut self.out);
        job.input = std::mem::take(&mut self.input);
        // Before a later try, the answer also shows that the client has rewound the input.
        if !self.policy.has_output_files && self.restarts.count == 0 {
            job.files_opened();
        }
        self.jobs.add(job);
    }

    /// A job cannot start. If it is the one on the command line, the run ends. If it was spawned,
    /// its parent decides what follows. The user is told why, because the parent's library does not say.
    pub fn refuse(&mut self, spawner: Option<Asker>, failures: Vec<Failure>, now: Instant) {
        let Some(spawner) = spawner else {
            for Failure { cause, hosts, .. } in failures {
                self.supervisor.outcome.record(cause.clone(), None, None);
                hosts.iter().for_each(|host| self.record(cause.clone(), host));
            }
            return self.end(now);
        };
        let job = Some(self.jobs.next_id());
        for failure in failures {
            self.out.print(Printout::Failure(Failure { job, ..failure }));
        }
        self.withdrawn(vec![spawner]);
    }
}
