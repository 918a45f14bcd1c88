//! The message for a job that hangs: which ranks wait, which ranks they wait for, and where each one
//! is.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use pmix::{Activity, Purpose};
use protocol::RankState;
use rmaps::{JobId, Rank};

use super::{Message, folded, who};
use crate::head::control::HostState;

pub(super) fn explain(mut message: Message, hosts: &[HostState]) -> Message {
    let fences =
        HashSet::<_>::from_iter(hosts.iter().flat_map(|it| &it.state).flat_map(|it| &it.fences));
    let label = |rank: &RankState| {
        let is_missed = fences.iter().any(|fence| fence.includes(rank.proc));
        Some(match (rank.activity, is_missed) {
            (Activity::InFence, _) => "waiting for other ranks, as in MPI_Init or MPI_Finalize",
            (Activity::Unconnected, true) => "keeping others waiting, and never connected",
            (_, true) => "keeping others waiting",
            (Activity::Waiting, _) => "waiting for data",
            (Activity::Unconnected, _) => "never connected through PMIx or PMI",
            (Activity::Running, _) => "running",
            (Activity::Finalized, _) => "finalized",
        })
    };
    for (label, who) in group_ranks(hosts, label) {
        message = message.detail(label, who);
    }
    message = message.detail(
        "no answer from",
        folded(hosts.iter().filter(|it| it.state.is_none()).map(|it| &it.host)),
    );
    let stacks = stacks(hosts);
    let in_barrier = fences.iter().filter(|fence| fence.purpose == Purpose::Pmi).count();
    let hint = if (1..fences.len()).contains(&in_barrier) {
        "some ranks speak PMI and others PMIx: build all programs with the same MPI"
    } else if stacks.is_empty() && !hosts.is_empty() {
        "--stack-traces shows where each rank is"
    } else {
        ""
    };
    message.lines.extend(stacks.into_iter().map(|line| format!("  {line}")));
    message.hint(hint)
}

/// Lists each distinct stack once, below the ranks that have it.
pub fn stacks(hosts: &[HostState]) -> Vec<String> {
    let lines = |(stack, who)| match stack {
        Ok(functions) => [format!("stack of {who}:")]
            .into_iter()
            .chain(Vec::into_iter(functions).map(|it: String| format!("  {it}")))
            .collect(),
        Err(reason) => vec![format!("no stack of {who}: {reason}")],
    };
    group_ranks(hosts, |rank| rank.stack.clone()).flat_map(lines).collect()
}

/// Groups the ranks by `key`. Returns each key with a description of its ranks, ordered by rank.
fn group_ranks<K: Ord>(
    hosts: &[HostState],
    key: impl Fn(&RankState) -> Option<K>,
) -> impl Iterator<Item = (K, String)> {
    let mut groups = BTreeMap::<(K, JobId), (BTreeSet<Rank>, BTreeSet<&str>)>::new();
    for (key, host, proc) in hosts
        .iter()
        .flat_map(HostState::ranks)
        .filter_map(|(host, rank)| Some((key(rank)?, host, rank.proc)))
    {
        let (ranks, hosts) = groups.entry((key, proc.job)).or_default();
        ranks.insert(proc.rank);
        hosts.insert(host);
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|((_, job), (ranks, _))| (*job, ranks.first().copied()));
    groups.into_iter().map(|((key, job), (ranks, hosts))| (key, who(job, &ranks, &folded(&hosts))))
}
