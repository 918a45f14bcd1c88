//! Getting a job ready on this node: all that can fail before a rank has started.

use std::ffi::{OsStr, OsString};
use std::net::{SocketAddrV4, TcpListener};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::{env, fs, io};

use mca::Environment;
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use pfexec::{Session, StartFailure};
use pmdl::Variables;
use pmdl::linked::Libraries;
use pmix::{JobInfo, Locality};
use protocol::{App, CheckIn, Directory, OsError, Plan, Problem, Readiness, Warning, Wrapper};
use rmaps::{Binding, NodeId, Object, Proc, Rank, RankLocation};

use super::context::{NodeContext, RunContext};
use super::crash::CrashFiles;
use super::shipping::Shipped;
use crate::environment;

/// Two pipes, a PMI socket and a PMIx connection.
const FILES_PER_RANK: u64 = 4;
/// For the ends of up to four ranks that are starting, the listener, and files that we read.
const SPARE_FILES: u64 = 28;

/// A step that is ready to start.
pub(super) struct Prepared {
    pub plan: Arc<Plan>,
    pub node: NodeId,
    pub programs: Vec<Located>,
    /// By local rank: the position of the rank's program, and where the rank is placed.
    pub ranks: Vec<(usize, RankLocation)>,
    /// Variables for all ranks here.
    pub facts: Variables,
    pub is_crowded: bool,
    pub is_bound: bool,
    /// By local rank, under instant-on.
    pub listeners: Vec<TcpListener>,
    /// Under `--stack-traces`, until the step has started.
    pub crash_files: Option<Result<CrashFiles, String>>,
}

impl Prepared {
    pub fn proc(&self, local_rank: usize) -> Proc {
        Proc { job: self.plan.job, rank: self.ranks[local_rank].1.rank }
    }

    pub fn program(&self, local_rank: usize) -> &Located {
        &self.programs[self.ranks[local_rank].0]
    }
}

/// A program that runs here.
pub(super) struct Located {
    pub path: PathBuf,
    /// With its wrapper, if it has one.
    pub command: Vec<OsString>,
    pub libraries: Libraries,
    pub directory: PathBuf,
    pub variables: Environment,
    pub locations: Vec<RankLocation>,
}

/// Until this is dropped, other steps leave room for the descriptors that one step will open.
pub(super) struct PromisedFiles(Rc<NodeContext>, u64);

impl Drop for PromisedFiles {
    fn drop(&mut self) {
        self.0.promised_files.update(|it| it - self.1);
    }
}

type Outcome = Result<(Prepared, JobInfo, Readiness), Problem>;

/// Prepares a step on another thread, since any of its files may be on a stalled file system.
pub(super) fn begin(
    run: &RunContext,
    plan: Arc<Plan>,
    node: NodeId,
) -> (PromisedFiles, impl Future<Output = Outcome> + use<>) {
    let plan = run.node.own_plan(plan, node);
    let locations: Vec<RankLocation> = plan.layout.locations_on(node).collect();
    let readers =
        locations.iter().filter(|location| plan.stdin.is_forwarded_to(location.rank)).count();
    let files = locations.len() as u64 * FILES_PER_RANK + readers as u64;
    run.node.promised_files.update(|it| it + files);
    let has_room = check_open_files(run.node.promised_files.get(), || match locations.len() {
        1 => "prun and 1 rank".into(),
        ranks => format!("{ranks} ranks"),
    });
    let inputs = Inputs {
        check_in: run.node.check_in.clone(),
        session: run.session().clone(),
        address: run.clients.listen(),
        host_environment: run.environment_for_ranks(),
        other_ranks: run.node.ranks.get(),
        shipped: run.node.copies.find(&plan.common),
    };
    let outcome =
        has_room.map(|()| pfexec::run_blocking(move || inputs.prepare(plan, node, locations)));
    (PromisedFiles(run.node.clone(), files), async { outcome?.await })
}

/// Open MPI names its files there after ranks alone, so a spawned job needs a place of its own.
pub(super) fn job_directory(session: &Session, plan: &Plan) -> PathBuf {
    match plan.is_spawned {
        true => session.path().join(format!("job.{}", plan.job)),
        false => session.path().into(),
    }
}

/// What the thread needs to know about the node and the run.
struct Inputs {
    check_in: Arc<CheckIn>,
    session: Session,
    /// Where the run's PMIx server listens.
    address: io::Result<SocketAddrV4>,
    host_environment: Environment,
    /// How many ranks the node runs already.
    other_ranks: usize,
    shipped: Shipped,
}

