//! Whether a Slurm job has ended, from `squeue`.

use std::ffi::{OsStr, OsString};

use pfexec::Children;

use super::Clock;

/// The states of a job that no longer has its nodes. A job that was requeued is `PENDING` again.
#[rustfmt::skip]
const ENDED_STATES: [&str; 14] = [
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "COMPLETING", "DEADLINE", "FAILED", "NODE_FAIL",
    "OUT_OF_MEMORY", "PENDING", "PREEMPTED", "REQUEUED", "REQUEUE_HOLD", "SPECIAL_EXIT", "TIMEOUT",
];
/// What `squeue` prints once the controller has forgotten a job. The exit status cannot be used,
/// because it is the same when the controller is down.
const UNKNOWN_JOB: &str = "Invalid job id specified";

impl Clock {
    /// True only if Slurm's controller says that the job has ended. False if it cannot be reached.
    pub async fn has_ended(self, children: &Children) -> bool {
        let script = format!("exec squeue -h -t all -o '%A %T' -j {} 2>&1", self.0);
        // The user's defaults for squeue could hide the job, or ask another cluster.
        let keep = |name: &OsStr| {
            !name.as_encoded_bytes().starts_with(b"SQUEUE_") && name != "SLURM_CLUSTERS"
        };
        let command = ["/bin/sh", "-c", &script].map(OsString::from);
        let answer = children.ask(&command, keep).await.unwrap_or_default();
        // The other tasks of an array job may be listed too.
        let own = format!("{} ", self.0);
        let state = answer.lines().find_map(|line| line.strip_prefix(&own));
        state.map_or(answer.ends_with(UNKNOWN_JOB), |state| ENDED_STATES.contains(&state))
    }
}
