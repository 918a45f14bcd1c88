//! Finding the allocation that prun runs in.
//!
//! If a scheduler is detected but its variables or files are invalid, that is an error. Running on
//! one node instead would waste the allocation without any warning.

use std::ffi::OsString;
use std::path::PathBuf;

use mca::pinstalldirs::Directories;
use mca::{Component, Environment, Framework, Param, Settings, Source, pdl};

use crate::managers::{flux, gridengine, lsf, pbs, plugin, slurm};
use crate::scheduler::{Context, Detect, Error, Scheduler};

pub(crate) static FRAMEWORK: Framework<Detect> = Framework::new(
    "prm",
    "Where the hosts come from",
    &[
        // Flux often runs inside another scheduler's job, whose variables are then still set.
        #[cfg(feature = "prm-flux")]
        &flux::COMPONENT,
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

/// The last choice. It always applies, and reports that there is no scheduler.
static LOCAL: Component<Detect> =
    Component::new("local", "This machine, or the hosts that you name", |_| Ok(None));

/// A plug-in that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("skipping the plug-in {}: {reason}", path.display())]
pub struct Skipped {
    path: PathBuf,
    reason: pdl::Error,
}

impl Scheduler {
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
            // A site's parameter file also applies on the login nodes, which are outside any job.
            // So this is no error.
            Source::File { .. } | Source::Override { .. } => Ok(None),
            _ => Err(Error::NotInside(names.join(" or "))),
        }
    }
}