impl Inputs {
    fn prepare(self, plan: Arc<Plan>, node: NodeId, locations: Vec<RankLocation>) -> Outcome {
        let mut readiness = Readiness::default();
        let Readiness { warnings, rendezvous, endpoints, inventory } = &mut readiness;
        let (topology, bindings) = (&self.check_in.topology, plan.bindings.on(node));
        let mut info = plan.job_info(plan.daemons[node.index()]);
        info.session = job_directory(&self.session, &plan);
        let made = self.session.while_open(|| fs::create_dir_all(&info.session));
        made.map_err(|error| unwritable(&info.session, &error))?;
        for first in
            locations.chunk_by(|a, b| a.app == b.app).map(|locations| locations[0].app.index())
        {
            info.apps[first].directory =
                directory(&self.shipped.app(&plan.apps[first]).directory, &self.session, warnings)?;
        }
        let locality = |Binding { cpus, .. }: &Binding| {
            (!cpus.is_empty()).then(|| Locality {
                cpus: topology.os_numbers(cpus).to_string(),
                objects: topology.locality(cpus),
            })
        };
        info.localities = bindings.iter().map(locality).collect();
        let address =
            self.address.map_err(|error| warnings.push(Warning::NoPmix(error.to_string())));
        let mut facts = info.shared_variables(address.ok());
        facts.push((Session::VARIABLE, self.session.path().into()));
        let is_bound = bindings.iter().all(|it| !it.cpus.is_empty());
        let is_crowded = locations.len() + self.other_ranks
            > topology.objects(if is_bound { Object::Thread } else { Object::Core }).len();
        info.is_crowded = is_crowded;
        info.own_hostname = Some(self.check_in.system.hostname.clone());

        let mut programs = Vec::new();
        for (locations, wrapper) in groups(&plan, &locations) {
            let (app, directory) = (
                &*self.shipped.app(&plan.apps[locations[0].app.index()]),
                info.apps[locations[0].app.index()].directory.clone(),
            );
            let mut variables = environment::inherited(&plan.common, app, &self.host_environment);
            pmix::correct_selections(&mut variables);
            self.shipped.change_variables(&mut variables);
            variables.insert("PWD".into(), directory.clone().into());
            if locations[0].rank == Rank(0) && plan.common.models.needs_rendezvous() {
                *rendezvous = super::rendezvous::find_port(&plan, &self.check_in);
            }
            let mut path =
                locate(&app.command[0], app, &variables, &directory).map_err(|problem| {
                    match problem {
                        Problem::NoProgram(name) if locations[0].app.0 > 0 => {
                            Problem::NoLaterProgram(name)
                        }
                        Problem::NoProgram(name)
                            if matches!(app.directory, Directory::Inherited(_))
                                && app.directory.path() != directory
                                && name.contains('/')
                                && !name.starts_with('/') =>
                        {
                            Problem::NoProgram(format!(
                                "{} from {}, where ranks start because they cannot enter {}",
                                app.command[0].display(),
                                directory.display(),
                                app.directory.path().display()
                            ))
                        }
                        problem => problem,
                    }
                })?;
            let (libraries, mut command) = (Libraries::of(&path), app.command.clone());
            if let Some(wrapper) = wrapper {
                // The wrapper would not look for the program where prun does.
                command[0] = path.into();
                command.splice(..0, wrapper.command.iter().cloned());
                path = locate(&command[0], app, &variables, &directory)?;
            } else if plan.common.numbers_names {
                command[0].push(format!("-{}", locations[0].rank));
            }
            programs.push(Located {
                libraries,
                path,
                command,
                directory,
                variables,
                locations: locations.to_vec(),
            });
        }

        let (network, mut listeners) = (&plan.common.pnet, Vec::new());
        *inventory = network.inventory();
        if network.is_instant_on {
            let ranks = Vec::from_iter(locations.iter().map(|location| location.rank));
            let (sockets, table) = network
                .reserve(&plan.networks, &self.check_in.interfaces, &ranks)
                .map_err(Problem::Endpoints)?;
            (listeners, *endpoints) = (sockets, Some(table));
        }
        let by_program = programs.iter().enumerate();
        let ranks = by_program
            .flat_map(|(index, it)| it.locations.iter().map(move |&location| (index, location)))
            .collect();
        let crash_files =
            plan.common.traces_crashes.then(|| CrashFiles::create(&info.session, warnings));
        let prepared = Prepared {
            plan,
            node,
            programs,
            ranks,
            facts,
            is_crowded,
            is_bound,
            listeners,
            crash_files,
        };
        Ok((prepared, info, readiness))
    }
}

