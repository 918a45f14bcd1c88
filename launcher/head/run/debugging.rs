//! What a run does for debuggers: it holds and releases ranks, and routes the input and output of gdb.
//!
//! gdb and terminals are only for the job on the command line. A job that a tool spawns can be held too.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use pmix::{MissedHold, Order};
use protocol::{DaemonId, GdbEvent, GdbOrder, GdbProblem, RunDown, SessionId, Typed, Warning};
use rmaps::{JobId, Proc, RangeSet, Rank};

use super::Run;
use super::job::{Job, Phase};
use super::jobs::Jobs;
use crate::head::interface::ClientAction;

#[derive(Debug)]
struct Holding {
    /// The daemons whose ranks have not all stopped.
    unheld: BTreeSet<DaemonId>,
    /// PMIx tools have been told that the job is ready for them.
    is_announced: bool,
}

#[derive(Debug, Default)]
pub struct Debugging {
    /// The running jobs that have not been released.
    holds: BTreeMap<JobId, Holding>,
    /// The jobs that a tool has released before their start.
    early_releases: BTreeSet<JobId>,
    /// The requests that wait for the job to start, each with the first try that it accepts.
    awaiting_start: Vec<(u64, u32)>,
    /// For each session, the ranks whose gdb has not ended.
    sessions: BTreeMap<SessionId, BTreeSet<Rank>>,
    /// What the nodes believe. A rank that waits for a stopped one must not trip a sensor.
    are_sensors_paused: bool,
}

impl Debugging {
    pub fn is_holding(&self) -> bool {
        !self.holds.is_empty()
    }

    pub fn job_started(&mut self, job: &Job) {
        let (id, is_held) = (job.plan.job, job.plan.common.debugging.hold.is_some());
        if id == JobId::FIRST {
            self.are_sensors_paused = is_held;
        }
        if is_held {
            let holding = Holding { unheld: job.daemons().collect(), is_announced: false };
            self.holds.insert(id, holding);
        }
    }

    /// The daemon's ranks of the job are held, or it has none left to wait for.
    pub fn node_held(&mut self, job: JobId, daemon: DaemonId) {
        self.holds.entry(job).and_modify(|it| _ = it.unheld.remove(&daemon));
    }

    pub fn await_start(&mut self, request: u64, restarts: u32) {
        self.awaiting_start.push((request, restarts));
    }
}

fn running_job(jobs: &Jobs) -> Option<&Job> {
    jobs.all.get(&JobId::FIRST).filter(|job| job.phase() == Phase::Running)
}

impl Run {
    /// Answers those that wait for the job, tells tools of held jobs, and pauses or resumes the sensors.
    pub(super) fn advance_debugging(&mut self, now: Instant) {
        let is_preparing =
            |id: &JobId| self.jobs.all.get(id).map(Job::phase) == Some(Phase::Preparing);
        let due = self.debugging.early_releases.extract_if(.., |id| !is_preparing(id));
        for id in Vec::from_iter(due) {
            // The nodes start a held job with its sensors paused.
            self.debugging.are_sensors_paused |= self.debugging.holds.contains_key(&id);
            self.release(id);
        }

        let debugging = &mut self.debugging;
        let runs = |job: &Job| job.phase() == Phase::Running && job.has_ranks();
        debugging.holds.retain(|id, _| self.jobs.all.get(id).is_some_and(runs));
        for (&id, holding) in &mut debugging.holds {
            if holding.unheld.is_empty() && !std::mem::replace(&mut holding.is_announced, true) {
                self.out.order_all(Order::ReadyForDebugger(id));
            }
        }
        let is_debugged = debugging.is_holding() || !debugging.sessions.is_empty();
        if debugging.are_sensors_paused != is_debugged && self.jobs.all.values().any(runs) {
            debugging.are_sensors_paused = is_debugged;
            self.out.send_all(RunDown::PauseSensors(is_debugged));
        }
        let is_ready = running_job(&self.jobs).is_some()
            && debugging.holds.get(&JobId::FIRST).is_none_or(|it| it.unheld.is_empty());
        let is_due = |&mut (_, restarts): &mut _| is_ready && restarts <= self.restarts.count;
        for (request, _) in Vec::from_iter(debugging.awaiting_start.extract_if(.., is_due)) {
            self.answer(request, now);
        }
    }

