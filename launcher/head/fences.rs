//! The fences that some nodes have entered, and others not yet.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use pmix::{Fence, Parcel, Release};
use protocol::DaemonId;
use rmaps::{JobId, Proc, Rank};

use super::job::Job;

#[derive(Debug)]
struct Rounds {
    participants: BTreeSet<DaemonId>,
    /// Who has come to each occurrence of the fence, and with what. Oldest first.
    open: VecDeque<BTreeMap<DaemonId, Option<Parcel>>>,
}

pub(super) enum Entered {
    Early,
    /// The fence is complete.
    Last(Release, BTreeSet<DaemonId>),
    /// The fence needs this rank, which has ended.
    InVain(Proc),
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
        parcel: Option<Parcel>,
        jobs: &BTreeMap<JobId, Job>,
    ) -> Entered {
        let member = |(id, ranks)| Some((jobs.get(id).filter(|job| !job.is_forgotten)?, ranks));
        let members: Option<Vec<(&Job, &rmaps::RangeSet)>> =
            fence.members.iter().map(|(id, ranks)| member((id, ranks))).collect();
        // The node is about to hear that such a fence has failed.
        let is_doomed = |members: &Vec<(&Job, &rmaps::RangeSet)>| {
            members.iter().any(|(job, ranks)| job.lost.iter().any(|it| ranks.contains(it.0)))
        };
        let Some(members) = members.filter(|it| !is_doomed(it)) else { return Entered::Early };

        let rounds = self.all.entry(fence.clone()).or_insert_with(|| {
            let daemons = members.iter().flat_map(|(job, ranks)| {
                job.plan
                    .layout
                    .runs()
                    .filter(|(_, run)| ranks.meets(run))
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
        rounds.open[index].insert(daemon, parcel);

        if rounds.open[0].len() == rounds.participants.len() {
            let (daemons, parcels): (_, Vec<_>) =
                rounds.open.pop_front().into_iter().flatten().unzip();
            self.all.retain(|_, rounds| !rounds.open.is_empty());
            self.released += 1;
            return Entered::Last(
                Release { serial: self.released, parcels: parcels.into_iter().flatten().collect() },
                daemons,
            );
        }
        // Only a round's first node need look: `needs` sees to ranks that end later.
        let gone = members.iter().filter(|_| is_first).find_map(|(job, ranks)| {
            let is_missed =
                |&&rank: &&Rank| ranks.contains(rank.0) && job.daemon_with(rank) != Some(daemon);
            job.ended.iter().find(is_missed).map(|&rank| Proc { job: job.plan.job, rank })
        });
        gone.map_or(Entered::Early, Entered::InVain)
    }

    /// Takes a node out of its oldest round, and tells whether it was in one.
    pub fn withdraw(&mut self, daemon: DaemonId, fence: &Fence) -> bool {
        let Some(rounds) = self.all.get_mut(fence) else { return false };
        let was_in = rounds.open.iter_mut().any(|round| round.remove(&daemon).is_some());
        rounds.open.retain(|round| !round.is_empty());
        self.all.retain(|_, rounds| !rounds.open.is_empty());
        was_in
    }

    /// Whether other nodes wait for this rank, which is on that of `daemon`.
    pub fn needs(&self, proc: Proc, daemon: DaemonId) -> bool {
        let lacks =
            |rounds: &Rounds| rounds.open.back().is_some_and(|round| !round.contains_key(&daemon));
        self.all.iter().any(|(fence, rounds)| fence.includes(proc) && lacks(rounds))
    }

    pub fn abandon(&mut self, doomed: impl Fn(&Fence) -> bool) {
        self.all.retain(|fence, _| !doomed(fence));
    }
}
