//! What the user asked for, checked and typed. Nothing after this looks at options or parameters.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use daemon::plan::{App, Common, Directory, Variables};
use mca::{Catalog, Settings};
use pfexec::stdio::TerminalSize;
use prm::hosts::{self, Host, HostSet};
use prm::{Allocation, Origin, plm};
use rmaps::{Demand, Mapper, Rank};

use crate::cli::{self, Options};

const DEFAULT_GRACE: Duration = Duration::from_secs(5);
const DEFAULT_LAUNCH_TIMEOUT: Duration = Duration::from_secs(60);

type Environment = BTreeMap<OsString, OsString>;

/// One use of prun.
pub struct Run {
    pub hosts: Vec<ListedHost>,
    pub job: JobSpec,
    pub patience: Patience,
    pub launcher: plm::Launcher,
    pub tag_output: bool,
    pub notes: Vec<Note>,
}

#[derive(Clone, Debug)]
pub struct ListedHost {
    pub host: Host,
    pub origin: Origin,
}

#[derive(Debug)]
pub struct JobSpec {
    pub apps: Vec<App>,
    /// For each program. They index the run's hosts.
    pub demands: Vec<Demand>,
    pub oversubscribe: bool,
    pub mapper: Mapper,
    pub stdin: Readers,
    pub common: Common,
}

