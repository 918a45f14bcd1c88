//! The processors that a node lets us use, from sysfs.

use std::collections::HashSet;
use std::fs;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topology {
    /// Cores with at least one allowed hardware thread.
    pub cores: u32,
}

impl Topology {
    pub fn discover() -> Self {
        // The call fails only on a kernel with more CPUs than the set holds.
        let allowed = sched_getaffinity(Pid::this()).ok();
        let is_allowed = |&cpu: &usize| allowed.is_none_or(|set| set.is_set(cpu) == Ok(true));
        // The threads of a core share one list of siblings. Without sysfs, each is its own core.
        let core_of = |cpu| {
            fs::read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"))
                .map_err(|_| cpu)
        };
        let cores: HashSet<_> = (0..CpuSet::count()).filter(is_allowed).map(core_of).collect();
        Self { cores: cores.len() as u32 }
    }
}
