//! What the tasks of a farm share on this node: their directory, their environment and their shell.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use mca::Environment;
use pfexec::{Launch, Program, RankSpec, Session, run_blocking};
use protocol::{App, Directory, FARM_VARIABLE, FarmPlan, Problem, RunUp, TaskStart};
use rmaps::JobId;
use tokio::sync::OnceCell;

use super::context::RunContext;
use super::inner_launches::InnerLaunches;
use super::prepare;
use super::shipping::Shipped;
use crate::{environment, shell};

/// The most environments that are kept. Tasks on one node all have the same one.
const MAX_ENVIRONMENTS: usize = 64;
/// Two pipes, the socket to the task's parent, and the connection of an inner prun.
const FILES_PER_TASK: u64 = 4;
/// The shells for a line, if the user chose none. The first that exists is used. Without `--norc`,
/// Debian's bash reads `~/.bashrc` wherever it finds the variables of an ssh login.
const SHELLS: [&[&str]; 2] = [&["bash", "--norc", "-c", "--"], &["/bin/sh", "-c", "--"]];
/// What a rank of a plain launch with `-n 1` has. A line does not get these, since it is no rank.
const SINGLE_RANK: [(&str, &str); 5] = [
    ("PRUN_RANK", "0"),
    ("PRUN_SIZE", "1"),
    ("PRUN_LOCAL_RANK", "0"),
    ("PRUN_LOCAL_SIZE", "1"),
    ("PRUN_NODE_ID", "0"),
];

type Hosts = Vec<(Arc<str>, u32)>;

pub(super) struct Farm {
    pub run: Rc<RunContext>,
    pub inner_launches: InnerLaunches,
    /// The kernel's count of kills for lack of memory, when the farm started.
    pub oom_kills_before: Option<u64>,
    pub plan: Arc<FarmPlan>,
    shipped: Shipped,
    /// No task starts here unless all slots can have their open files.
    open_files: Result<(), Problem>,
    /// Where tasks start, unless `--wdir` has a placeholder.
    directory: OnceCell<Result<PathBuf, Problem>>,
    /// The environment depends on a task's hosts, because it describes them to other launchers.
    environments: RefCell<HashMap<Hosts, Rc<Environment>>>,
}

/// One try, ready to start.
pub(super) struct Process {
    farm: Rc<Farm>,
    /// The commands that can run it. If one cannot be executed, the next is tried.
    pub commands: Vec<Vec<OsString>>,
    pub directory: PathBuf,
    search: OsString,
    shared: Rc<Environment>,
    /// These replace variables of `shared`.
    own: Environment,
    cpus: Vec<u32>,
}

impl Farm {
    pub fn new(run: Rc<RunContext>, plan: Arc<FarmPlan>, tasks: u32) -> Self {
        run.node.step_pool.keep_all();
        let who = || match tasks {
            1 => "prun and 1 task".into(),
            _ => format!("{tasks} tasks at once"),
        };
        Self {
            open_files: prepare::check_open_files(u64::from(tasks) * FILES_PER_TASK, who),
            inner_launches: InnerLaunches::new(&run),
            oom_kills_before: crate::pstat::oom::count(),
            shipped: run.node.copies.find(&plan.common),
            run,
            plan,
            directory: OnceCell::new(),
            environments: RefCell::default(),
        }
    }

