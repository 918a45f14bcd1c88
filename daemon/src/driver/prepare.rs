//! Getting a job ready on this node: all that can fail before a rank has started.

use std::ffi::OsStr;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use mca::Environment;
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use pfexec::{Program, Session};
use pmix::{JobInfo, Locality};
use rmaps::{Binding, JobId, NodeId, Object, Rank, Seat};

use super::Driver;
use super::job::{Job, failure_to_start};
use crate::environment;
use crate::node::Event;
use crate::plan::{App, Directory, Plan, Stdin};
use crate::protocol::{OsError, Problem, Readiness, Warning};

/// Two pipes, a PMI socket and a PMIx connection.
const FILES_PER_RANK: u64 = 4;
/// For the child's ends while a rank starts, the listener, and files that we read.
const SPARE_FILES: u64 = 16;

const TASK_IDENTITY: [&str; 4] = ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS", "SLURM_TASK_PID"];

impl Driver {
    pub(super) fn prepare(&mut self, plan: Arc<Plan>, node: NodeId) {
        let id = plan.job;
        let mut readiness = Readiness::default();
        let result = self.resolve(plan, node, &mut readiness).map(|(job, info)| {
            self.prepared.insert(id, job);
            (Box::new(info), readiness)
        });
        self.events.push(Event::Prepared(id, result));
    }

    /// Open MPI names its files there after ranks alone, so a spawned job needs a place of its own.
    fn session_of(&self, job: JobId) -> PathBuf {
        if job == JobId::FIRST {
            self.session.path().into()
        } else {
            self.session.path().join(format!("job.{job}"))
        }
    }

    pub(super) fn forget(&mut self, job: JobId) {
        self.prepared.remove(&job);
        if job != JobId::FIRST {
            _ = fs::remove_dir_all(self.session_of(job));
        }
    }

    fn resolve(
        &mut self,
        plan: Arc<Plan>,
        node: NodeId,
        Readiness { warnings, meeting_port }: &mut Readiness,
    ) -> Result<(Job, JobInfo), Problem> {
        let seats: Vec<Seat> = plan.layout.seats_on(node).collect();
        check_open_files(seats.len(), plan.stdin)?;
        let (topology, bindings) = (&self.check_in.topology, plan.bindings.on(node));
        let mut info = plan.job_info(plan.daemons[node.index()]);
        for first in seats.chunk_by(|a, b| a.app == b.app).map(|seats| seats[0].app.index()) {
            info.apps[first].directory = directory(&plan.apps[first].directory, warnings)?;
        }
        let locality = |Binding { cpus, .. }: &Binding| {
            (!cpus.is_empty()).then(|| Locality {
                cpus: topology.os_numbers(cpus).to_string(),
                objects: topology.locality(cpus),
            })
        };
        info.localities = bindings.iter().map(locality).collect();
        info.session = self.session_of(plan.job);
        fs::create_dir_all(&info.session)
            .map_err(|error| Problem::Resources(OsError(error.raw_os_error().unwrap_or(0))))?;
        let address = self
            .clients
            .listen()
            .map_err(|error| warnings.push(Warning::NoPmix(error.to_string())));
        let mut facts = info.shared_variables(address.ok());
        facts.push((Session::VARIABLE, self.session.path().into()));
        let is_bound = bindings.iter().all(|it| !it.cpus.is_empty());
        let crowded = seats.len() + self.children.count_ranks()
            > topology.objects(if is_bound { Object::Thread } else { Object::Core }).len();

        let mut programs = Vec::new();
        for seats_of_app in seats.chunk_by(|a, b| a.app == b.app) {
            let first = seats_of_app[0];
            let (app, directory) =
                (&plan.apps[first.app.index()], &info.apps[first.app.index()].directory);
            let context = pmdl::Context {
                layout: &plan.layout,
                universe: plan.universe,
                host: &plan.hosts[node.index()],
                leader: plan.leader(),
                local_size: seats.len(),
                crowded,
                is_bound,
                command: &app.command,
                directory: directory.as_os_str(),
            };
            // A daemon that a scheduler started is one of its tasks, and the ranks are not.
            let own = env::vars_os().filter(|(name, _)| {
                self.stdin.is_some() || !TASK_IDENTITY.iter().any(|it| name == it)
            });
            let mut variables = environment::inherited(&plan.common, app, own);
            variables.insert("PWD".into(), directory.into());
            environment::add_shared(&mut variables, &plan.common, &context, &facts);
            environment::own(&plan.common, first, 0)
                .for_each(|(name, _)| _ = variables.remove(name));
            for (name, _) in
                bindings.iter().flat_map(|it| &it.gpu).take(1).flat_map(|gpu| &gpu.variables)
            {
                variables.remove(OsStr::new(name));
            }
            let wanted = plan.common.models.meeting_port().filter(|_| first.rank == Rank(0));
            if wanted.is_some_and(|name| !variables.contains_key(OsStr::new(name))) {
                *meeting_port = free_port();
            }
            let path = locate(app, &variables, directory)?;
            let program = Program::new(&path, &app.command, &variables, directory);
            programs.push((
                program.map_err(|error| failure_to_start(&app.command[0], &error))?,
                seats_of_app.to_vec(),
            ));
        }
        Ok((Job { plan, programs }, info))
    }
}

fn free_port() -> Option<u16> {
    Some(TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?.local_addr().ok()?.port())
}

fn check_open_files(ranks: usize, stdin: Stdin) -> Result<(), Problem> {
    let (open, limit) = pfexec::open_file_room();
    let needed =
        open + SPARE_FILES + ranks as u64 * (FILES_PER_RANK + u64::from(stdin == Stdin::Everybody));
    if needed > limit {
        Err(Problem::OpenFiles { who: format!("{ranks} ranks"), needed, limit })
    } else {
        Ok(())
    }
}

fn directory(wanted: &Directory, warnings: &mut Vec<Warning>) -> Result<PathBuf, Problem> {
    let enterable = |path: &Path| access(&path.join("."), AccessFlags::X_OK);
    let path = wanted.path();
    let name = || path.display().to_string();
    match (enterable(path), wanted) {
        (Ok(()), _) => Ok(path.into()),
        (Err(errno), Directory::Required(_)) => {
            Err(Problem::Directory(name(), OsError(errno as i32)))
        }
        (Err(_), Directory::Inherited(_)) => {
            warnings.push(Warning::Directory(name()));
            Ok(env::home_dir().filter(|home| enterable(home).is_ok()).unwrap_or_else(|| "/".into()))
        }
    }
}

/// Like mpirun, looks in the working directory after `PATH`.
fn locate(app: &App, variables: &Environment, directory: &Path) -> Result<PathBuf, Problem> {
    let (name, path) =
        (&app.command[0], variables.get(OsStr::new("PATH")).map(|path| path.as_os_str()));
    let searches = app.search.as_deref().map(Some).into_iter().chain([path, Some(".".as_ref())]);
    let mut results = searches.map(|search| pfexec::locate(name, search, directory));
    let found = results.find(|result| *result != Err(Errno::ENOENT)).unwrap_or(Err(Errno::ENOENT));
    found.map_err(|errno| match errno {
        Errno::ENOENT | Errno::ENOTDIR if name.as_encoded_bytes().starts_with(b".") => {
            Problem::NoProgram(format!("{} from {}", name.display(), directory.display()))
        }
        Errno::ENOENT | Errno::ENOTDIR => Problem::NoProgram(name.display().to_string()),
        _ => Problem::NotExecutable(name.display().to_string(), OsError(errno as i32)),
    })
}
