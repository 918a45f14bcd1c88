//! Finding the allocation that prun runs in.
//!
//! A scheduler that is detected but makes no sense is an error. Running on one node instead would
//! waste the allocation in silence.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::{fmt, io};

use mca::pinstalldirs::Directories;
use mca::{Component, Environment, Framework, Param, Settings, Source, pdl};
use serde::{Deserialize, Serialize};

use crate::hosts::{self, Host, HostSet, Mention, Slots, expand_names};
use crate::managers::{gridengine, lsf, pbs, plugin, slurm};
use crate::plm::starter::Starter;

pub(crate) static FRAMEWORK: Framework<Detect> = Framework::new(
    "prm",
    "Where the hosts come from",
    &[
        #[cfg(feature = "prm-slurm")]
        &slurm::COMPONENT,
        #[cfg(feature = "prm-pbs")]
        &pbs::COMPONENT,
        #[cfg(feature = "prm-lsf")]
        &lsf::COMPONENT,
        #[cfg(feature = "prm-gridengine")]
        &gridengine::COMPONENT,
        &LOCAL,
    ],
)
.with(&[&DEFAULT_HOSTFILE.declaration])
.also(&["ras"], &[("tm", "pbs")]);

static DEFAULT_HOSTFILE: Param<Option<OsString>> =
    Param::new("prm_base_default_hostfile", "", "The hostfile for a job that has no other hosts")
        .also(&["orte_default_hostfile", "prte_default_hostfile"]);

pub fn default_hostfile(settings: &Settings) -> Result<Option<PathBuf>, mca::Error> {
    Ok(settings.get(&DEFAULT_HOSTFILE)?.value.filter(|path| path != "none").map(PathBuf::from))
}

/// Always succeeds, with no scheduler.
static LOCAL: Component<Detect> =
    Component::new("local", "This machine, or the hosts that you name", |_| Ok(None));

/// `None` outside this scheduler's jobs.
pub(crate) type Detect = fn(&Context<'_>) -> Result<Option<Scheduler>, Error>;

/// Distinct hosts, in the order in which they were first named.
#[derive(Clone, Debug)]
pub struct Allocation {
    pub hosts: Vec<Host>,
    pub origin: Origin,
    /// The hosts as they were named, with repeats.
    pub mentions: Vec<Mention>,
}

impl Allocation {
    pub fn this_machine() -> Self {
        Self::of(vec![Host::named("localhost".into())], Origin::ThisMachine)
    }

    /// From a scheduler's names and counts, in which repeats add up. `source` is where they stood.
    pub(crate) fn granted<'a>(
        source: String,
        grants: impl IntoIterator<Item = (&'a str, u32)>,
    ) -> Result<Self, Error> {
        let mut set = HostSet::default();
        for (name, slots) in grants {
            for name in expand_names(name).map_err(|mistake| Error::malformed(&source, mistake))? {
                set.add(Host { slots: Slots::Stated(slots), ..Host::named(name) });
            }
        }
        Ok(set.into_allocation(Origin::Scheduler(source))?)
    }
}

/// Who stated the slots.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// Nobody did, so they are no limit.
    ThisMachine,
    HostOption,
    Hostfile(#[serde(serialize_with = "as_text")] PathBuf),
    /// A rankfile or a sequence, which stands in for a hostfile.
    File(#[serde(serialize_with = "as_text")] PathBuf),
    /// The variable or file, with its value if that is short.
    Scheduler(String),
}

/// serde refuses a path that is not UTF-8. These paths are only shown, so a lossy copy is enough.
fn as_text<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ThisMachine => f.write_str("this machine's cores"),
            Self::HostOption => f.write_str("-H"),
            Self::Hostfile(path) => write!(f, "the hostfile {}", path.display()),
            Self::File(path) => path.display().fmt(f),
            Self::Scheduler(source) => f.write_str(source),
        }
    }
}

