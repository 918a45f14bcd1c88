//! Process statistics: what ranks and their node are using. Nothing is sampled until somebody asks.

pub(crate) mod oom;
mod processes;
pub(crate) mod stacks;

use std::path::Path;

use pfexec::Usage;
use pmix::{Activity, Fence};
use procfs::Current;
use rmaps::Proc;
use serde::{Deserialize, Serialize};

pub(crate) use self::processes::Processes;

pub static FRAMEWORK: mca::Framework<()> = mca::Framework::new(
    "pstat",
    "What ranks and nodes use",
    &[&mca::Component::new("linux", "From /proc", ())],
)
.shared_with_libpmix(&["plinux", "test"]);

/// `/proc/diskstats` counts in these, whatever the device.
const SECTOR: u64 = 512;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeState {
    pub machine: Machine,
    /// Those that have not ended.
    pub ranks: Vec<RankState>,
    /// Those that some of them are in.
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

impl Machine {
    pub fn sample() -> Self {
        let memory = procfs::Meminfo::current().ok();
        // Partitions, loops and the like have no device of their own.
        let is_real =
            |it: &procfs::DiskStat| Path::new("/sys/block").join(&it.name).join("device").exists();
        let disk = |it: procfs::DiskStat| Disk {
            name: it.name,
            read_bytes: it.sectors_read * SECTOR,
            written_bytes: it.sectors_written * SECTOR,
        };
        Self {
            load: procfs::LoadAverage::current().map_or(0.0, |it| it.one),
            memory_bytes: memory.as_ref().map_or(0, |it| it.mem_total),
            available_bytes: memory.and_then(|it| it.mem_available).unwrap_or(0),
            disks: procfs::diskstats().into_iter().flatten().filter(is_real).map(disk).collect(),
        }
    }
}
