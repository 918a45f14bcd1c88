//! Whether a launch shares slots with the user's other launches, and with which of them.

use std::ffi::OsStr;

use mca::Environment;
use prm::Scheduler;

use crate::request::Sharing;

/// The tasks of an array job have one job id under Grid Engine and LSF, but each has its own slots.
const ARRAY_INDEXES: [&str; 2] = ["SGE_TASK_ID", "LSB_JOBINDEX"];

pub fn detect(scheduler: Option<&Scheduler>, environment: &Environment) -> Sharing {
    let Some(scheduler) = scheduler else { return Sharing::default() };
    let variable = |name| environment.get(OsStr::new(name));
    let hosts = scheduler.allocation.hosts.iter();
    Sharing {
        allocation: format!("{:?}", (&scheduler.id, ARRAY_INDEXES.map(variable))),
        granted_slots: hosts
            .filter_map(|host| Some((host.name.clone(), host.slots.stated()?)))
            .collect(),
        cpus_per_slot: scheduler.cpus_per_task,
        // A prun that a rank starts is expected to run in the slots of that rank's job.
        warns: variable("PRUN_RANK").is_none(),
    }
}
