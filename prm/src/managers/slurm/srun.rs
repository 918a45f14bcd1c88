//! Starting daemons with `srun`: one step for all nodes, unless they belong to different
//! heterogeneous components or hold different numbers of GPUs.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::{env, io, process};

use mca::Param;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use pfexec::{Children, Signal};

use super::gres::Requests;
use super::step::Step;
use super::{environment, signals};
use crate::Scheduler;
use crate::hosts::fold;
use crate::plm::Pending;
use crate::plm::starter::{CALL_ARGUMENT, Launch, Starter};
use crate::scheduler::Context;

pub(super) static ARGUMENTS: Param<Vec<OsString>> =
    Param::new("plm_slurm_args", "", "More options for srun");
pub(super) static SIGNAL_STEP: Param<bool> = Param::new(
    "plm_slurm_signal_step",
    "true",
    "Whether a launch with no daemon starts a step after 1 s, to receive sbatch --signal",
);

/// Makes a step that sees all of the job's resources, from Slurm 23.11.
const EXTERNAL_LAUNCHER: &str = "--external-launcher";
/// Lists a node's Slingshot network cards.
const SLINGSHOT_CARDS: &str = "/sys/class/cxi";

/// If one daemon dies, Slurm must not kill the others, because they still have to clean up their
/// nodes. `--chdir=/` is there because the launcher's directory may not exist on the nodes.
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

/// A job, or one component of a heterogeneous job.
pub(super) struct Part {
    /// The component's number.
    pub group: Option<u32>,
    pub id: String,
}

pub(super) struct Srun {
    parts: Vec<Part>,
    /// For each node, the index of the first part that has it.
    part_of: HashMap<String, usize>,
    arguments: Vec<OsString>,
    /// The launcher's node, if that belongs to the job.
    own_node: Option<String>,
    /// How many CPUs the launcher may use, if its step is bound to fewer than the job has there.
    bound_cpus: Option<u32>,
    /// Signals for the job's steps reach neither the launcher nor a daemon.
    needs_signal_step: Cell<bool>,
}

impl Srun {
    pub fn new(
        context: &Context<'_>,
        job: &Scheduler,
        step: Step,
        parts: Vec<Part>,
        part_of: HashMap<String, usize>,
    ) -> Result<Self, mca::Error> {
        let mut arguments = context.settings.get(&ARGUMENTS)?.value;
        if !context.settings.get(&pfexec::END_ON_FAILURE)?.value {
            arguments.push("--no-kill".into());
        }
        let own_node = context.text("SLURMD_NODENAME").filter(|node| part_of.contains_key(node));
        let own_host = job.allocation.hosts.iter().find(|it| Some(&it.name) == own_node.as_ref());
        let own_slots = own_host.and_then(|host| host.slots.stated()).unwrap_or(0);
        let job_cpus = own_slots.saturating_mul(job.cpus_per_task.unwrap_or(1));
        let bound_cpus = allowed_cpus().filter(|&cpus| step == Step::Srun && cpus < job_cpus);
        // A launcher that is itself a rank gets signals from its own launcher.
        let needs_signal_step = step == Step::Batch
            && context.path("PRUN_RANK").is_none()
            && context.settings.get(&SIGNAL_STEP)?.value;
        let needs_signal_step = needs_signal_step.into();
        Ok(Self { parts, part_of, arguments, own_node, bound_cpus, needs_signal_step })
    }

    /// The `srun` command, without the program, that runs one task on each of `hosts`. All hosts
    /// must belong to the same [`Part`].
    fn command(&self, hosts: &[String], sharing: &[&str], gres: Vec<String>) -> Vec<OsString> {
        let (count, list) = (hosts.len(), fold(hosts.iter().map(String::as_str)));
        let group = self.parts[self.part_of[&hosts[0]]].group;
        let words = ["srun".into(), format!("--nodes={count}"), format!("--ntasks={count}")]
            .into_iter()
            .chain([format!("--nodelist={list}")])
            .chain(group.map(|group| format!("--het-group={group}")))
            .chain(FLAGS.iter().chain(sharing).map(|&flag| flag.into()))
            .chain(gres);
        words.map(OsString::from).chain(self.arguments.iter().cloned()).collect()
    }

    fn environment(&self) -> mca::Environment {
        environment::for_srun(self.parts[0].group.is_some())
    }

    /// The output of `scontrol` for the job. It is empty on failure, and then steps get Slurm's
    /// default share of GPUs.
    async fn describe_job(&self, children: &Children) -> String {
        let command = ["scontrol", "--details", "show", "job", &self.parts[0].id].map(Into::into);
        children.ask(&command, |_| true).await.unwrap_or_default()
    }
}

