//! The ranks of one failure that a signal has ended, grouped by their stacks.

use std::collections::BTreeMap;

use protocol::{Crash, CrashStacks};
use rmaps::Rank;
use serde::{Deserialize, Serialize};

/// The most different stacks that are kept for one failure.
const MAX_STACKS: usize = 6;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CrashGroup {
    pub stacks: CrashStacks,
    pub ranks: BTreeMap<Rank, CrashedRank>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CrashedRank {
    pub host: String,
    pub pid: Option<u32>,
}

pub(super) fn add(groups: &mut Vec<CrashGroup>, rank: Rank, host: &str, crash: Crash) {
    let Crash { pid, mut stacks } = crash;
    if groups.len() >= MAX_STACKS && groups.iter().all(|it| it.stacks != stacks) {
        let reason = format!("only {MAX_STACKS} different stacks are shown");
        stacks = CrashStacks { native: Some(Err(reason)), python: None };
    }
    let crashed = CrashedRank { host: host.into(), pid };
    match groups.iter_mut().find(|it| it.stacks == stacks) {
        Some(group) => _ = group.ranks.insert(rank, crashed),
        None => groups.push(CrashGroup { stacks, ranks: [(rank, crashed)].into() }),
    }
}
