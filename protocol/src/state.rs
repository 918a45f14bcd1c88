//! A node's answer to an inspection.

use pfexec::Usage;
use pmix::{Activity, Fence};
use rmaps::Proc;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeState {
    pub machine: Machine,
    /// The ranks that have not ended.
    pub ranks: Vec<RankState>,
    /// The fences that some of these ranks are in.
    pub fences: Vec<Fence>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankState {
    pub proc: Proc,
    pub pid: u32,
    pub activity: Activity,
    pub usage: Usage,
    /// The functions of its main thread, innermost first, or why they are not known.
    pub stack: Option<Result<Vec<String>, String>>,
}

/// The names of the fields are also those in JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Machine {
    /// Over the last minute.
    pub load: f32,
    pub memory_bytes: u64,
    pub available_bytes: u64,
    pub disks: Vec<Disk>,
}

/// Counted since the node started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Disk {
    pub name: String,
    pub read_bytes: u64,
    pub written_bytes: u64,
}
