//! One job that has its slots: its phase, its input, and which of its ranks are alive.
//!
//! ```text
//! Preparing -> Running -> (Stopping -> Killing) -> Draining
//! ```
//!
//! A job that cannot start goes from `Preparing` to `Draining`. Deadlines are values of the run's clock.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use pfexec::Signal;
use pmix::{Order, Stage};
use pnet::{Endpoints, Inventory};
use protocol::{DaemonId, Plan, Readiness, RunDown, Warning, WireUp};
use rmaps::{NodeId, Rank};

use super::input::Input;
use super::outbox::{Effect, Outbox};
use crate::head::cluster::LOCAL;
use crate::head::failure::{Cause, Failure};
use crate::head::interface::{ClientAction, Printout};
use crate::request::Asker;

/// How long a node may take to report the end of ranks that were sent SIGKILL.
pub const KILL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The nodes check that they can start the ranks.
    Preparing,
    Running,
    /// The ranks have been asked to end, and have their grace period.
    Stopping,
    Killing,
    /// No rank is left. The nodes send the last output, and end all that the ranks started.
    Draining,
}

#[derive(Debug)]
pub struct Job {
    pub plan: Arc<Plan>,
    /// The rank or tool that waits for the job to start.
    pub spawner: Option<Asker>,
    pub input: Input,
    /// Ranks that have ended.
    pub ended: BTreeSet<Rank>,
    /// Ranks that have failed while the job goes on.
    pub lost: BTreeSet<Rank>,
    /// The job's library waits until every rank has connected.
    pub needs_all: bool,
    phase: Phase,
    deadline: Option<Duration>,
    nodes: HashMap<DaemonId, NodeId>,
    /// The daemons that have not finished preparing or draining.
    awaited: BTreeSet<DaemonId>,
    preparation: Preparation,
    /// The daemons that have the plan of a spawned job. `None` if all of the run's have it.
    informed: Option<BTreeSet<DaemonId>>,
    /// Kept for daemons that are told of the job later.
    wire_up: Option<Arc<WireUp>>,
    /// How many ranks are alive, or yet to start, on each node that has any.
    living: BTreeMap<NodeId, u32>,
    /// The first rank that ended without having connected.
    never_connected: Option<Rank>,
}

/// What is gathered before a job starts.
#[derive(Debug, Default)]
struct Preparation {
    has_files: bool,
    /// Why the job cannot start.
    failures: Vec<Failure>,
    warnings: BTreeMap<Warning, Vec<String>>,
    rendezvous: Option<protocol::RendezvousPort>,
    endpoints: Vec<Endpoints>,
}

impl Job {
    /// Asks the client and the nodes to prepare the job by `deadline`.
    pub fn prepare(
        plan: Arc<Plan>,
        spawner: Option<Asker>,
        deadline: Duration,
        out: &mut Outbox,
    ) -> Self {
        out.tell_client(ClientAction::Open(plan.clone()));
        // Tools connect to the launcher's node, so that one knows every job.
        let local = out.includes(LOCAL).then_some(LOCAL);
        let concerned =
            |it: Asker| plan.daemons.iter().copied().chain([it.daemon]).chain(local).collect();
        let informed = spawner.map(concerned);
        let mut living = BTreeMap::new();
        for (node, ranks) in plan.layout.runs() {
            *living.entry(node).or_default() += ranks.len() as u32;
        }
        let job = Self {
            informed,
            nodes: plan.daemons.iter().copied().zip((0..).map(NodeId)).collect(),
            awaited: plan.daemons.iter().copied().collect(),
            plan,
            spawner,
            input: Input::default(),
            ended: BTreeSet::new(),
            lost: BTreeSet::new(),
            needs_all: false,
            phase: Phase::Preparing,
            deadline: Some(deadline),
            preparation: Preparation::default(),
            wire_up: None,
            living,
            never_connected: None,
        };
        job.send(RunDown::Prepare(job.plan.clone()), out);
        job
    }

    /// Sends a message to all nodes that know of the job.
    fn send(&self, message: RunDown, out: &mut Outbox) {
        match &self.informed {
            Some(daemons) => out.send_among(daemons, message),
            None => out.send_all(message),
        }
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.deadline
    }

    fn enter(&mut self, phase: Phase, deadline: Option<Duration>) {
        (self.phase, self.deadline) = (phase, deadline);
    }

