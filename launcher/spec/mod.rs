//! What the user asked for, checked and typed. Nothing after this looks at options or parameters.

mod demands;
mod parameters;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use daemon::plan::{App, Common, Directory, Variables};
use mca::{Environment, Settings};
use nix::sys::stat::{Mode, umask};
use pfexec::Signal;
use pfexec::stdio::TerminalSize;
use prm::hosts::{self, Host};
use prm::{Origin, Scheduler, plm};
use rmaps::{Demand, Mapper, Rank};

use self::demands::demands;
pub(crate) use self::parameters::Parameters;
use crate::cli;
use crate::head::status;

const DEFAULT_GRACE: Duration = Duration::from_secs(5);
const DEFAULT_LAUNCH_TIMEOUT: Duration = Duration::from_secs(60);

/// One use of prun.
pub struct Run {
    pub hosts: Vec<ListedHost>,
    pub job: JobSpec,
    pub policy: Policy,
    pub reach: Reach,
    pub alarm: Option<Alarm>,
    pub tag_output: bool,
    pub notes: Vec<Note>,
}

/// How daemons are started, and linked to.
pub struct Reach {
    pub launcher: plm::Launcher,
    pub policy: pnet::LinkPolicy,
    pub places: pfexec::Places,
    /// For relays, which log in as the launcher would.
    pub settings: Settings,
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
pub struct Policy {
    pub grace: Duration,
    pub launch_timeout: Duration,
    /// The launcher's own node gets a daemon like any other.
    pub own_daemon: bool,
}

/// A signal for the ranks, `lead` before the allocation ends.
#[derive(Clone, Copy, Debug)]
pub struct Alarm {
    pub signal: Signal,
    pub lead: Duration,
    pub clock: prm::Clock,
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
    #[error(transparent)]
    Plugin(prm::Skipped),
    #[error(transparent)]
    Parameter(mca::Doubt),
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
    #[error(transparent)]
    Scheduler(prm::Error),
    #[error("--signal needs a scheduler that tells when the allocation ends")]
    NoClock,
}

impl Error {
    pub fn status(&self) -> u8 {
        if matches!(self, Self::Scheduler(_)) { status::SYSTEM } else { status::USAGE }
    }
}

impl From<prm::Error> for Error {
    fn from(error: prm::Error) -> Self {
        if let prm::Error::Parameter(error) = error {
            Self::Parameter(error)
        } else {
            Self::Scheduler(error)
        }
    }
}

impl Run {
    pub fn new(arguments: Vec<OsString>, environment: Environment) -> Result<Self, Error> {
        let programs = cli::parse(arguments)?;
        let Parameters { settings, installed, routes } =
            Parameters::gather(&programs, &environment)?;
        let mut notes: Vec<_> = routes.doubts.into_iter().map(Note::Parameter).collect();
        let scheduler = Scheduler::detect(&settings, &installed, &environment, |plugin| {
            notes.push(Note::Plugin(plugin))
        })?;
        let (hosts, demands) =
            demands(&programs, scheduler.as_ref().map(|it| &it.allocation), &mut notes)?;
        let launcher = plm::Launcher::select(&settings, scheduler.as_ref())?;
        let here = current_directory(&environment);
        let listed = exports(&pmdl::listed_exports(&settings)?, &environment, &mut notes)?;
        let mut apps = Vec::new();
        for program in &programs {
            let directory = match &program.wdir {
                Some(wanted) => {
                    Directory::Required(here.join(wanted).components().collect::<PathBuf>().into())
                }
                None => Directory::Inherited(here.clone().into()),
            };
            let own = exports(&program.exports, &environment, &mut notes)?;
            let variables = [&routes.weak[..], &listed, &own, &routes.strong].concat();
            apps.push(App { command: program.command.clone(), directory, variables });
        }

        pfexec::FRAMEWORK.best(&settings)?;
        pnet::pif::FRAMEWORK.best(&settings)?;
        let common = Common {
            environment: pmdl::forwarded(environment, &settings)?,
            umask: current_umask(),
            terminal: TerminalSize::for_ranks(&settings)?,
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
        let policy = Policy {
            own_daemon: launcher.own_daemon,
            grace: latest_first().find_map(|it| it.grace).unwrap_or(DEFAULT_GRACE),
            launch_timeout: latest_first()
                .find_map(|it| it.launch_timeout)
                .unwrap_or(DEFAULT_LAUNCH_TIMEOUT),
        };
        let tag_output = programs.iter().any(|it| it.tag_output);
        let alarm =
            match (latest_first().find_map(|it| it.signal), scheduler.and_then(|it| it.clock)) {
                (Some((signal, lead)), clock) => {
                    Some(Alarm { signal, lead, clock: clock.ok_or(Error::NoClock)? })
                }
                (None, _) => None,
            };
        let reach = Reach {
            launcher,
            policy: pnet::LinkPolicy::select(&settings)?,
            places: pfexec::Places::select(&settings)?,
            settings,
        };
        Ok(Self { hosts, job, policy, reach, alarm, tag_output, notes })
    }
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

/// It can only be read by setting it.
fn current_umask() -> u32 {
    let mask = umask(Mode::empty());
    umask(mask);
    mask.bits()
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
