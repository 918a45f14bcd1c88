//! Which step of its Slurm job the launcher runs in.
//!
//! `SLURM_STEP_ID` alone is not enough to know. A job that is submitted from a step inherits that
//! step's variables, and from Slurm 26.05 a batch script has a step id too.

use std::fs;

use crate::hosts::expand_names;
use crate::scheduler::Context;

/// Ids from here on are reserved for the steps that `srun` does not make.
const FIRST_RESERVED_ID: u32 = 0xffff_fff0;
/// The step id of `salloc`'s shell on a compute node: as printed before Slurm 26.05, and as printed
/// from 26.05 on.
const INTERACTIVE_IDS: [&str; 2] = ["4294967290", "-6"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// The batch script. A signal for the job's steps does not reach it.
    Batch,
    /// A step of `srun`. The task counts in its variables are the step's, not the job's.
    Srun,
    /// The shell of `salloc`, on a login node or a compute node.
    Shell,
}

impl Step {
    /// `job_ids` are those of the job and of its heterogeneous components.
    pub fn find(context: &Context<'_>, job_ids: &[String]) -> Self {
        let title = context.text("SLURM_TASK_PID").and_then(|task| parents_title(&task));
        title
            .and_then(|title| Self::from_title(&title, job_ids))
            .unwrap_or_else(|| Self::from_variables(context))
    }

    /// From "slurmstepd: [12.batch]" or "slurmstepd: [12.0+1]".
    fn from_title(title: &str, job_ids: &[String]) -> Option<Self> {
        let (job, step) = title.strip_prefix("slurmstepd: [")?.split_once('.')?;
        job.parse::<u32>().ok()?;
        Some(match step {
            // `salloc` was called from a step of another job.
            _ if !job_ids.iter().any(|id| id == job) => Self::Shell,
            _ if step.starts_with("batch") => Self::Batch,
            _ if step.starts_with(|first: char| first.is_ascii_digit()) => Self::Srun,
            _ => Self::Shell,
        })
    }

    /// Used if slurmstepd cannot be seen: in a container, or if `/proc` is mounted with `hidepid`.
    /// A step's variables are trusted unless they contradict the job's.
    fn from_variables(context: &Context<'_>) -> Self {
        let id = context.text("SLURM_STEP_ID").unwrap_or_default();
        let node = context.text("SLURMD_NODENAME");
        let lacks_node = |list| {
            let names = context.text(list).and_then(|list| expand_names(&list).ok());
            names.zip(node.as_ref()).is_some_and(|(names, node)| !names.contains(node))
        };
        let has_other_tasks = context
            .text("SLURM_STEP_TASKS_PER_NODE")
            .is_some_and(|tasks| Some(tasks) != context.text("SLURM_TASKS_PER_NODE"));
        let is_srun = id.parse::<u32>().is_ok_and(|id| id < FIRST_RESERVED_ID)
            && !has_other_tasks
            && !lacks_node("SLURM_STEP_NODELIST");
        if lacks_node("SLURM_JOB_NODELIST") || INTERACTIVE_IDS.contains(&id.as_str()) {
            Self::Shell
        } else if is_srun {
            Self::Srun
        } else if node.is_some() {
            Self::Batch
        } else {
            Self::Shell
        }
    }
}

/// The command line of a process's parent.
fn parents_title(pid: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{}/status", pid.parse::<u32>().ok()?)).ok()?;
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim();
    fs::read_to_string(format!("/proc/{parent}/cmdline")).ok()
}