    /// A daemon is new to the run. It learns of the job if all others have.
    pub fn welcome(&self, daemon: DaemonId, out: &mut Outbox) {
        if self.informed.is_none() {
            self.description().for_each(|message| out.send(daemon, message));
        }
    }

    /// Tells a daemon of the job, because one of its ranks has named it.
    pub fn introduce(&mut self, daemon: DaemonId, out: &mut Outbox) {
        if self.informed.as_mut().is_some_and(|informed| informed.insert(daemon)) {
            self.description().for_each(|message| out.send(daemon, message));
        }
    }

    /// Tells all daemons of the job, because they are to hear an event about it.
    pub fn publish(&mut self, out: &mut Outbox) {
        if let Some(informed) = self.informed.take() {
            self.description().for_each(|message| out.send_to_others(&informed, message));
        }
    }

    fn description(&self) -> impl Iterator<Item = RunDown> {
        let plan = (self.phase != Phase::Draining).then(|| RunDown::Prepare(self.plan.clone()));
        plan.into_iter().chain(self.wire_up.clone().map(|it| RunDown::Start(self.plan.job, it)))
    }

    pub fn has_files(&self) -> bool {
        self.preparation.has_files
    }

    pub fn files_opened(&mut self) {
        self.preparation.has_files = true;
    }

    pub fn node_prepared(&mut self, daemon: DaemonId, readiness: Readiness) {
        if self.phase != Phase::Preparing {
            return;
        }
        let (host, gathered) = (self.host_of(daemon).map(str::to_owned), &mut self.preparation);
        gathered.rendezvous = gathered.rendezvous.or(readiness.rendezvous);
        gathered.endpoints.extend(readiness.endpoints);
        for warning in readiness.warnings {
            gathered.warnings.entry(warning).or_default().extend(host.clone());
        }
        self.awaited.remove(&daemon);
    }

    /// Notes why the job cannot start on a node.
    pub fn cannot_start(&mut self, cause: Cause, daemon: DaemonId) {
        if self.phase != Phase::Preparing {
            return;
        }
        let host = self.host_of(daemon).map(str::to_owned);
        let failures = &mut self.preparation.failures;
        let position =
            failures.iter().position(|known| known.cause == cause).unwrap_or_else(|| {
                failures.push(Failure::of(cause));
                failures.len() - 1
            });
        failures[position].hosts.extend(host);
        self.awaited.remove(&daemon);
    }

    /// Once the client and all nodes have answered: the reasons why the job cannot start, if any.
    pub fn take_preparation_failures(&mut self) -> Option<Vec<Failure>> {
        let is_complete = self.awaited.is_empty() && self.preparation.has_files;
        (self.phase == Phase::Preparing && is_complete)
            .then(|| std::mem::take(&mut self.preparation.failures))
    }

    /// The daemons that have not finished preparing or draining. The job's deadline is cleared.
    pub fn take_late(&mut self) -> Vec<DaemonId> {
        self.deadline = None;
        self.awaited.iter().copied().collect()
    }