/// The scheduler whose job prun is part of.
pub struct Scheduler {
    pub allocation: Allocation,
    /// The scheduler's own name for it.
    pub id: Option<String>,
    /// For a scheduler that can tell when the allocation ends.
    pub clock: Option<crate::Clock>,
    pub cpus_per_task: Option<u32>,
    /// The scheduler's own way to start daemons, under the name of its `plm` component.
    pub(crate) starter: Option<(String, Rc<dyn Starter>)>,
}

/// A plug-in that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("skipping the plug-in {}: {reason}", path.display())]
pub struct Skipped {
    path: PathBuf,
    reason: pdl::Error,
}

impl Scheduler {
    pub(crate) fn new(allocation: Allocation, id: Option<String>) -> Self {
        Self { allocation, id, clock: None, cpus_per_task: None, starter: None }
    }

    pub(crate) fn starting_with(self, name: &str, starter: impl Starter + 'static) -> Self {
        Self { starter: Some((name.to_owned(), Rc::new(starter))), ..self }
    }

    /// Asks the selected components in turn.
    pub fn detect(
        settings: &Settings,
        installed: &Directories,
        environment: &Environment,
        mut skip: impl FnMut(Skipped),
    ) -> Result<Option<Self>, Error> {
        let plugins = pdl::find(FRAMEWORK.name(), settings, installed)?;
        let names = FRAMEWORK
            .select_names(settings, &Vec::from_iter(plugins.keys().map(String::as_str)))?;
        for &name in &names {
            let found = match (plugins.get(name), FRAMEWORK.component(name)) {
                (Some(path), _) => match plugin::Plugin::open(path) {
                    Ok(plugin) => plugin.detect(name)?,
                    Err(reason) => {
                        skip(Skipped { path: path.clone(), reason });
                        None
                    }
                },
                (None, Some(component)) => {
                    (component.implementation)(&Context { settings, environment })?
                }
                (None, None) => None,
            };
            if found.is_some() || name == LOCAL.name {
                return Ok(found);
            }
        }
        match FRAMEWORK.setting(settings).source {
            _ if names.is_empty() => Err(FRAMEWORK.nothing_selected(settings).into()),
            // A site's file names its scheduler for the login nodes too.
            Source::File { .. } | Source::Override { .. } => Ok(None),
            _ => Err(Error::NotInside(names.join(" or "))),
        }
    }
}

/// What a component has to go by.
pub(crate) struct Context<'a> {
    pub settings: &'a Settings,
    pub environment: &'a Environment,
}

impl Context<'_> {
    /// An empty variable counts as unset.
    pub fn path(&self, name: &str) -> Option<&Path> {
        self.environment.get(OsStr::new(name)).filter(|value| !value.is_empty()).map(Path::new)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.path(name).map(|value| value.to_string_lossy().into_owned())
    }

    /// The file that the variable `name` leads to, and how to speak of it. `marker` showed the job.
    pub fn file(&self, name: &str, marker: &'static str) -> Result<(String, String), Error> {
        let path =
            self.path(name).ok_or_else(|| Error::Unset { marker, missing: name.to_owned() })?;
        let source = format!("{name}={}", path.display());
        match mca::text::read(path) {
            Ok(text) => Ok((text, source)),
            Err(reason) => Err(Error::Unreadable { file: source, reason }),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Parameter(#[from] mca::Error),
    #[error(transparent)]
    Hosts(#[from] hosts::Error),
    #[error("the parameter prm selects {0}, but prun is not inside such a job")]
    NotInside(String),
    #[error("{marker} is set, but {missing} is not")]
    Unset { marker: &'static str, missing: String },
    #[error("cannot read {file}: {reason}")]
    Unreadable { file: String, reason: io::Error },
    #[error("{place}: {mistake}")]
    Malformed { place: String, mistake: String },
}

impl Error {
    pub(crate) fn malformed(place: impl fmt::Display, mistake: impl fmt::Display) -> Self {
        Self::Malformed { place: place.to_string(), mistake: mistake.to_string() }
    }
}
