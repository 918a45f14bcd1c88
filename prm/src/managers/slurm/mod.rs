//! Slurm: the allocation, from the variables of `sbatch`, `salloc` or an `srun` step.

pub mod environment;
mod gres;
pub mod signals;
mod srun;
mod step;

use std::collections::HashMap;
use std::iter::repeat_n;

use mca::Component;

use self::srun::{Part, Srun};
use self::step::Step;
use crate::clock::Clock;
use crate::hosts::{MAX_HOSTS, expand_names};
use crate::plm::Method;
use crate::scheduler::{Context, Detect};
use crate::{Allocation, Error, Scheduler};

pub(crate) static COMPONENT: Component<Detect> =
    Component::new("slurm", "A Slurm allocation", detect);
pub(crate) static STARTER: Component<Method> = Component::new("slurm", "srun", Method::Scheduler)
    .with(&[&srun::ARGUMENTS.declaration, &srun::SIGNAL_STEP.declaration]);

const MARKER: &str = "SLURM_JOB_ID";
/// Slurm's own limit on the components of a heterogeneous job.
const MAX_GROUPS: u32 = 128;
/// A longer value is left out of messages.
const MAX_QUOTED: usize = 60;

fn detect(context: &Context<'_>) -> Result<Option<Scheduler>, Error> {
    let job = Variables::of(context, None);
    let Some(id) = job.find(&[MARKER, "SLURM_JOBID"]) else { return Ok(None) };
    let parts = parts(&job, &id.value)?;
    // In an ssh login to one of the job's nodes, pam_slurm_adopt sets only the job's id.
    let others = ["SLURM_JOBID", "SLURM_JOB_NODELIST", "SLURM_NODELIST"];
    if parts[0].group.is_none() && job.find(&others).is_none() {
        return Ok(None);
    }
    let step = Step::find(context, &Vec::from_iter(parts.iter().map(|part| part.id.clone())));
    let (mut counts, mut sources, mut part_of) = (Vec::new(), Vec::new(), HashMap::new());
    let mut cpus_per_task = None;
    for (index, part) in parts.iter().enumerate() {
        let variables = Variables::of(context, part.group);
        let list = variables.require(&["SLURM_JOB_NODELIST", "SLURM_NODELIST"])?;
        let names = expand_names(&list.value).map_err(|mistake| list.malformed(mistake))?;
        let (slots, source) = variables.slots(names.len(), step)?;
        for name in &names {
            part_of.entry(name.clone()).or_insert(index);
        }
        counts.extend(names.into_iter().zip(slots));
        sources.push(source);
        cpus_per_task = cpus_per_task
            .max(variables.find(&["SLURM_CPUS_PER_TASK"]).map(|it| it.number()).transpose()?);
    }
    let allocation = Allocation::from_scheduler(
        sources.join(" and "),
        counts.iter().map(|(name, slots)| (name.as_str(), *slots)),
    )?;

    let scheduler = Scheduler {
        clock: Some(Clock(id.number()?)),
        cpus_per_task,
        ..Scheduler::new(allocation, Some(id.value))
    };
    if !cfg!(feature = "plm-slurm") {
        return Ok(Some(scheduler));
    }
    let srun = Srun::new(context, &scheduler, step, parts, part_of)?;
    Ok(Some(scheduler.with_starter(STARTER.name, srun)))
}

/// The components of a heterogeneous job, or else the job as a whole.
fn parts(job: &Variables<'_>, id: &str) -> Result<Vec<Part>, Error> {
    let size = job.find(&["SLURM_HET_SIZE"]).map(|size| size.number()).transpose()?;
    let component = |group| {
        let id = Variables::of(job.context, group).find(&[MARKER, "SLURM_JOBID"]);
        Part { group, id: id.map(|it| it.value).unwrap_or_default() }
    };
    let components =
        Vec::from_iter((0..size.unwrap_or(0).min(MAX_GROUPS)).map(Some).map(component));
    // A job inherits these variables from a heterogeneous job that submits it.
    Ok(match components.iter().any(|it| it.id == id) {
        true => components,
        false => vec![Part { group: None, id: id.into() }],
    })
}

/// The variables of the job, or of one of its components.
struct Variables<'a> {
    context: &'a Context<'a>,
    suffix: String,
}

impl<'a> Variables<'a> {
    /// Without a `group`, the variables of a heterogeneous job describe only one component.
    fn of(context: &'a Context<'a>, group: Option<u32>) -> Self {
        Self { context, suffix: group.map(|it| format!("_HET_GROUP_{it}")).unwrap_or_default() }
    }

    /// The first of `names` that is set. Callers list older names last.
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
    fn slots(&self, nodes: usize, step: Step) -> Result<(Vec<u32>, String), Error> {
        // Inside a step, the task counts describe the step and not the job. Often the step is just
        // one shell.
        let in_step = step == Step::Srun;
        let tasks = self.find(&["SLURM_TASKS_PER_NODE"]);
        let cpus = self.require(&["SLURM_JOB_CPUS_PER_NODE"]);
        // The task counts already take `-c` (CPUs per task) into account.
        if let Some(tasks) = tasks.filter(|_| !in_step || cpus.is_err()) {
            let counts = tasks.counts()?;
            if counts.len() == nodes || cpus.is_err() {
                return Ok((tasks.check_length(counts, nodes)?, tasks.quote()));
            }
        }
        let cpus = cpus?;
        let counts = cpus.check_length(cpus.counts()?, nodes)?;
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

    fn check_length(&self, counts: Vec<u32>, nodes: usize) -> Result<Vec<u32>, Error> {
        match counts.len() {
            length if length == nodes => Ok(counts),
            length => Err(self
                .malformed(format!("it has counts for {length} nodes, but the job has {nodes}"))),
        }
    }
}