    /// `inventories` are those of all the run's nodes, since ranks of other jobs may connect.
    pub fn start<'a>(
        &mut self,
        inventories: impl Iterator<Item = &'a Inventory> + Clone,
        out: &mut Outbox,
    ) {
        let Preparation { warnings, rendezvous, endpoints, .. } =
            std::mem::take(&mut self.preparation);
        for (warning, hosts) in warnings {
            out.print(Printout::Warning(warning, hosts));
        }
        let devices = inventories.clone().flat_map(|inventory| &inventory.devices);
        let wire_up = Arc::new(WireUp {
            rendezvous,
            endpoints: (!endpoints.is_empty()).then(|| Endpoints::join(endpoints).into()),
            fabrics: devices.map(|device| device.fabric.clone()).collect(),
            has_hardware: { inventories }.any(|inventory| inventory.has_hardware),
        });
        self.wire_up = Some(wire_up.clone());
        out.tell_client(ClientAction::EmptyFiles);
        self.send(RunDown::Start(self.plan.job, wire_up), out);
        if let Some((ranks, _)) = &self.plan.common.debugging.terminals {
            out.tell_client(ClientAction::OpenTerminals(ranks.clone()));
        }
        self.input.start(&self.plan, out);
        self.enter(Phase::Running, None);
    }

    /// Whether the job has started, and some rank has not ended.
    pub fn has_ranks(&self) -> bool {
        matches!(self.phase, Phase::Running | Phase::Stopping | Phase::Killing)
            && !self.living.is_empty()
    }

    pub fn signal(&self, signal: Signal, out: &mut Outbox) {
        if self.has_ranks() {
            self.send(RunDown::Signal(self.plan.job, signal), out);
        }
    }

    pub fn signal_on(&self, daemon: DaemonId, signal: Signal, out: &mut Outbox) {
        if self.has_ranks() && self.is_on(daemon) {
            out.send(daemon, RunDown::Signal(self.plan.job, signal));
        }
    }

    /// Asks the ranks to end by `deadline`.
    pub fn stop(&mut self, signal: Signal, deadline: Duration, out: &mut Outbox) {
        if self.phase == Phase::Running {
            self.signal(signal, out);
            self.enter(Phase::Stopping, Some(deadline));
        }
    }

    pub fn kill(&mut self, elapsed: Duration, out: &mut Outbox) {
        if self.phase == Phase::Stopping {
            self.signal(Signal::KILL, out);
            self.enter(Phase::Killing, Some(elapsed + KILL_TIMEOUT));
        }
    }

    /// Asks the nodes to finish the job. At the end of a run, they finish all its jobs without that.
    pub fn drain(&mut self, out: &mut Outbox) {
        self.send(RunDown::Server(Order::Forget(self.plan.job)), out);
        self.await_drain();
        for &daemon in &self.awaited {
            out.send(daemon, RunDown::Finish(self.plan.job));
        }
    }

    pub fn await_drain(&mut self) {
        self.awaited = self.daemons().collect();
        self.wire_up = None;
        self.living.clear();
        self.enter(Phase::Draining, None);
    }

    pub fn node_finished(&mut self, daemon: DaemonId) {
        self.awaited.remove(&daemon);
    }

    pub fn is_done(&self) -> bool {
        self.phase == Phase::Draining && self.awaited.is_empty()
    }

    pub fn rank_ended(&mut self, rank: Rank, stage: Stage, out: &mut Outbox) {
        let Some(node) = self.plan.layout.location(rank).map(|it| it.node) else { return };
        if !self.ended.insert(rank) {
            return;
        }
        match self.living.get_mut(&node) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.living.remove(&node),
        }
        self.never_connected = self.never_connected.or((stage == Stage::Started).then_some(rank));
        if self.plan.common.debugging.terminal_of(rank).is_some() {
            out.tell_client(ClientAction::CloseTerminal);
        }
        out.request(Effect::RankEnded(self.plan.job, self.plan.daemons[node.index()]));
    }

    /// A rank that the others wait for, and that ended without having connected.
    pub fn rank_that_never_connected(&self) -> Option<Rank> {
        self.never_connected.filter(|_| self.needs_all)
    }

    /// Stops waiting for the ranks on a daemon's node. The node must still drain.
    pub fn forget_ranks_on(&mut self, daemon: DaemonId, out: &mut Outbox) {
        self.input.passed_on(daemon, false, out);
        if let Some(node) = self.nodes.get(&daemon) {
            self.living.remove(node);
        }
    }

    /// Stops waiting for anything from a daemon.
    pub fn forget_daemon(&mut self, daemon: DaemonId, out: &mut Outbox) {
        self.forget_ranks_on(daemon, out);
        self.awaited.remove(&daemon);
        self.nodes.remove(&daemon);
    }

    /// The daemons that the job is on, without those that are lost.
    pub fn daemons(&self) -> impl Iterator<Item = DaemonId> {
        self.nodes.keys().copied()
    }

    pub fn is_on(&self, daemon: DaemonId) -> bool {
        self.nodes.contains_key(&daemon)
    }

    pub fn host_of(&self, daemon: DaemonId) -> Option<&str> {
        Some(&self.plan.hosts[self.nodes.get(&daemon)?.index()])
    }

    pub fn daemon_with(&self, rank: Rank) -> Option<DaemonId> {
        Some(self.plan.daemons[self.plan.layout.location(rank)?.node.index()])
    }

    /// The daemons that still have ranks.
    pub fn busy_daemons(&self) -> impl Iterator<Item = DaemonId> {
        self.living.keys().map(|node| self.plan.daemons[node.index()])
    }

    /// The ranks on a daemon's node that have not ended.
    pub fn living_on(&self, daemon: DaemonId) -> impl Iterator<Item = Rank> {
        let node = self.nodes.get(&daemon).filter(|node| self.living.contains_key(node));
        let all = node.into_iter().flat_map(|&node| self.plan.layout.locations_on(node));
        all.map(|it| it.rank).filter(|rank| !self.ended.contains(rank))
    }
}
