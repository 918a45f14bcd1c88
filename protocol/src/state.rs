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

/// Functions with their places in the source, or why they are not known.
pub type Stack = Result<Vec<String>, String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankState {
    pub proc: Proc,
    pub pid: u32,
    pub activity: Activity,
    pub usage: Usage,
    /// The call stack of the rank's main thread, innermost function first, or why it is not known.
    pub stack: Option<Stack>,
    /// The same for its Python code, if the rank is a Python interpreter.
    pub python_stack: Option<Stack>,
}

/// The JSON output uses the same field names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Machine {
    /// The load average over the last minute.
    pub load: f32,
    pub memory_bytes: u64,
    pub available_bytes: u64,
    pub disks: Vec<Disk>,
}

/// Disk counters, which count from the time that the node started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Disk {
    pub name: String,
    pub read_bytes: u64,
    pub written_bytes: u64,
}
