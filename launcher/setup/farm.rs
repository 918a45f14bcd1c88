//! Turning the options of a task farm into its policy and its files.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use mca::{Component, Environment, Framework, Param, Settings};
use pmdl::linked::Libraries;
use protocol::{FarmPlan, Template};
use rmaps::pgpu::Search;

use super::mistakes::Error;
use super::programs::current_directory;
use crate::cli::Options;
use crate::request::{FarmPolicy, JobRequest, ListedHost, Need};
use crate::tasks::Source;

pub static FRAMEWORK: Framework<()> = Framework::new("farm", "Task farms", &[&QUEUE]).with(&[
    &SHELL.declaration,
    &LOST_RETRIES.declaration,
    &END_MARGIN.declaration,
]);

static QUEUE: Component<()> =
    Component::new("queue", "Tasks start in order, as slots come free", ());
static SHELL: Param<Option<OsString>> = Param::new(
    "farm_base_shell",
    "",
    "The shell for the lines of --tasks. By default it is bash, or /bin/sh on a host without bash",
);
static LOST_RETRIES: Param<u32> = Param::new(
    "farm_base_lost_retries",
    "3",
    "How often a task runs again because one of its nodes was lost",
);
static END_MARGIN: Param<Duration> = Param::new(
    "farm_base_end_margin",
    "30",
    "How many seconds before the end of its allocation a farm stops starting tasks",
);

/// What the client of a farm needs.
pub struct FarmFiles {
    pub source: Source,
    pub template: Arc<Template>,
    pub log: Option<PathBuf>,
    pub resumes: bool,
    pub keeps_order: bool,
    pub end_margin: Duration,
}

/// A farm whose hosts and job are not known yet.
pub(super) struct Draft {
    pub files: FarmFiles,
    /// The ranks of each program of a task.
    ranks: Vec<u32>,
    ranks_per_node: Option<u32>,
    retries: u32,
    max_failures: Option<u64>,
}

impl Draft {
    /// Takes the sizes out of `options`. They are those of a task, and must not limit the farm's hosts.
    pub fn take(
        options: &mut Options,
        settings: &Settings,
        environment: &Environment,
    ) -> Result<Option<Self>, Error> {
        let Some(source) = options.farm.source.clone() else { return Ok(None) };
        source.check()?;
        FRAMEWORK.best(settings)?;
        let files = FarmFiles {
            source,
            template: template(options, environment).into(),
            log: options.farm.log.take(),
            resumes: options.farm.resumes,
            keeps_order: options.farm.keeps_order,
            end_margin: settings.get(&END_MARGIN)?.value,
        };
        let ranks = options
            .programs
            .iter_mut()
            .map(|it| it.ranks.take().or(it.ranks_per_node).unwrap_or(1));
        Ok(Some(Self {
            files,
            ranks: ranks.collect(),
            ranks_per_node: options.programs[0].ranks_per_node,
            retries: options.farm.retries.unwrap_or(0),
            max_failures: options.farm.max_failures.filter(|&count| count > 0),
        }))
    }

    /// Makes `job` the template of the tasks.
    pub fn policy(
        &self,
        job: &mut JobRequest,
        hosts: &[ListedHost],
        settings: &Settings,
    ) -> Result<FarmPolicy, Error> {
        if !job.demands.list.is_empty() {
            return Err(crate::cli::Error::NotForFarm("a list of the ranks' places").into());
        }
        for (demand, &ranks) in job.demands.apps.iter_mut().zip(&self.ranks) {
            (demand.ranks, demand.wraps, demand.uses_all_hosts) = (Some(ranks), false, false);
        }
        let ranks = self.ranks.iter().fold(0, |sum: u32, &ranks| sum.saturating_add(ranks));
        let mut need =
            Need::new(ranks, self.ranks_per_node, &job.placement, job.demands.memory_per_rank);
        need.may_oversubscribe |=
            job.placement.oversubscribe.is_none() && hosts.iter().all(|it| it.is_elastic);
        job.common.reports_usage = true;

        let template = self.files.template.clone();
        let sizes = [
            ("cpus", job.placement.cpus_per_rank()),
            ("gpus", Some(need.gpus).filter(|&it| it > 0)),
        ];
        let parameter = |(kind, count): (_, Option<u32>)| {
            Some((format!("PRUN_MCA_rmaps_base_{kind}_per_rank").into(), count?.to_string().into()))
        };
        let plan = FarmPlan {
            template: template.clone(),
            app: job.apps[0].clone(),
            common: job.common.clone(),
            shell: settings.get(&SHELL)?.value,
            inner_parameters: sizes.into_iter().filter_map(parameter).collect(),
        };
        let is_process = template.is_for_lines() || (ranks == 1 && !needs_job(job));
        Ok(FarmPolicy {
            template,
            process: is_process.then(|| plan.into()),
            need,
            binds: !job.placement.forbids_binding(),
            gpus: Search::select(settings, job.apps[0].variables.clone())?,
            retries: self.retries,
            lost_retries: settings.get(&LOST_RETRIES)?.value,
            max_failures: self.max_failures,
            shows_progress: io::stderr().is_terminal(),
        })
    }
}

/// Whether a task of one rank needs what only a job has, such as a PMIx server.
fn needs_job(JobRequest { apps, common, .. }: &JobRequest) -> bool {
    let path = common.environment.iter().find(|(name, _)| name == "PATH").map(|(_, path)| &**path);
    let name = &apps[0].command[0];
    let program = pfexec::locate(name, path, Path::new(".")).unwrap_or_else(|_| name.into());
    Libraries::of(&program).has_mpi()
        || common.models.needs_rendezvous()
        || common.pnet.is_instant_on
        || !common.wrappers.is_empty()
        || !common.sensors.watches.is_empty()
        || !common.sensors.progress.is_empty()
}

fn template(options: &Options, environment: &Environment) -> Template {
    let programs = options.programs.iter();
    let directory = |program: &crate::cli::Program| {
        let wanted = program.wdir.as_ref().or(options.wdir.as_ref())?.as_os_str();
        Template::has_placeholder(wanted).then(|| wanted.to_owned())
    };
    let exports = programs.clone().flat_map(|program| &program.exports).chain(&options.exports);
    let name = |export: &OsString| {
        let name = export.as_encoded_bytes().split(|&byte| byte == b'=').next()?;
        Template::has_placeholder(export).then(|| OsStr::from_bytes(name).to_owned())
    };
    Template {
        commands: programs
            .clone()
            .map(|it| it.command.clone())
            .filter(|it| !it.is_empty())
            .collect(),
        directories: programs.map(directory).collect(),
        variables: exports.filter_map(name).collect(),
        here: current_directory(environment).into(),
    }
}