#[derive(Clone, Copy, Debug)]
pub struct Patience {
    pub grace: Duration,
    pub launch: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readers {
    None,
    One(Rank),
    All,
}

/// Something that will not have the effect that the user may expect.
#[derive(Debug, thiserror::Error)]
pub enum Note {
    #[error("-x {0}: there is no such variable to pass on")]
    Unset(String),
    #[error("{0}= in {1} has no effect")]
    Ignored(&'static str, Origin),
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Usage(#[from] clap::Error),
    #[error(transparent)]
    Parameter(#[from] mca::Error),
    #[error(transparent)]
    Hosts(#[from] hosts::Error),
    #[error("-x {0:?} names no variable")]
    Export(String),
}

impl Run {
    pub fn new(arguments: Vec<OsString>, environment: Environment) -> Result<Self, Error> {
        let programs = cli::parse(arguments)?;
        let given = programs
            .iter()
            .flat_map(|it| it.mca.chunks_exact(2))
            .map(|pair| (&*pair[0], &*pair[1]));
        let settings =
            Settings::gather(environment.iter().map(|(name, value)| (&**name, &**value)), given)?;
        let for_library = settings.foreign(&frameworks())?.into_iter();
        let for_library: Variables = for_library
            .map(|(name, value)| (pmdl::parameter_variable(name), value.into()))
            .collect();

        let mut notes = Vec::new();
        let (hosts, demands) = demands(&programs, &settings, &mut notes)?;
        let here = current_directory(&environment);
        let mut apps = Vec::new();
        for program in &programs {
            let directory = match &program.wdir {
                Some(wanted) => {
                    Directory::Required(here.join(wanted).components().collect::<PathBuf>().into())
                }
                None => Directory::Inherited(here.clone().into()),
            };
            let variables =
                [exports(&program.exports, &environment, &mut notes)?, for_library.clone()]
                    .concat();
            apps.push(App { command: program.command.clone(), directory, variables });
        }

        let wants_terminal = settings.get(&pfexec::PTY)?.value;
        let common = Common {
            environment: environment
                .into_iter()
                .filter(|(name, _)| pmdl::scope(name) == pmdl::Scope::Job)
                .collect(),
            terminal: TerminalSize::of(io::stdout()).filter(|_| wants_terminal),
            models: pmdl::Models::select(&settings)?,
            pmix: pmix::Config::select(&settings)?,
        };
        let latest_first = || programs.iter().rev();
        let job = JobSpec {
            apps,
            demands,
            oversubscribe: programs.iter().any(|it| it.oversubscribe)
                || hosts.iter().all(|it| it.origin == Origin::ThisMachine),
            mapper: rmaps::FRAMEWORK.best(&settings)?.implementation,
            stdin: latest_first().find_map(|it| it.stdin).unwrap_or(Readers::One(Rank(0))),
            common,
        };
        let patience = Patience {
            grace: latest_first().find_map(|it| it.grace).unwrap_or(DEFAULT_GRACE),
            launch: latest_first()
                .find_map(|it| it.launch_timeout)
                .unwrap_or(DEFAULT_LAUNCH_TIMEOUT),
        };
        let tag_output = programs.iter().any(|it| it.tag_output);
        Ok(Self {
            hosts,
            job,
            patience,
            launcher: plm::Launcher::select(&settings)?,
            tag_output,
            notes,
        })
    }
}

fn frameworks() -> Vec<&'static dyn Catalog> {
    let single: [&dyn Catalog; 4] =
        [&pfexec::FRAMEWORK, &pmdl::FRAMEWORK, &pnet::pif::FRAMEWORK, &rmaps::FRAMEWORK];
    [&single, pmix::FRAMEWORKS, prm::FRAMEWORKS].concat()
}

/// The hosts of all programs, and which of them each may use. One that names none shares the first's.
fn demands(
    programs: &[Options],
    settings: &Settings,
    notes: &mut Vec<Note>,
) -> Result<(Vec<ListedHost>, Vec<Demand>), Error> {
    let (mut set, mut origins) = (HostSet::default(), Vec::new());
    let mut whole_files = HashMap::<&Path, Vec<usize>>::new();
    let mut demands: Vec<Demand> = Vec::new();
    for program in programs {
        let whole_file = program.hostfile.as_deref().filter(|_| program.hosts.is_empty());
        let hosts = match (whole_file.and_then(|file| whole_files.get(file)), demands.first()) {
            // Naming a file again does not double its slots.
            (Some(known), _) => known.clone(),
            (None, Some(first)) if program.hostfile.is_none() && program.hosts.is_empty() => {
                first.hosts.clone()
            }
            _ => {
                let Allocation { hosts, origin } = allocation(program, settings, notes)?;
                let positions: Vec<usize> = hosts.into_iter().map(|host| set.add(host)).collect();
                origins.resize(set.hosts().len(), origin);
                whole_files.extend(whole_file.map(|file| (file, positions.clone())));
                positions
            }
        };
        // As with mpirun, a count of 0 is no count.
        let [ranks, ranks_per_node] =
            [program.ranks, program.ranks_per_node].map(|it| it.filter(|&count| count > 0));
        demands.push(Demand { ranks, ranks_per_node, hosts });
    }
    let hosts =
        set.hosts().iter().cloned().zip(origins).map(|(host, origin)| ListedHost { host, origin });
    Ok((hosts.collect(), demands))
}

fn allocation(
    program: &Options,
    settings: &Settings,
    notes: &mut Vec<Note>,
) -> Result<Allocation, Error> {
    let listed = (!program.hosts.is_empty())
        .then(|| hosts::parse_list(&program.hosts.join(",")))
        .transpose()?;
    let filed = program.hostfile.as_deref().map(hosts::read_hostfile).transpose()?.map(|file| {
        notes.extend(
            file.ignored.iter().map(|name| Note::Ignored(name, file.allocation.origin.clone())),
        );
        file.allocation
    });
    Ok(match (filed, listed) {
        (Some(filed), Some(listed)) => filed.narrow(listed)?,
        (Some(only), None) | (None, Some(only)) => only,
        (None, None) => Allocation::detect(settings)?,
    })
}

fn exports(
    requests: &[OsString],
    environment: &Environment,
    notes: &mut Vec<Note>,
) -> Result<Variables, Error> {
    let mut variables = Variables::new();
    for request in requests {
        let mut parts = request.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let name = parts
            .next()
            .filter(|name| !name.is_empty())
            .ok_or_else(|| Error::Export(request.display().to_string()))?;
        match (
            parts.next().or(environment.get(name).map(|value| &**value)),
            name.as_bytes().strip_suffix(b"*"),
        ) {
            (Some(value), _) => variables.push((name.into(), value.into())),
            (None, Some(prefix)) => {
                let matching =
                    environment.iter().filter(|(name, _)| name.as_bytes().starts_with(prefix));
                variables.extend(matching.map(|(name, value)| (name.clone(), value.clone())));
            }
            (None, None) => notes.push(Note::Unset(name.display().to_string())),
        }
    }
    Ok(variables)
}

/// Prefers the shell's name for the directory. Behind an automounter's links only that name
/// exists on other hosts.
fn current_directory(environment: &Environment) -> PathBuf {
    let identity = |path: &Path| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
    let named =
        environment.get(OsStr::new("PWD")).map(PathBuf::from).filter(|path| path.is_absolute());
    match env::current_dir() {
        Ok(real) => named.filter(|named| identity(named) == identity(&real)).unwrap_or(real),
        Err(_) => named.unwrap_or_else(|| "/".into()),
    }
}