    pub async fn prepare(self: Rc<Self>, job: JobId, start: TaskStart) -> Result<Process, Problem> {
        self.open_files.clone()?;
        let FarmPlan { template, app, shell, .. } = &*self.plan;
        let shared = self.environment(start.hosts).await?;
        let mut own_app = template.apply(0, app, &start.task);
        if let Cow::Owned(in_copy) = self.shipped.app(&own_app) {
            own_app = in_copy;
        }
        let App { command, search, directory, variables, .. } = own_app;
        let directory = match directory {
            Directory::Required(path) => path.into(),
            _ => self.directory.get_or_init(|| self.find_directory()).await.clone()?,
        };

        let is_fixed = |variable: &_| app.variables.contains(variable);
        let mut own = Environment::from_iter(variables.into_iter().filter(|it| !is_fixed(it)));
        own.insert("PWD".into(), directory.clone().into());
        own.insert(FARM_VARIABLE.into(), format!("{job}@{}", self.inner_launches.address).into());
        let of_gpu = start.binding.gpu.iter().flat_map(|gpu| &gpu.variables);
        own.extend(of_gpu.map(|(name, value)| (name.into(), value.into())));

        let path = own.get(OsStr::new("PATH")).or(shared.get(OsStr::new("PATH")));
        let path = path.map_or(pfexec::DEFAULT_PATH.as_ref(), OsString::as_os_str);
        let line = &start.task.value;
        let in_shell =
            |shell: &[&str]| shell.iter().map(Into::into).chain([line.clone()]).collect();
        let (commands, search) = match (template.is_for_lines(), shell) {
            (true, Some(shell)) => {
                (vec![vec![shell.clone(), "-c".into(), line.clone()]], path.into())
            }
            (true, None) => {
                let direct = shell::direct_command(line, &shared).into_iter();
                (direct.chain(SHELLS.map(in_shell)).collect(), path.into())
            }
            // As in a plain launch, the working directory is searched last.
            (false, _) => {
                let places = search.as_deref().into_iter().chain([path, ".".as_ref()]);
                (vec![command], Vec::from_iter(places).join(OsStr::new(":")))
            }
        };
        let cpus = self.run.node.check_in.topology.os_numbers(&start.binding.cpus).iter().collect();
        Ok(Process { farm: self, commands, directory, search, shared, own, cpus })
    }

    async fn find_directory(&self) -> Result<PathBuf, Problem> {
        let (plan, session) = (self.plan.clone(), self.run.session().clone());
        let (directory, warnings) = run_blocking(move || {
            let mut warnings = Vec::new();
            (prepare::directory(&plan.app.directory, &session, &mut warnings), warnings)
        })
        .await;
        warnings.into_iter().for_each(|warning| self.run.events.report(RunUp::Warning(warning)));
        directory
    }

    async fn environment(&self, hosts: Hosts) -> Result<Rc<Environment>, Problem> {
        if let Some(known) = self.environments.borrow().get(&hosts) {
            return Ok(known.clone());
        }
        let (plan, session, share) = (self.plan.clone(), self.run.session().clone(), hosts.clone());
        let of_host = self.run.environment_for_ranks();
        let built = run_blocking(move || build_environment(&plan, &of_host, &share, &session));
        let mut built = built.await?;
        self.shipped.change_variables(&mut built);
        let built = Rc::new(built);
        let mut environments = self.environments.borrow_mut();
        if environments.len() >= MAX_ENVIRONMENTS {
            environments.clear();
        }
        environments.insert(hosts, built.clone());
        Ok(built)
    }
}

fn build_environment(
    plan: &FarmPlan,
    of_host: &Environment,
    hosts: &Hosts,
    session: &Session,
) -> Result<Environment, Problem> {
    let mut variables = environment::inherited(&plan.common, &plan.app, of_host);
    variables.extend(plan.inner_parameters.iter().cloned());
    variables.insert(Session::VARIABLE.into(), session.path().into());
    if !plan.template.is_for_lines() {
        variables.extend(SINGLE_RANK.map(|(name, value)| (name.into(), value.into())));
    }
    let changes = prm::describe_share(hosts, &variables, session.path());
    for (name, value) in changes.map_err(|error| prepare::unwritable(session.path(), &error))? {
        match value {
            Some(value) => variables.insert(name, value),
            None => variables.remove(&name),
        };
    }
    Ok(variables)
}

impl Process {
    /// `command` is one of [`Self::commands`].
    pub fn launch(&self, command: &[OsString]) -> Result<Launch, Problem> {
        let common = &self.farm.plan.common;
        let shared = self.shared.iter().filter(|(name, _)| !self.own.contains_key(*name));
        let program =
            Program::new(command[0].as_ref(), command, shared.chain(&self.own), &self.directory)
                .map_err(|error| Problem::RankSetup(error.to_string()))?
                .with_search(self.search.clone())
                .with_limits(common.limits.clone())
                .with_memory(common.memory.clone())
                .with_umask(common.umask);
        Ok(Launch {
            programs: vec![program],
            ranks: vec![RankSpec { cpus: self.cpus.clone(), ..RankSpec::default() }],
            terminal: None,
            merges_streams: common.merges_streams,
            socket_number: None,
            files: Vec::new(),
            ends_by_itself: true,
            signals_ranks_only: common.signals_ranks_only,
        })
    }
}
