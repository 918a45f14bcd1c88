//! Process statistics: what ranks and their node are using. Nothing is sampled until somebody asks.

pub(crate) mod oom;
mod processes;
mod python;
mod refusal;
pub(crate) mod stacks;
pub(crate) mod tracer;

use std::path::Path;

use procfs::Current;
use protocol::{Disk, Machine};

pub(crate) use self::processes::{Processes, is_wrapper, thread_id};

pub static FRAMEWORK: mca::Framework<()> = mca::Framework::new(
    "pstat",
    "What ranks and nodes use",
    &[&mca::Component::new("linux", "From /proc", ())],
)
.shared_with_libpmix(&["plinux", "test"]);

/// `/proc/diskstats` counts in these, whatever the device.
const SECTOR: u64 = 512;

pub fn sample_machine() -> Machine {
    let memory = procfs::Meminfo::current().ok();
    // Partitions, loops and the like have no device of their own.
    let is_real =
        |it: &procfs::DiskStat| Path::new("/sys/block").join(&it.name).join("device").exists();
    let disk = |it: procfs::DiskStat| Disk {
        name: it.name,
        read_bytes: it.sectors_read * SECTOR,
        written_bytes: it.sectors_written * SECTOR,
    };
    Machine {
        load: procfs::LoadAverage::current().map_or(0.0, |it| it.one),
        memory_bytes: memory.as_ref().map_or(0, |it| it.mem_total),
        available_bytes: memory.and_then(|it| it.mem_available).unwrap_or(0),
        disks: procfs::diskstats().into_iter().flatten().filter(is_real).map(disk).collect(),
    }
}
