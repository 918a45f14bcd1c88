//! The interface of a `prm` component: what it may read, and what it reports about its scheduler.

use std::ffi::OsStr;
use std::path::Path;
use std::rc::Rc;
use std::{fmt, io};

use mca::{Environment, Settings};

use crate::clock::Clock;
use crate::hosts::{self, Allocation, Host, HostSet, Origin, Slots, expand_names};
use crate::plm::starter::Starter;

/// Looks for one scheduler. Returns `None` if prun is not inside a job of that scheduler.
pub(crate) type Detect = fn(&Context<'_>) -> Result<Option<Scheduler>, Error>;

impl Allocation {
    /// From a scheduler's host names and slot counts. The counts of a repeated name add up.
    /// `source` is the variable or file that they came from.
    pub(crate) fn from_scheduler<'a>(
        source: String,
        counts: impl IntoIterator<Item = (&'a str, u32)>,
    ) -> Result<Self, Error> {
        let mut set = HostSet::default();
        for (name, slots) in counts {
            for name in expand_names(name).map_err(|mistake| Error::malformed(&source, mistake))? {
                set.add(Host { slots: Slots::Stated(slots), ..Host::named(name) });
            }
        }
        Ok(set.into_allocation(Origin::Scheduler(source))?)
    }
}

/// The scheduler whose job prun is part of.
pub struct Scheduler {
    pub allocation: Allocation,
    /// The scheduler's id for the job.
    pub id: Option<String>,
    /// Present if the scheduler can tell when the allocation ends.
    pub clock: Option<Clock>,
    pub cpus_per_task: Option<u32>,
    /// The scheduler's own way to start daemons, under the name of its `plm` component.
    pub(crate) starter: Option<(String, Rc<dyn Starter>)>,
}

impl Scheduler {
    pub(crate) fn new(allocation: Allocation, id: Option<String>) -> Self {
        Self { allocation, id, clock: None, cpus_per_task: None, starter: None }
    }

    pub(crate) fn with_starter(self, name: &str, starter: impl Starter + 'static) -> Self {
        Self { starter: Some((name.to_owned(), Rc::new(starter))), ..self }
    }
}

/// What a component may read to detect its scheduler.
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

    /// Reads the file that the variable `name` points to. Returns its text, and `NAME=path` for use
    /// in messages. `marker` is the variable that showed that prun is inside a job.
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
