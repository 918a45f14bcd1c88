//! The variables that `srun` gets from the launcher, and those that ranks get from its step.

use std::env;
use std::ffi::{OsStr, OsString};

use mca::Environment;

use crate::baseline;
use crate::hosts::expand_names;

/// Holds the [`baseline`] of `srun`.
const BASELINE: &str = "PRUN_SRUN_VARIABLES";

/// `srun` reads these variables as options. `sbatch` or an enclosing step set them for other
/// purposes, and some combinations make `srun` fail. Each entry matches all names that start with
/// `SLURM_` and then the entry.
#[rustfmt::skip]
const OPTIONS: &[&str] = &[
    "NTASKS", "NPROCS", "NNODES", "CPUS_PER_TASK", "CPUS_PER_GPU", "TRES_PER_TASK", "THREADS_PER_CORE",
    "HINT", "DISTRIBUTION", "ARBITRARY_NODELIST", "HOSTFILE", "EXACT", "EXCLUSIVE", "OVERCOMMIT",
    "CPU_BIND", "MEM_BIND", "GPU_BIND", "TRES_BIND", "MEM_PER_", "GPUS", "GRES",
    "EXPORT_ENV", "MPI_TYPE", "LABELIO", "STDINMODE", "STDOUTMODE", "STDERRMODE", "WAIT", "NO_KILL",
];
/// More variables that `srun` must not get: other options, and values that would be wrong on
/// another node. A final `*` matches any ending.
#[rustfmt::skip]
const WITHHELD: &[&str] = &[
    "SRUN_CPUS_PER_TASK*", "SRUN_EXPORT_ENV*", "SRUN_INPUT*", "SRUN_OUTPUT*", "SRUN_ERROR*",
    "PMI_*", "PMIX_*", "HOSTNAME", "HOST", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS",
];
/// In the daemons' step, these describe that step and its one task on each node, not the ranks.
/// Prologs often derive `OMP_NUM_THREADS` from the task's CPUs.
const DAEMON_STEP_ONLY: &[&str] = &["SLURM_*", "SLURMD_*", "SRUN_*", "OMP_NUM_THREADS"];

fn matches(patterns: &[&str], name: &OsStr) -> bool {
    patterns.iter().any(|pattern| mca::name_matches(pattern, name.as_encoded_bytes()))
}

pub(super) fn is_withheld(name: &OsStr) -> bool {
    let rest = name.to_str().and_then(|name| name.strip_prefix("SLURM_")).unwrap_or_default();
    OPTIONS.iter().any(|option| rest.starts_with(option)) || matches(WITHHELD, name)
}

fn describes_components(name: &OsStr) -> bool {
    let rest = name.to_str().and_then(|name| name.strip_prefix("SLURM_")).unwrap_or_default();
    ["HET_SIZE", "PACK_SIZE", "_HET_GROUP_", "_PACK_GROUP_"].iter().any(|it| rest.contains(it))
}

/// The environment for `srun`. If the job is not heterogeneous, the variables of heterogeneous
/// components are removed. They are left over from the job that submitted this one.
pub(super) fn for_srun(is_heterogeneous: bool) -> Environment {
    let mut variables = Environment::from_iter(env::vars_os());
    variables
        .retain(|name, _| !is_withheld(name) && (is_heterogeneous || !describes_components(name)));
    variables.insert(BASELINE.into(), baseline::of(&variables).into());
    variables
}

/// Applies to `ranks` the changes that Slurm made to the environment of the daemon's step. Task
/// prologs, SPANK plug-ins and the network's plug-in may set, change or unset variables on this
/// node. Only the variables that `is_wanted` accepts are set. Nothing changes if `srun` did not
/// start the daemon.
pub fn apply_step_changes(
    ranks: &mut Environment,
    daemon: &Environment,
    is_wanted: impl Fn(&OsStr) -> bool,
) {
    let is_wanted = |name: &OsStr| !matches(DAEMON_STEP_ONLY, name) && is_wanted(name);
    baseline::apply_changes(BASELINE, ranks, daemon, is_wanted);
}

/// Removes the variables that describe the daemon as a task of prun's own step, because its ranks
/// are not such tasks. That step may not include the launcher's node, so `SLURM_NODEID` is set to
/// the node's number within the job, as in a batch script. The step has all of the job's GPUs on
/// this node, so they are listed in `SLURM_JOB_GPUS`, also as in a batch script.
pub fn forget_task(variables: &mut Environment) {
    for name in ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS", "SLURM_TASK_PID"] {
        variables.remove(OsStr::new(name));
    }
    let gpus = variables.remove(OsStr::new("SLURM_STEP_GPUS"));
    variables.extend(gpus.map(|gpus| (OsString::from("SLURM_JOB_GPUS"), gpus)));
    let text = |name: &str| variables.get(OsStr::new(name))?.to_str();
    let number = text("SLURMD_NODENAME")
        .zip(text("SLURM_JOB_NODELIST"))
        .and_then(|(own, all)| expand_names(all).ok()?.iter().position(|name| name == own));
    variables.extend(number.map(|number| ("SLURM_NODEID".into(), number.to_string().into())));
}
