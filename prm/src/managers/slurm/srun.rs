//! Starting daemons with `srun`: one step for the job, or one for each heterogeneous component.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;

use pfexec::Children;

use crate::hosts::fold;
use crate::plm::Pending;
use crate::plm::starter::{CALL_ARGUMENT, Launch, Starter};

pub(super) static ARGUMENTS: mca::Param<Vec<OsString>> =
    mca::Param::new("plm_slurm_args", "", "More options for srun");

/// `srun` reads these as options. `sbatch` or an enclosing step set them for other purposes, and
/// some pairs of them are fatal. Each stands for all names that start with it, after `SLURM_`.
#[rustfmt::skip]
const STALE: &[&str] = &[
    "NTASKS", "NPROCS", "NNODES", "CPUS_PER_TASK", "CPUS_PER_GPU", "TRES_PER_TASK", "THREADS_PER_CORE",
    "HINT", "DISTRIBUTION", "ARBITRARY_NODELIST", "HOSTFILE", "EXACT", "EXCLUSIVE", "OVERCOMMIT",
    "CPU_BIND", "MEM_BIND", "GPU_BIND", "TRES_BIND", "MEM_PER_", "GPUS", "GRES",
    "EXPORT_ENV", "MPI_TYPE", "LABELIO", "STDINMODE", "STDOUTMODE", "STDERRMODE", "WAIT", "NO_KILL",
];
#[rustfmt::skip]
const STALE_ELSEWHERE: &[&str] = &[
    "SRUN_CPUS_PER_TASK", "SRUN_EXPORT_ENV", "SRUN_INPUT", "SRUN_OUTPUT", "SRUN_ERROR", "PMI_", "PMIX_",
];

/// After one daemon's death Slurm must not kill the others, which have their nodes to clean up.
/// The launcher's own directory need not exist on the nodes.
const FLAGS: [&str; 8] = [
    "--ntasks-per-node=1",
    "--mpi=none",
    "--cpu-bind=none",
    "--kill-on-bad-exit=0",
    "--wait=0",
    "--export=ALL",
    "--chdir=/",
    "--job-name=prun",
];

pub(super) struct Srun {
    /// For each node, the first component of a heterogeneous job that has it.
    pub group_of: HashMap<String, Option<u32>>,
    pub arguments: Vec<OsString>,
}

impl Starter for Srun {
    fn launches<'a>(
        &'a self,
        hosts: &'a [String],
        prun: &'a Path,
        children: &'a Children,
    ) -> Pending<'a, io::Result<Vec<Launch>>> {
        Box::pin(async move {
            let version = children.ask(&["srun".into(), "--version".into()], keeps).await;
            let sharing =
                version.and_then(|text| sharing_flags(&text).ok_or_else(|| io::Error::other(text)));
            let sharing =
                sharing.map_err(|error| io::Error::other(format!("srun --version: {error}")))?;
            let mut groups = BTreeMap::<_, Vec<String>>::new();
            hosts
                .iter()
                .for_each(|host| groups.entry(self.group_of[host]).or_default().push(host.clone()));
            let launch = |(group, hosts): (Option<u32>, Vec<String>)| {
                let (count, list) = (hosts.len(), fold(hosts.iter().map(String::as_str)));
                let shape = [
                    format!("--nodes={count}"),
                    format!("--ntasks={count}"),
                    format!("--nodelist={list}"),
                ];
                let shape =
                    shape.into_iter().chain(group.map(|group| format!("--het-group={group}")));
                let mut command: Vec<OsString> = vec!["srun".into()];
                command.extend(
                    shape.map(Into::into).chain(FLAGS.iter().chain(sharing).map(Into::into)),
                );
                command.extend(self.arguments.iter().cloned());
                // Tasks are numbered in Slurm's own order, so each daemon looks up its node's name.
                command.extend([prun.into(), CALL_ARGUMENT.into()]);
                Launch { command, hosts, keeps, blames }
            };
            Ok(groups.into_iter().map(launch).collect())
        })
    }

    fn takes_ticket_on_stdin(&self) -> bool {
        true
    }
}

/// What lets the step see all that the job holds, without waiting for or blocking other steps.
fn sharing_flags(version: &str) -> Option<&'static [&'static str]> {
    let mut numbers =
        version.split_whitespace().last()?.split(['.', '-']).map(|part| part.parse::<u32>().ok());
    Some(match (numbers.next()??, numbers.next()??, numbers.next().flatten().unwrap_or(0)) {
        release if release >= (23, 11, 0) => &["--external-launcher"],
        release if release >= (20, 11, 3) => &["--overlap", "--mem=0"],
        release if release >= (20, 11, 0) => &["--overlap", "--whole", "--mem=0"],
        _ => &["--mem=0"],
    })
}

fn keeps(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let starts =
        |name: &str, prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    !(starts(&name, STALE_ELSEWHERE)
        || name.strip_prefix("SLURM_").is_some_and(|rest| starts(rest, STALE)))
}

/// The nodes and the verdict in "srun: error: n[2-3]: tasks 1-2: Exited with exit code 2".
fn blames(line: &str) -> Option<(&str, &str)> {
    let (nodes, rest) = line.strip_prefix("srun: error: ")?.split_once(": task")?;
    match rest.split_once(": ")?.1.trim() {
        // A task that cannot be executed exits with the errno.
        "Exited with exit code 2" => Some((nodes, "the task could not execute prun (status 2)")),
        verdict => Some((nodes, verdict)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_release_gets_flags_that_it_knows() {
        for (version, flags) in [
            ("slurm 20.02.7", "--mem=0"),
            ("slurm 20.11.2", "--overlap --whole --mem=0"),
            ("slurm 20.11.3", "--overlap --mem=0"),
            ("slurm-wlm 22.05.8", "--overlap --mem=0"),
            ("slurm 23.02.7", "--overlap --mem=0"),
            ("slurm 23.11.0-0rc1", "--external-launcher"),
            ("slurm 26.05.1", "--external-launcher"),
        ] {
            assert_eq!(sharing_flags(version).unwrap().join(" "), flags, "{version}");
        }
        assert_eq!(sharing_flags("usage"), None);
    }
}
