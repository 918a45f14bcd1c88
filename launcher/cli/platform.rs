//! What a platform that starts one command on each node tells about the node, the count and node 0.

use std::ffi::OsStr;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, IsTerminal};
use std::ops::Range;

use mca::Environment;
use prm::hosts::{Slots, parse_list};

use crate::join::Point;

/// torchrun's default for `--rdzv-endpoint`.
pub const DEFAULT_PORT: u16 = 29400;
/// Slurm jobs may share nodes, so each step has its own port. These are below the ports that Linux
/// gives to outgoing connections.
const STEP_PORTS: Range<u64> = 20_000..29_000;
/// The number of the step in which `salloc` may run the user's shell.
const SALLOC_STEP: &str = "4294967290";

pub struct Platform {
    /// Where the index comes from, for messages.
    pub origin: &'static str,
    pub index: u32,
    pub count: Option<u32>,
    /// How many copies srun has started. It should be one for each node.
    pub tasks: Option<u32>,
    pub point: Option<Point>,
    /// It differs between two jobs that run at the same time.
    pub id: Option<String>,
}

impl Platform {
    /// A task of `srun`, if that has started several. `count` is that of the step's nodes.
    pub fn srun(environment: &Environment) -> Option<Self> {
        let tasks = srun_tasks(environment).filter(|&tasks| tasks > 1)?;
        let step = ["SLURM_JOB_ID", "SLURM_STEP_ID"].map(|name| variable(environment, name));
        let id = format!("{}.{}", step[0]?, step[1]?);
        let hosts =
            parse_list(variable(environment, "SLURM_STEP_NODELIST")?, Slots::PerCore).ok()?;
        let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(&id);
        let port = (STEP_PORTS.start + digest % (STEP_PORTS.end - STEP_PORTS.start)) as u16;
        Some(Self {
            origin: "srun with several tasks",
            index: number(environment, "SLURM_PROCID")?,
            count: Some(hosts.hosts.len() as u32),
            tasks: Some(tasks),
            point: Some(Point::Address { host: hosts.hosts.first()?.name.clone(), port }),
            id: Some(id),
        })
    }

    /// A node of HTCondor's parallel universe.
    pub fn htcondor(environment: &Environment) -> Option<Self> {
        let spool = variable(environment, "_CONDOR_REMOTE_SPOOL_DIR");
        Some(Self {
            origin: "_CONDOR_PROCNO",
            index: number(environment, "_CONDOR_PROCNO")?,
            count: Some(number(environment, "_CONDOR_NPROCS").filter(|&count| count > 1)?),
            tasks: None,
            point: spool.map(|it| Point::Spool(it.into())),
            id: spool.map(Into::into),
        })
    }

    /// A pod of an Indexed Job. With `spans_jobs`, all Jobs of a JobSet's replicated job meet at the first.
    pub fn kubernetes(environment: &Environment, spans_jobs: bool) -> Option<Self> {
        let index = number(environment, "JOB_COMPLETION_INDEX")?;
        let hosts_file = fs::read_to_string("/etc/hosts").unwrap_or_default();
        let first = first_pod(&daemon::host_name(), index, &hosts_file, spans_jobs);
        Some(Self {
            origin: "JOB_COMPLETION_INDEX",
            index,
            count: None,
            tasks: None,
            point: first.clone().map(|host| Point::Address { host, port: DEFAULT_PORT }),
            id: first,
        })
    }
}

/// The name of pod 0. A pod's host name is `JOB-INDEX`, and in a JobSet `SET-NAME-JOB-INDEX`. The kubelet
/// writes the full name to `/etc/hosts`, so this works before the cluster's DNS knows any pod.
fn first_pod(host_name: &str, index: u32, hosts_file: &str, spans_jobs: bool) -> Option<String> {
    let own = host_name.split('.').next()?;
    let mut job = own.strip_suffix(&format!("-{index}"))?.to_owned();
    let lines = hosts_file.lines().filter_map(|line| line.split('#').next());
    let mut names = [host_name].into_iter().chain(lines.flat_map(str::split_whitespace));
    let domain = names.find_map(|name| name.strip_prefix(own).filter(|it| it.starts_with('.')));
    if let Some((replicated, number)) = job.rsplit_once('-')
        && let Some(set) = domain.and_then(|it| it.split('.').nth(1))
        && spans_jobs
        && number.parse::<u32>().is_ok()
        && replicated.starts_with(&format!("{set}-"))
    {
        job = format!("{replicated}-0");
    }
    Some(format!("{job}-0{}", domain.unwrap_or_default()))
}

/// If srun started this command, the number of its tasks. A command that the user types in the shell of
/// `srun --pty` or `salloc` has that shell's variables, but it runs only once.
pub fn srun_tasks(environment: &Environment) -> Option<u32> {
    let tasks = number(environment, "SLURM_STEP_NUM_TASKS")?;
    let is_typed =
        variable(environment, "SLURM_STEP_ID") == Some(SALLOC_STEP) || io::stdin().is_terminal();
    (!is_typed).then_some(tasks)
}

/// `srun --pty` gives its terminal to task 0, and runs the other tasks on `/dev/null`. The variable alone
/// does not tell, since a later `srun` in that shell passes it on.
pub fn is_beside_terminal(environment: &Environment) -> bool {
    let is_null = |stream| {
        fs::read_link(format!("/proc/self/fd/{stream}"))
            .is_ok_and(|it| it.as_os_str() == "/dev/null")
    };
    variable(environment, "SLURM_PTY_PORT").is_some() && is_null(0) && is_null(2)
}

/// An empty variable counts as unset.
pub fn variable<'a>(environment: &'a Environment, name: &str) -> Option<&'a str> {
    environment.get(OsStr::new(name))?.to_str().filter(|value| !value.is_empty())
}

fn number(environment: &Environment, name: &str) -> Option<u32> {
    variable(environment, name)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_finds_the_name_of_pod_0() {
        let file = "# j-2.old\n10.0.0.9\tj-2.j.ns.svc\tj-2\n10.0.0.8 s-w-3-2.s.ns.svc s-w-3-2\n";
        for (host_name, spans_jobs, expected) in [
            ("j-2", false, Some("j-0.j.ns.svc")),
            ("j-2", true, Some("j-0.j.ns.svc")),
            ("k-2.k.ns.svc", false, Some("k-0.k.ns.svc")),
            ("k-2", false, Some("k-0")),
            ("s-w-3-2", false, Some("s-w-3-0.s.ns.svc")),
            ("s-w-3-2", true, Some("s-w-0-0.s.ns.svc")),
            ("j-12", false, None),
        ] {
            assert_eq!(first_pod(host_name, 2, file, spans_jobs).as_deref(), expected);
        }
    }
}
