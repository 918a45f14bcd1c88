//! The message for a job that hangs: which ranks wait, which ranks they wait for, and where each one
//! is.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use pmix::{Activity, Fence, Purpose};
use protocol::RankState;
use rmaps::JobId;

use super::{Message, folded, who};
use crate::head::host_state::{HostState, known_stack, native_stack, python_stack, usual_stack};

/// The message of `--hang-timeout` shows this many stacks, with this many frames from each end.
const MAX_STACKS: usize = 6;
const INNER_FRAMES: usize = 12;
const OUTER_FRAMES: usize = 6;
/// How many native frames are shown above a Python stack.
const NATIVE_FRAMES: usize = 5;

/// Ranks of one job that have something in common.
struct Group<'a> {
    job: JobId,
    ranks: Vec<&'a RankState>,
    hosts: BTreeSet<&'a str>,
}

impl Group<'_> {
    fn who(&self) -> String {
        who(self.job, &self.ranks.iter().map(|it| it.proc.rank).collect(), &folded(&self.hosts))
    }
}

/// The message of `--hang-timeout`. The stacks that the fewest ranks have come first.
pub(super) fn hung(limit: Duration, hosts: &[HostState]) -> Message {
    let title = format!("the job hangs: no rank has shown progress for {} s", limit.as_secs_f64());
    let mut groups = group_ranks(hosts, known_stack);
    groups.sort_by_key(|(_, group)| group.ranks.len());
    let mut message = Message::error(title);
    if let Some(usual) = usual_stack(hosts) {
        let differing = group_ranks(hosts, |it| (known_stack(it)? != usual).then_some(()));
        for ((), group) in differing {
            message = message.detail("not where most ranks are", group.who());
        }
    }
    // Without a fence, what ranks do in PMIx explains nothing.
    if !fences(hosts).is_empty() {
        message = add_activities(message, hosts);
    }
    message = add_silent_hosts(message, hosts);
    // The last stack is that of most ranks, so it is always shown.
    let left_out = groups.len().saturating_sub(MAX_STACKS);
    if left_out > 0 {
        groups.drain(MAX_STACKS - 1..groups.len() - 1);
    }
    let lines = groups.iter().flat_map(|(_, group)| stack_lines(group, abridged(frames(group))));
    let lines = lines.chain((left_out > 0).then(|| format!("other stacks, not shown: {left_out}")));
    message.lines.extend(lines.chain(missing_stacks(hosts)).map(|line| format!("  {line}")));
    message.hint("if the job was only slow, raise --hang-timeout")
}

fn fences(hosts: &[HostState]) -> HashSet<&Fence> {
    hosts.iter().flat_map(|it| &it.state).flat_map(|it| &it.fences).collect()
}

fn add_activities(mut message: Message, hosts: &[HostState]) -> Message {
    let fences = fences(hosts);
    let label = |rank: &RankState| {
        let is_missed = fences.iter().any(|fence| fence.includes(rank.proc));
        Some(match (rank.activity, is_missed) {
            (Activity::InFence, _) => "waiting for other ranks, as in MPI_Init or MPI_Finalize",
            (Activity::Unconnected, true) => "keeping others waiting, and never connected",
            (_, true) => "keeping others waiting",
            (Activity::Waiting, _) => "waiting for data",
            (Activity::Unconnected, _) => "never connected through PMIx or PMI",
            (Activity::Running, _) => "running",
            (Activity::Held, _) => "held for a debugger",
            (Activity::Finalized, _) => "finalized",
        })
    };
    for (label, group) in group_ranks(hosts, label) {
        message = message.detail(label, group.who());
    }
    message
}

fn add_silent_hosts(message: Message, hosts: &[HostState]) -> Message {
    let silent = hosts.iter().filter(|it| it.state.is_none());
    message.detail("no answer from", folded(silent.map(|it| &it.host)))
}

/// Adds to the message of a time-out what the ranks were doing.
pub(super) fn explain(message: Message, hosts: &[HostState]) -> Message {
    let mut message = add_silent_hosts(add_activities(message, hosts), hosts);
    let (fences, stacks) = (fences(hosts), stacks(hosts));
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
    let groups = group_ranks(hosts, known_stack);
    let lines = groups.iter().flat_map(|(_, group)| stack_lines(group, frames(group)));
    lines.chain(missing_stacks(hosts)).collect()
}

/// The stack of a group. Above Python's frames come the innermost native ones that all its ranks have.
fn frames<'a>(group: &Group<'a>) -> Vec<&'a str> {
    let native = native_stack(group.ranks[0]).unwrap_or_default().iter().map(String::as_str);
    let Some(python) = python_stack(group.ranks[0]) else { return native.collect() };
    let is_shared = |frame: &&str| {
        let mut stacks = group.ranks.iter().filter_map(|rank| native_stack(rank));
        *frame != "??" && stacks.all(|stack| stack.iter().any(|it| it == frame))
    };
    native.filter(is_shared).take(NATIVE_FRAMES).chain(python.iter().map(String::as_str)).collect()
}

pub(super) fn abridged(mut frames: Vec<&str>) -> Vec<&str> {
    if frames.len() > INNER_FRAMES + OUTER_FRAMES + 1 {
        frames.splice(INNER_FRAMES..frames.len() - OUTER_FRAMES, ["..."]);
    }
    frames
}

fn stack_lines(group: &Group<'_>, frames: Vec<&str>) -> Vec<String> {
    let frames = frames.into_iter().map(|it| format!("  {it}"));
    [format!("stack of {}:", group.who())].into_iter().chain(frames).collect()
}

/// Says which ranks lack a stack, and why.
fn missing_stacks(hosts: &[HostState]) -> impl Iterator<Item = String> {
    let native = group_ranks(hosts, |it| {
        Some(("stack", it.stack.as_ref()?.as_ref().err().filter(|_| python_stack(it).is_none())?))
    });
    let python =
        group_ranks(hosts, |it| Some(("Python stack", it.python_stack.as_ref()?.as_ref().err()?)));
    let groups = native.into_iter().chain(python);
    groups.map(|((what, reason), group)| format!("no {what} of {}: {reason}", group.who()))
}

/// Groups the ranks by `key`. The groups are ordered by their lowest ranks.
fn group_ranks<'a, K: Ord>(
    hosts: &'a [HostState],
    key: impl Fn(&'a RankState) -> Option<K>,
) -> Vec<(K, Group<'a>)> {
    let mut groups = BTreeMap::new();
    for (host, rank) in hosts.iter().flat_map(HostState::ranks) {
        let (Some(key), job) = (key(rank), rank.proc.job) else { continue };
        let empty = Group { job, ranks: Vec::new(), hosts: BTreeSet::new() };
        let group = groups.entry((key, job)).or_insert(empty);
        group.ranks.push(rank);
        group.hosts.insert(host);
    }
    let mut groups = Vec::from_iter(groups.into_iter().map(|((key, _), group)| (key, group)));
    groups.sort_by_cached_key(|(_, group)| group.ranks.iter().map(|it| it.proc).min());
    groups
}
