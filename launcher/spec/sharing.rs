//! Whether a launch shares slots with the user's other launches, and with which of them.

use std::collections::HashMap;
use std::ffi::OsStr;

use mca::Environment;
use prm::Scheduler;

/// The tasks of an array job have one job id under Grid Engine and LSF, but each has its own slots.
const ARRAY_INDEXES: [&str; 2] = ["SGE_TASK_ID", "LSB_JOBINDEX"];

#[derive(Clone, Debug, Default)]
pub struct Sharing {
    /// Only launches with the same value share slots. It is empty outside an allocation.
    pub allocation: String,
    /// The slots that the scheduler gave each host. `-H` may give this launch fewer.
    pub granted_slots: HashMap<String, u32>,
    /// The CPUs in each of the scheduler's slots, if it tells.
    pub cpus_per_slot: Option<u32>,
    /// Whether the user is warned when too few slots are free.
    pub warns: bool,
}

impl Sharing {
    pub fn new(scheduler: Option<&Scheduler>, environment: &Environment) -> Self {
        let Some(scheduler) = scheduler else { return Self::default() };
        let variable = |name| environment.get(OsStr::new(name));
        let hosts = scheduler.allocation.hosts.iter();
        Self {
            allocation: format!("{:?}", (&scheduler.id, ARRAY_INDEXES.map(variable))),
            granted_slots: hosts
                .filter_map(|host| Some((host.name.clone(), host.slots.stated()?)))
                .collect(),
            cpus_per_slot: scheduler.cpus_per_task,
            // A prun that a rank starts is expected to run in the slots of that rank's job.
            warns: variable("PRUN_RANK").is_none(),
        }
    }
}
