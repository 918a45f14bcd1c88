//! Slurm: the allocation, from the variables of `sbatch`, `salloc` or an `srun` step.

mod srun;
pub mod time;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::iter::repeat_n;

use mca::{Component, Environment};

use self::srun::Srun;
use self::time::Clock;
use crate::allocation::{Context, Detect};
use crate::hosts::{MAX_HOSTS, expand_names};
use crate::plm::Method;
use crate::{Allocation, Error, Scheduler};

pub(crate) static COMPONENT: Component<Detect> =
    Component::new("slurm", "A Slurm allocation", detect);
pub(crate) static STARTER: Component<Method> =
    Component::new("slurm", "srun", Method::Scheduler).with(&[&srun::ARGUMENTS.declaration]);

const MARKER: &str = "SLURM_JOB_ID";
/// The step of `salloc`'s shell, which keeps the job's own counts.
const INTERACTIVE_STEP: &str = "4294967290";
/// Slurm's own limit on the components of a heterogeneous job.
const MAX_GROUPS: u32 = 128;
/// A longer value is left out of messages.
const MAX_QUOTED: usize = 60;

/// A daemon is a task of prun's own step, and its ranks are not. That step may also lack the
/// launcher's node, so the nodes are numbered as the batch script's is: within the job.
pub fn forget_task(variables: &mut Environment) {
    for name in ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS", "SLURM_TASK_PID"] {
        variables.remove(OsStr::new(name));
    }
    let text = |name: &str| variables.get(OsStr::new(name))?.to_str();
    let number = text("SLURMD_NODENAME")
        .zip(text("SLURM_JOB_NODELIST"))
        .and_then(|(own, all)| expand_names(all).ok()?.iter().position(|name| name == own));
    variables.extend(number.map(|number| ("SLURM_NODEID".into(), number.to_string().into())));
}

fn detect(context: &Context<'_>) -> Result<Option<Scheduler>, Error> {
    let job = Variables { context, suffix: String::new() };
    let Some(id) = job.find(&[MARKER, "SLURM_JOBID"]) else { return Ok(None) };
    // Without a suffix, the variables of a heterogeneous job describe only one component.
    let groups: Vec<_> = match job.find(&["SLURM_HET_SIZE"]) {
        Some(size) => (0..size.number()?.min(MAX_GROUPS)).map(Some).collect(),
        None => vec![None],
    };
    let (mut grants, mut sources, mut group_of) = (Vec::new(), Vec::new(), HashMap::new());
    let mut cpus_per_task = None;
    for group in groups {
        let variables = Variables {
            context,
            suffix: group.map(|it| format!("_HET_GROUP_{it}")).unwrap_or_default(),
        };
        let list = variables.require(&["SLURM_JOB_NODELIST", "SLURM_NODELIST"])?;
        let names = expand_names(&list.value).map_err(|mistake| list.malformed(mistake))?;
        let (slots, source) = variables.slots(names.len())?;
        for name in &names {
            group_of.entry(name.clone()).or_insert(group);
        }
        grants.extend(names.into_iter().zip(slots));
        sources.push(source);
        cpus_per_task = cpus_per_task
            .max(variables.find(&["SLURM_CPUS_PER_TASK"]).map(|it| it.number()).transpose()?);
    }
    let allocation = Allocation::granted(
        sources.join(" and "),
        grants.iter().map(|(name, slots)| (name.as_str(), *slots)),
    )?;

    let scheduler = Scheduler {
        clock: Some(Clock(id.number()?)),
        cpus_per_task,
        ..Scheduler::new(allocation, Some(id.value))
    };
    #[cfg(feature = "plm-slurm")]
    let scheduler = {
        let mut arguments = context.settings.get(&srun::ARGUMENTS)?.value;
        if !context.settings.get(&pfexec::END_ON_FAILURE)?.value {
            arguments.push("--no-kill".into());
        }
        scheduler.starting_with(STARTER.name, Srun { group_of, arguments })
    };
    Ok(Some(scheduler))
}

/// The variables of the job, or of one of its components.
struct Variables<'a> {
    context: &'a Context<'a>,
    suffix: String,
}

impl Variables<'_> {
    /// The first that is set. Older names come last.
    fn find(&self, names: &[&str]) -> Option<Variable> {
        let mut names = names.iter().map(|name| format!("{name}{}", self.suffix));
        names.find_map(|name| Some(Variable { value: self.context.text(&name)?, name }))
    }

    fn require(&self, names: &[&str]) -> Result<Variable, Error> {
        self.find(names).ok_or_else(|| Error::Unset {
            marker: MARKER,
            missing: format!("{}{}", names[0], self.suffix),
        })
    }

    /// The slots of each node, and where they came from.
    fn slots(&self, nodes: usize) -> Result<(Vec<u32>, String), Error> {
        // Inside a step the tasks are the step's, and often just the one shell.
        let in_step =
            self.context.text("SLURM_STEP_ID").is_some_and(|step| step != INTERACTIVE_STEP);
        let tasks = self.find(&["SLURM_TASKS_PER_NODE"]);
        let cpus = self.require(&["SLURM_JOB_CPUS_PER_NODE"]);
        // Tasks already allow for `-c`.
        if let Some(tasks) = tasks.filter(|_| !in_step || cpus.is_err()) {
            let counts = tasks.counts()?;
            if counts.len() == nodes || cpus.is_err() {
                return Ok((tasks.one_each(counts, nodes)?, tasks.quote()));
            }
        }
        let cpus = cpus?;
        let counts = cpus.one_each(cpus.counts()?, nodes)?;
        let Some(per_task) = self.find(&["SLURM_CPUS_PER_TASK"]) else {
            return Ok((counts, cpus.quote()));
        };
        let divisor = per_task.number()?.max(1);
        Ok((
            counts.iter().map(|count| count / divisor).collect(),
            format!("{} over {}", cpus.quote(), per_task.quote()),
        ))
    }
}

struct Variable {
    name: String,
    value: String,
}

impl Variable {
    fn quote(&self) -> String {
        if self.value.len() > MAX_QUOTED {
            self.name.clone()
        } else {
            format!("{}={}", self.name, self.value)
        }
    }

    fn malformed(&self, mistake: impl std::fmt::Display) -> Error {
        Error::malformed(self.quote(), mistake)
    }

    fn number(&self) -> Result<u32, Error> {
        self.value.parse().map_err(|_| self.malformed("expected a whole number"))
    }

    /// `4(x2),1` is 4, 4 and 1.
    fn counts(&self) -> Result<Vec<u32>, Error> {
        let mut counts = Vec::new();
        for item in self.value.split(',') {
            let (count, times) =
                item.strip_suffix(')').and_then(|it| it.split_once("(x")).unwrap_or((item, "1"));
            match (count.parse::<u32>(), times.parse::<usize>()) {
                (Ok(count), Ok(times)) if times <= MAX_HOSTS - counts.len() => {
                    counts.extend(repeat_n(count, times))
                }
                (Ok(_), Ok(_)) => return Err(self.malformed(crate::hosts::Mistake::TooMany)),
                _ => return Err(self.malformed("expected counts such as 4(x2),1")),
            }
        }
        Ok(counts)
    }

    fn one_each(&self, counts: Vec<u32>, nodes: usize) -> Result<Vec<u32>, Error> {
        match counts.len() {
            length if length == nodes => Ok(counts),
            length => Err(self
                .malformed(format!("it has counts for {length} nodes, but the job has {nodes}"))),
        }
    }
}
