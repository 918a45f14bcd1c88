//! Noticing that the allocation in which a DVM was started has ended.
//!
//! A scheduler that tracks processes by their parents, such as Slurm with `proctrack/linuxproc`,
//! loses sight of a DVM and does not end it. So the DVM watches the job's script. Under Slurm it also
//! asks the controller, since an allocation can end before or after the command that `salloc` runs.

use std::future::pending;
use std::time::Duration;

use pfexec::Children;
use procfs::ProcError;
use procfs::process::Process;
use tokio::time::{sleep, timeout};

/// The programs that start a job's script under PBS, Grid Engine, LSF, Slurm and Flux.
const SCRIPT_STARTERS: [&str; 7] =
    ["pbs_mom", "sge_shepherd", "sbatchd", "slurmstepd", "salloc", "flux-broker-0", "flux-shell"];

/// How often the script's process is looked at.
const SCRIPT_INTERVAL: Duration = Duration::from_millis(500);
/// How often Slurm's controller is asked, and the longest wait for its answer.
const QUERY_INTERVAL: Duration = Duration::from_secs(30);
/// When the script has ended, the controller is asked after this time. The time then doubles.
const FIRST_QUERY_DELAY: Duration = Duration::from_millis(500);

/// Resolves when the allocation has ended, and never outside one. `slurm_job` is the run's clock.
///
/// Call it while `prun-ctl dvm start` still waits, since the script is found among our ancestors.
pub fn ended(
    in_allocation: bool,
    slurm_job: Option<prm::Clock>,
    children: Children,
) -> impl Future<Output = ()> {
    let script = in_allocation.then(Script::find).flatten();
    async move {
        let Some(job) = slurm_job else { return wait_for(script.as_ref()).await };
        let ask_from = async |mut delay: Duration| loop {
            sleep(delay).await;
            if timeout(QUERY_INTERVAL, job.has_ended(&children)).await == Ok(true) {
                return;
            }
            delay = QUERY_INTERVAL.min(delay * 2);
        };
        tokio::select! {
            () = ask_from(QUERY_INTERVAL) => return,
            () = wait_for(script.as_ref()) => {}
        }
        if !script.is_some_and(|it| it.is_slurm_batch) {
            ask_from(FIRST_QUERY_DELAY).await;
        }
    }
}

/// The process that the scheduler started, and from which the DVM descends.
struct Script {
    process: Process,
    /// It is that of `sbatch`, so the allocation ends with it.
    is_slurm_batch: bool,
}

impl Script {
    fn find() -> Option<Self> {
        let mut process = Process::myself().ok()?;
        loop {
            let parent = Process::new(process.stat().ok()?.ppid).ok()?;
            if SCRIPT_STARTERS.contains(&parent.stat().ok()?.comm.as_str()) {
                // Its title is "slurmstepd: [12.batch]".
                let title = parent.cmdline().unwrap_or_default().concat();
                let is_slurm_batch = title.starts_with("slurmstepd") && title.contains(".batch");
                return Some(Self { process, is_slurm_batch });
            }
            process = parent;
        }
    }

    fn has_ended(&self) -> bool {
        match self.process.stat() {
            Ok(stat) => stat.state == 'Z',
            Err(error) => matches!(error, ProcError::NotFound(_)),
        }
    }
}

/// Never resolves if there is no script.
async fn wait_for(script: Option<&Script>) {
    let Some(script) = script else { return pending().await };
    while !script.has_ended() {
        sleep(SCRIPT_INTERVAL).await;
    }
}