    pub(super) fn release_all(&mut self) {
        Vec::from_iter(self.debugging.holds.keys().copied())
            .into_iter()
            .for_each(|id| self.release(id));
    }

    pub(super) fn release(&mut self, id: JobId) {
        if self.debugging.holds.remove(&id).is_some() {
            self.out.send_all(RunDown::Release(id));
        } else if self.jobs.all.get(&id).is_some_and(|job| job.phase() == Phase::Preparing) {
            self.debugging.early_releases.insert(id);
        }
    }

    pub(super) fn miss_hold(&mut self, id: JobId, missed: MissedHold, host: &str) {
        if missed == MissedHold::SpeaksPmi {
            self.release(id);
        }
        self.services.warn_once(Warning::MissedHold(missed), host, &mut self.out);
    }

    pub(super) fn type_into(&mut self, rank: Rank, typed: Typed) {
        if let Some(daemon) = running_job(&self.jobs).and_then(|job| job.daemon_with(rank)) {
            self.out.send(daemon, RunDown::Terminal(Proc { job: JobId::FIRST, rank }, typed));
        }
    }

    /// Ranks that the job does not have are left out.
    pub(super) fn order_gdb(&mut self, session: SessionId, ranks: &RangeSet, order: &GdbOrder) {
        let Some(job) = self.jobs.all.get(&JobId::FIRST) else { return };
        let mut by_daemon = BTreeMap::<_, Vec<u32>>::new();
        for rank in ranks.iter().take_while(|&rank| rank < job.plan.layout.size()).map(Rank) {
            let daemon = job.daemon_with(rank).filter(|&it| job.is_on(it));
            let is_alive = job.phase() == Phase::Running && !job.ended.contains(&rank);
            match (order, daemon) {
                (GdbOrder::Start(_), Some(_)) if is_alive => {
                    self.debugging.sessions.entry(session).or_default().insert(rank);
                    self.supervisor.was_debugged = true;
                }
                (GdbOrder::Start(_), _) => {
                    let event = GdbEvent::Ended(Err(GdbProblem::RankEnded));
                    self.out.tell_client(ClientAction::Gdb(session, rank, event));
                    continue;
                }
                _ => {}
            }
            daemon.into_iter().for_each(|it| by_daemon.entry(it).or_default().push(rank.0));
        }
        for (daemon, ranks) in by_daemon {
            let (job, ranks, order) = (JobId::FIRST, RangeSet::from_iter(ranks), order.clone());
            self.out.send(daemon, RunDown::Gdb { job, session, ranks, order });
        }
    }

    pub(super) fn handle_gdb(&mut self, session: SessionId, rank: Rank, event: GdbEvent) {
        let sessions = &mut self.debugging.sessions;
        let Some(ranks) = sessions.get_mut(&session).filter(|it| it.contains(&rank)) else {
            return;
        };
        if matches!(event, GdbEvent::Ended(_)) && ranks.remove(&rank) && ranks.is_empty() {
            sessions.remove(&session);
        }
        self.out.tell_client(ClientAction::Gdb(session, rank, event));
    }

    /// The daemon is lost, or has closed the run.
    pub(super) fn forget_gdbs_on(&mut self, daemon: DaemonId) {
        self.debugging.holds.values_mut().for_each(|it| _ = it.unheld.remove(&daemon));
        let job = self.jobs.all.get(&JobId::FIRST);
        let open = self.debugging.sessions.iter();
        let gone = open
            .flat_map(|(&session, ranks)| ranks.iter().map(move |&rank| (session, rank)))
            .filter(|&(_, rank)| job.is_none_or(|job| job.daemon_with(rank) == Some(daemon)));
        for (session, rank) in Vec::from_iter(gone) {
            self.handle_gdb(session, rank, GdbEvent::Ended(Err(GdbProblem::NodeGone)));
        }
    }
}
