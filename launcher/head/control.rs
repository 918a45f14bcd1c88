//! What `prun-ctl` can ask a head, and the answers.

use std::time::Duration;

use pfexec::Signal;
use prm::hosts::Host;
use rmaps::JobId;
use serde::{Deserialize, Serialize};

pub use super::host_state::HostState;
use super::task::FarmView;

/// A request about one run. The answer is always an [`Overview`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Inspect { wants_stacks: bool },
    Signal(Signal),
}

/// How long a run waits for its nodes to tell what their ranks are doing.
pub fn inspection_timeout(wants_stacks: bool) -> Duration {
    Duration::from_secs(if wants_stacks { 30 } else { 3 })
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Overview {
    pub command: String,
    pub state: String,
    pub age: Duration,
    /// Spawned jobs are included.
    pub jobs: Vec<JobView>,
    pub hosts: Vec<HostState>,
    pub farm: Option<FarmView>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct JobView {
    pub id: JobId,
    pub namespace: String,
    pub size: u32,
    pub command: String,
}

/// What a DVM has, and how busy it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DvmState {
    /// The hosts that it still has, each with its slots.
    pub hosts: Vec<Host>,
    pub running: usize,
    pub waiting: usize,
}
