//! How `prun-ctl` talks to a running prun: one request and one answer, on a [`socket`].

pub(crate) mod socket;

use std::time::Duration;

use pfexec::Signal;
use protocol::{NodeState, RankState};
use rmaps::JobId;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Inspect { wants_stacks: bool },
    Signal(Signal),
}

/// How long a job waits for its nodes to tell what their ranks are doing.
pub fn patience(wants_stacks: bool) -> Duration {
    Duration::from_secs(if wants_stacks { 30 } else { 3 })
}

/// The answer to either.
#[derive(Debug, Serialize, Deserialize)]
pub struct Overview {
    pub command: String,
    pub state: String,
    pub age: Duration,
    /// With those that were spawned.
    pub jobs: Vec<JobView>,
    pub hosts: Vec<HostState>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct JobView {
    pub id: JobId,
    pub namespace: String,
    pub size: u32,
    pub command: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostState {
    pub host: String,
    /// `None` if it did not answer in time.
    pub state: Option<NodeState>,
}

impl HostState {
    pub fn ranks(&self) -> impl Iterator<Item = (&str, &RankState)> {
        self.state.iter().flat_map(|it| &it.ranks).map(|rank| (self.host.as_str(), rank))
    }
}
