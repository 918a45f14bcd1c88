//! What a host's ranks are doing, as far as the host has told.

use std::collections::BTreeMap;

use protocol::{NodeState, RankState};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostState {
    pub host: String,
    /// `None` if the host did not answer in time.
    pub state: Option<NodeState>,
}

impl HostState {
    pub fn ranks(&self) -> impl Iterator<Item = (&str, &RankState)> {
        self.state.iter().flat_map(|it| &it.ranks).map(|rank| (self.host.as_str(), rank))
    }
}

/// The stack by which ranks are compared. Ranks that spin in a library differ in their native
/// stacks, so Python's is preferred.
pub fn known_stack(rank: &RankState) -> Option<&[String]> {
    python_stack(rank).or(native_stack(rank))
}

pub fn python_stack(rank: &RankState) -> Option<&[String]> {
    rank.python_stack.as_ref()?.as_deref().ok()
}

pub fn native_stack(rank: &RankState) -> Option<&[String]> {
    rank.stack.as_ref()?.as_deref().ok()
}

/// The stack that more ranks have than any other.
pub fn usual_stack(hosts: &[HostState]) -> Option<&[String]> {
    let mut counts = BTreeMap::<_, usize>::new();
    for stack in hosts.iter().flat_map(HostState::ranks).filter_map(|(_, rank)| known_stack(rank)) {
        *counts.entry(stack).or_default() += 1;
    }
    let (&stack, most) = counts.iter().max_by_key(|(_, count)| **count)?;
    (counts.values().filter(|&count| count == most).count() == 1).then_some(stack)
}
