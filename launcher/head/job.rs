//! One job as the head follows it: which nodes are ready, and which ranks live.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use pmix::Stage;
use pnet::Endpoints;
use protocol::{DaemonId, Plan, Readiness, Warning, WireUp};
use rmaps::{NodeId, Rank};

use super::roster::Roster;

#[derive(Debug)]
pub(super) struct Job {
    pub plan: Arc<Plan>,
    nodes: HashMap<DaemonId, NodeId>,
    unprepared: BTreeSet<DaemonId>,
    pub warnings: BTreeMap<Warning, Vec<String>>,
    meeting_port: Option<u16>,
    endpoints: Vec<Endpoints>,
    /// How many ranks are alive, or yet to start, on each node that has any.
    pub living: BTreeMap<NodeId, u32>,
    pub ended: BTreeSet<Rank>,
    /// Those that failed, while the job goes on.
    pub lost: BTreeSet<Rank>,
    /// The first rank that ended without ever initializing.
    absent: Option<Rank>,
    pub needs_all: bool,
    /// The nodes have been told to free it.
    pub is_forgotten: bool,
    /// How many of them have sent all its output.
    pub drained: usize,
}

impl Job {
    pub fn new(plan: Arc<Plan>) -> Self {
        let mut living = BTreeMap::new();
        plan.layout
            .runs()
            .for_each(|(node, ranks)| *living.entry(node).or_default() += ranks.len() as u32);
        Self {
            nodes: plan.daemons.iter().copied().zip((0..).map(NodeId)).collect(),
            unprepared: plan.daemons.iter().copied().collect(),
            plan,
            warnings: BTreeMap::new(),
            meeting_port: None,
            endpoints: Vec::new(),
            living,
            ended: BTreeSet::new(),
            lost: BTreeSet::new(),
            absent: None,
            needs_all: false,
            is_forgotten: false,
            drained: 0,
        }
    }

    pub fn host_of(&self, daemon: DaemonId) -> Option<&str> {
        Some(&self.plan.hosts[self.nodes.get(&daemon)?.index()])
    }

    pub fn daemon_with(&self, rank: Rank) -> Option<DaemonId> {
        Some(self.plan.daemons[self.plan.layout.seat(rank)?.node.index()])
    }

    pub fn prepared(
        &mut self,
        daemon: DaemonId,
        Readiness { warnings, meeting_port, endpoints, .. }: Readiness,
    ) {
        self.meeting_port = self.meeting_port.or(meeting_port);
        self.endpoints.extend(endpoints);
        self.unprepared.remove(&daemon);
        let host = self.host_of(daemon).map(str::to_owned);
        warnings
            .into_iter()
            .for_each(|warning| self.warnings.entry(warning).or_default().extend(host.clone()));
    }

    /// Hardware on the nodes of the run's other jobs counts too, since their ranks may connect.
    pub fn wiring(&mut self, roster: &Roster) -> WireUp {
        let endpoints = std::mem::take(&mut self.endpoints);
        WireUp {
            meeting_port: self.meeting_port,
            endpoints: (!endpoints.is_empty()).then(|| Endpoints::join(endpoints).into()),
            fabrics: roster
                .inventories()
                .flat_map(|it| &it.devices)
                .map(|it| it.fabric.clone())
                .collect(),
            has_hardware: roster.inventories().any(|it| it.has_hardware),
        }
    }

    /// The ranks on a daemon's node that have not ended.
    pub fn living_on(&self, daemon: DaemonId) -> impl Iterator<Item = Rank> {
        let seats =
            self.nodes.get(&daemon).into_iter().flat_map(|&node| self.plan.layout.seats_on(node));
        seats.map(|seat| seat.rank).filter(|rank| !self.ended.contains(rank))
    }

    pub fn unprepared(&self) -> impl Iterator<Item = DaemonId> {
        self.unprepared.iter().copied()
    }

    pub fn is_prepared(&self) -> bool {
        self.unprepared.is_empty()
    }

    pub fn end(&mut self, rank: Rank, stage: Stage) {
        let Some(node) = self.plan.layout.seat(rank).map(|seat| seat.node) else { return };
        match self.living.get_mut(&node) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.living.remove(&node),
        }
        self.ended.insert(rank);
        self.absent = self.absent.or((stage == Stage::Started).then_some(rank));
    }

    /// A rank that the others cannot do without, and that never joined them.
    pub fn deserter(&self) -> Option<Rank> {
        self.absent.filter(|_| self.needs_all)
    }

    /// Stops waiting for a daemon. Returns its node, if it was one of this job's.
    pub fn lose(&mut self, daemon: DaemonId) -> Option<NodeId> {
        self.unprepared.remove(&daemon);
        self.nodes.get(&daemon).copied().inspect(|node| _ = self.living.remove(node))
    }

    /// The daemons that still have ranks.
    pub fn busy(&self) -> impl Iterator<Item = DaemonId> {
        self.living.keys().map(|node| self.plan.daemons[node.index()])
    }

    pub fn has_ended(&self) -> bool {
        self.living.is_empty()
    }
}
