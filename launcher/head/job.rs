//! One job as the head follows it: which nodes are ready, which ranks live, and who is in a fence.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use daemon::plan::Plan;
use daemon::protocol::{DaemonId, Readiness, Warning, Wiring};
use pmix::{Fence, Record, Stage};
use rmaps::{NodeId, Rank};

/// One occurrence of a fence.
#[derive(Debug, Default)]
struct Round {
    arrived: BTreeSet<NodeId>,
    records: Vec<Record>,
}

#[derive(Debug)]
struct Rounds {
    nodes: usize,
    /// Oldest first, and never empty.
    open: VecDeque<Round>,
}

pub(super) enum Entered {
    Early,
    /// The fence is complete, with these records from all nodes.
    Last(Vec<Record>),
    /// The fence needs this rank, which has ended.
    InVain(Rank),
}

#[derive(Debug)]
pub(super) struct Job {
    pub plan: Arc<Plan>,
    nodes: HashMap<DaemonId, NodeId>,
    unprepared: BTreeSet<DaemonId>,
    warnings: BTreeMap<Warning, Vec<String>>,
    pub wiring: Wiring,
    /// How many ranks are alive on each node that has any.
    living: BTreeMap<NodeId, u32>,
    ended: Vec<Rank>,
    /// The first rank that ended without ever initializing.
    absent: Option<Rank>,
    pub needs_all: bool,
    fences: BTreeMap<Fence, Rounds>,
}

impl Job {
    pub fn new(plan: Arc<Plan>) -> Self {
        Self {
            nodes: plan.daemons.iter().copied().zip((0..).map(NodeId)).collect(),
            unprepared: plan.daemons.iter().copied().collect(),
            plan,
            warnings: BTreeMap::new(),
            wiring: Wiring::default(),
            living: BTreeMap::new(),
            ended: Vec::new(),
            absent: None,
            needs_all: false,
            fences: BTreeMap::new(),
        }
    }

    pub fn host_of(&self, daemon: DaemonId) -> Option<&str> {
        Some(&self.plan.hosts[self.nodes.get(&daemon)?.index()])
    }

    pub fn host_with(&self, rank: Rank) -> Option<&str> {
        Some(&self.plan.hosts[self.plan.layout.seat(rank)?.node.index()])
    }

    pub fn prepared(&mut self, daemon: DaemonId, Readiness { warnings, meeting_port }: Readiness) {
        self.wiring.meeting_port = self.wiring.meeting_port.or(meeting_port);
        self.unprepared.remove(&daemon);
        let host = self.host_of(daemon).map(str::to_owned);
        warnings
            .into_iter()
            .for_each(|warning| self.warnings.entry(warning).or_default().extend(host.clone()));
    }

    pub fn unprepared(&self) -> impl Iterator<Item = DaemonId> {
        self.unprepared.iter().copied()
    }

    pub fn is_prepared(&self) -> bool {
        self.unprepared.is_empty()
    }

    /// Counts all ranks as alive, and returns each warning with the hosts that gave it.
    pub fn start(&mut self) -> BTreeMap<Warning, Vec<String>> {
        for (node, ranks) in self.plan.layout.runs() {
            *self.living.entry(node).or_default() += ranks.len() as u32;
        }
        std::mem::take(&mut self.warnings)
    }

    /// Counts a rank out, and tells whether ranks on other nodes wait for it.
    pub fn end(&mut self, rank: Rank, stage: Stage) -> bool {
        let Some(node) = self.plan.layout.seat(rank).map(|seat| seat.node) else { return false };
        match self.living.get_mut(&node) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.living.remove(&node),
        }
        self.ended.push(rank);
        self.absent = self.absent.or((stage == Stage::Started).then_some(rank));
        let lacks_node = |rounds: &Rounds| {
            rounds.open.back().is_some_and(|round| !round.arrived.contains(&node))
        };
        self.fences.iter().any(|(fence, rounds)| fence.includes(rank) && lacks_node(rounds))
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

    /// The daemons with ranks in a fence, or `None` if it is over the whole job.
    pub fn participants(
        &self,
        fence: &Fence,
    ) -> Option<impl ExactSizeIterator<Item = DaemonId> + use<>> {
        let seats = fence.ranks.as_ref()?.iter().filter_map(|&rank| self.plan.layout.seat(rank));
        Some(
            seats
                .map(|seat| self.plan.daemons[seat.node.index()])
                .collect::<BTreeSet<_>>()
                .into_iter(),
        )
    }

    pub fn enter(&mut self, daemon: DaemonId, fence: &Fence, records: Vec<Record>) -> Entered {
        let Some(&node) = self.nodes.get(&daemon) else { return Entered::Early };
        let mut rounds = self.fences.remove(fence).unwrap_or_else(|| Rounds {
            nodes: self.participants(fence).map_or(self.nodes.len(), |daemons| daemons.len()),
            open: VecDeque::new(),
        });
        let index = rounds.open.partition_point(|round| round.arrived.contains(&node));
        let mut entered = Entered::Early;
        if index == rounds.open.len() {
            rounds.open.push_back(Round::default());
            let is_elsewhere =
                |rank: Rank| self.plan.layout.seat(rank).is_some_and(|seat| seat.node != node);
            if let Some(&gone) =
                self.ended.iter().find(|&&rank| fence.includes(rank) && is_elsewhere(rank))
            {
                entered = Entered::InVain(gone);
            }
        }
        rounds.open[index].arrived.insert(node);
        rounds.open[index].records.extend(records);
        if rounds.open[0].arrived.len() == rounds.nodes {
            entered = Entered::Last(rounds.open.pop_front().unwrap_or_default().records);
        }
        if !rounds.open.is_empty() {
            self.fences.insert(fence.clone(), rounds);
        }
        entered
    }
}
