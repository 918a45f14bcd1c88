//! What a host's ranks are doing, as far as the host has told.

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