impl Starter for Srun {
    fn launches<'a>(
        &'a self,
        hosts: &'a [String],
        prun: &'a Path,
        children: &'a Children,
    ) -> Pending<'a, io::Result<Vec<Launch>>> {
        self.needs_signal_step.set(false);
        Box::pin(async move {
            let sharing = ask_sharing_flags(children).await?;
            let report = match sharing {
                [EXTERNAL_LAUNCHER] => String::new(),
                _ => self.describe_job(children).await,
            };
            let gres = Vec::from_iter(self.parts.iter().map(|it| Requests::read(&report, &it.id)));
            let mut steps = BTreeMap::<_, Vec<String>>::new();
            for host in hosts {
                let part = self.part_of[host];
                steps.entry((part, gres[part].of(host))).or_default().push(host.clone());
            }
            let launch = |((part, request), hosts): ((usize, Option<_>), Vec<String>)| {
                let options = request.map(|it| gres[part].options(it)).unwrap_or_default();
                let mut command = self.command(&hosts, sharing, options);
                // Tasks are numbered in Slurm's own order, so each daemon looks up its node's name.
                command.extend([prun.into(), CALL_ARGUMENT.into()]);
                Launch { command, hosts, environment: Some(self.environment()), parse_failure }
            };
            Ok(steps.into_iter().map(launch).collect())
        })
    }

    fn takes_ticket_on_stdin(&self) -> bool {
        true
    }

    fn needs_own_daemon(&self, hosts: usize, cpus: Option<u32>) -> bool {
        let lacks_cpus = self.bound_cpus.is_some_and(|bound| cpus.is_none_or(|cpus| cpus > bound));
        // On Slingshot, only the tasks of a step get the keys to that step's network.
        lacks_cpus || (hosts > 1 && self.own_node.is_some() && Path::new(SLINGSHOT_CARDS).exists())
    }

    fn listen_for_signals<'a>(
        &'a self,
        children: &'a Children,
        report: &'a dyn Fn(Signal),
    ) -> Pending<'a, io::Result<()>> {
        Box::pin(async move {
            tokio::time::sleep(signals::STEP_DELAY).await;
            let Some(node) = self.own_node.clone().filter(|_| self.needs_signal_step.get()) else {
                return Ok(());
            };
            let sharing = ask_sharing_flags(children).await?;
            let no_gpus = (sharing != [EXTERNAL_LAUNCHER]).then(|| "--gres=none".into());
            let mut command = self.command(&[node], sharing, Vec::from_iter(no_gpus));
            let (prun, pid) = (env::current_exe()?, process::id().to_string());
            command.extend([prun.into(), signals::HELPER_ARGUMENT.into(), pid.into()]);
            signals::read(children.start_helper_with(&command, self.environment())?, report).await
        })
    }
}

fn allowed_cpus() -> Option<u32> {
    let set = sched_getaffinity(Pid::this()).ok()?;
    Some((0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).count() as u32)
}

async fn ask_sharing_flags(children: &Children) -> io::Result<&'static [&'static str]> {
    // Even with `--version`, srun checks the variables that it reads as options.
    let keeps = |name: &OsStr| !environment::is_withheld(name);
    let version = children.ask(&["srun".into(), "--version".into()], keeps).await;
    let flags = version.and_then(|text| sharing_flags(&text).ok_or_else(|| io::Error::other(text)));
    flags.map_err(|error| io::Error::other(format!("srun --version: {error}")))
}

/// The flags that let a step see all of the job's resources, without waiting for other steps or
/// blocking them.
fn sharing_flags(version: &str) -> Option<&'static [&'static str]> {
    let mut numbers =
        version.split_whitespace().last()?.split(['.', '-']).map(|part| part.parse::<u32>().ok());
    Some(match (numbers.next()??, numbers.next()??, numbers.next().flatten().unwrap_or(0)) {
        release if release >= (23, 11, 0) => &[EXTERNAL_LAUNCHER],
        release if release >= (20, 11, 3) => &["--overlap", "--mem=0"],
        release if release >= (20, 11, 0) => &["--overlap", "--whole", "--mem=0"],
        _ => &["--mem=0"],
    })
}

/// Finds the nodes and the reason in "srun: error: n[2-3]: tasks 1-2: Exited with exit code 2".
fn parse_failure(line: &str) -> Option<(&str, &str)> {
    let (nodes, rest) = line.strip_prefix("srun: error: ")?.split_once(": task")?;
    match rest.split_once(": ")?.1.trim() {
        // A task that cannot be executed exits with the errno.
        "Exited with exit code 2" => Some((nodes, "the task could not execute prun (status 2)")),
        reason => Some((nodes, reason)),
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