/// Cuts a node's ranks into groups that have the same command, each with its wrapper.
fn groups<'a>(
    plan: &'a Plan,
    locations: &'a [RankLocation],
) -> Vec<(&'a [RankLocation], Option<&'a Wrapper>)> {
    let is_among = |wrapper: &Wrapper, location: &RankLocation| {
        wrapper.ranks.as_ref().is_none_or(|ranks| ranks.contains(location.rank.0))
    };
    let wrapper_of = |location: &RankLocation| {
        plan.common.wrappers.iter().position(|wrapper| match wrapper.is_once_per_node {
            true => locations.iter().find(|it| is_among(wrapper, it)) == Some(location),
            false => is_among(wrapper, location),
        })
    };
    let are_alike = |a: &RankLocation, b: &RankLocation| {
        a.app == b.app && wrapper_of(a) == wrapper_of(b) && !plan.common.numbers_names
    };
    let with_wrapper = |group: &'a [RankLocation]| {
        (group, wrapper_of(&group[0]).map(|it| &plan.common.wrappers[it]))
    };
    locations.chunk_by(are_alike).map(with_wrapper).collect()
}

pub(super) fn unwritable(path: &Path, error: &io::Error) -> Problem {
    Problem::SessionFile(path.display().to_string(), error.to_string())
}

/// `promised` counts the descriptors that are not open yet. `who` names those that need them.
pub(super) fn check_open_files(promised: u64, who: impl FnOnce() -> String) -> Result<(), Problem> {
    let (open, limit) = pfexec::open_files_and_limit();
    let needed = open + SPARE_FILES + promised;
    if needed > limit {
        Err(Problem::OpenFiles { who: who(), needed, limit })
    } else {
        pfexec::reserve_descriptors(needed - 1);
        Ok(())
    }
}

pub(super) fn directory(
    wanted: &Directory,
    session: &Session,
    warnings: &mut Vec<Warning>,
) -> Result<PathBuf, Problem> {
    let enterable = |path: &Path| access(&path.join("."), AccessFlags::X_OK);
    let path = wanted.path();
    let name = || path.display().to_string();
    match (enterable(path), wanted) {
        (_, Directory::Session) => Ok(session.path().into()),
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
fn locate(
    name: &OsStr,
    app: &App,
    variables: &Environment,
    directory: &Path,
) -> Result<PathBuf, Problem> {
    let path = variables.get(OsStr::new("PATH")).map(|path| path.as_os_str());
    let searches = app.search.as_deref().map(Some).into_iter().chain([path, Some(".".as_ref())]);
    let mut results = searches.map(|search| pfexec::locate(name, search, directory));
    let found = results.find(|result| *result != Err(Errno::ENOENT)).unwrap_or(Err(Errno::ENOENT));
    found.map_err(|errno| match errno {
        Errno::ENOENT | Errno::ENOTDIR => missing_program(name, directory),
        _ => Problem::NotExecutable(name.display().to_string(), OsError(errno as i32)),
    })
}

fn missing_program(name: &OsStr, directory: &Path) -> Problem {
    Problem::NoProgram(match name.as_encoded_bytes().starts_with(b".") {
        true => format!("{} from {}", name.display(), directory.display()),
        false => name.display().to_string(),
    })
}

/// Why the program with this `name` did not start in `directory`.
pub(super) fn problem_of(failure: StartFailure, name: &OsStr, directory: &Path) -> Problem {
    let program = name.display().to_string();
    match failure {
        StartFailure::NotFound => missing_program(name, directory),
        StartFailure::Directory(errno) => {
            Problem::Directory(directory.display().to_string(), OsError(errno))
        }
        // The program itself has been found.
        StartFailure::Exec(nix::libc::ENOENT) => Problem::NoInterpreter(program),
        StartFailure::Exec(errno) => Problem::NotExecutable(program, OsError(errno)),
        StartFailure::Resources(reason) => Problem::Resources(reason),
        StartFailure::RankSetup(reason) => Problem::RankSetup(reason),
    }
}
