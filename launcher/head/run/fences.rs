//! The fences that some nodes have entered, and others not yet.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use pmix::{Fence, FenceData, Release};
use protocol::DaemonId;
use rmaps::{JobId, Proc, Rank};

use super::job::{Job, Phase};

#[derive(Debug)]
struct Rounds {
    participants: BTreeSet<DaemonId>,
    /// For each occurrence of the fence, the daemons that have entered it and their data. Oldest first.
    open: VecDeque<BTreeMap<DaemonId, Option<FenceData>>>,
}

pub(super) enum Entered {
    /// The fence waits for other nodes.
    Incomplete,
    /// All of these daemons have entered it.
    Complete(Release, BTreeSet<DaemonId>),
    /// The fence needs this rank, which has ended.
    Impossible(Proc),
}

#[derive(Debug, Default)]
pub(super) struct Fences {
    all: HashMap<Fence, Rounds>,
    released: u64,
}

impl Fences {
    pub fn enter(
        &mut self,
        daemon: DaemonId,
        fence: &Fence,
        contribution: Option<FenceData>,
        jobs: &BTreeMap<JobId, Job>,
    ) -> Entered {
        let member =
            |(id, ranks)| Some((jobs.get(id).filter(|job| job.phase() != Phase::Draining)?, ranks));
        let members: Option<Vec<(&Job, &rmaps::RangeSet)>> =
            fence.members.iter().map(|(id, ranks)| member((id, ranks))).collect();
        // A fence with a failed rank is ignored. The node is about to hear of that rank.
        let has_failed_rank = |members: &Vec<(&Job, &rmaps::RangeSet)>| {
            members.iter().any(|(job, ranks)| job.lost.iter().any(|it| ranks.contains(it.0)))
        };
        let Some(members) = members.filter(|it| !has_failed_rank(it)) else {
            return Entered::Incomplete;
        };

        let rounds = self.all.entry(fence.clone()).or_insert_with(|| {
            let daemons = members.iter().flat_map(|(job, ranks)| {
                job.plan
                    .layout
                    .runs()
                    .filter(|(_, run)| ranks.overlaps(run))
                    .map(|(node, _)| job.plan.daemons[node.index()])
            });
            Rounds { participants: daemons.collect(), open: VecDeque::new() }
        });
        let index = rounds
            .open
            .iter()
            .position(|round| !round.contains_key(&daemon))
            .unwrap_or(rounds.open.len());
        let is_first = index == rounds.open.len();
        rounds.open.extend(is_first.then(BTreeMap::new));
        rounds.open[index].insert(daemon, contribution);

        if rounds.open[0].len() == rounds.participants.len() {
            let (daemons, contributions): (_, Vec<_>) =
                rounds.open.pop_front().into_iter().flatten().unzip();
            self.all.retain(|_, rounds| !rounds.open.is_empty());
            self.released += 1;
            return Entered::Complete(
                Release {
                    serial: self.released,
                    contributions: contributions.into_iter().flatten().collect(),
                },
                daemons,
            );
        }
        // This check is needed only once for each round. [`Self::needs`] covers ranks that end later.
        let gone = members.iter().filter(|_| is_first).find_map(|(job, ranks)| {
            let is_missed =
                |&&rank: &&Rank| ranks.contains(rank.0) && job.daemon_with(rank) != Some(daemon);
            job.ended.iter().find(is_missed).map(|&rank| Proc { job: job.plan.job, rank })
        });
        gone.map_or(Entered::Incomplete, Entered::Impossible)
    }

    /// Takes a node out of its oldest round, and tells whether it was in one.
    pub fn withdraw(&mut self, daemon: DaemonId, fence: &Fence) -> bool {
        let Some(rounds) = self.all.get_mut(fence) else { return false };
        let was_in = rounds.open.iter_mut().any(|round| round.remove(&daemon).is_some());
        rounds.open.retain(|round| !round.is_empty());
        self.all.retain(|_, rounds| !rounds.open.is_empty());
        was_in
    }

    /// Whether other nodes wait for this rank. `daemon` is that of the rank's node.
    pub fn needs(&self, proc: Proc, daemon: DaemonId) -> bool {
        let lacks =
            |rounds: &Rounds| rounds.open.back().is_some_and(|round| !round.contains_key(&daemon));
        self.all.iter().any(|(fence, rounds)| fence.includes(proc) && lacks(rounds))
    }

    pub fn abandon(&mut self, is_unwanted: impl Fn(&Fence) -> bool) {
        self.all.retain(|fence, _| !is_unwanted(fence));
    }
}
