//! The interface of a `prm` component: what it may read, and what it reports about its scheduler.

use std::ffi::OsStr;
use std::path::Path;
use std::rc::Rc;
use std::{fmt, io};

use mca::{Environment, Settings};

use crate::clock::Clock;
use crate::hosts::{self, Allocation, Host, HostSet, Origin, Slots, expand_names};
use crate::plm::starter::Starter;

/// `None` outside this scheduler's jobs.
pub(crate) type Detect = fn(&Context<'_>) -> Result<Option<Scheduler>, Error>;

impl Allocation {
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

/// The scheduler whose job prun is part of.
pub struct Scheduler {
    pub allocation: Allocation,
    /// The scheduler's own name for it.
    pub id: Option<String>,
    /// For a scheduler that can tell when the allocation ends.
    pub clock: Option<Clock>,
    pub cpus_per_task: Option<u32>,
    /// The scheduler's own way to start daemons, under the name of its `plm` component.
    pub(crate) starter: Option<(String, Rc<dyn Starter>)>,
}

impl Scheduler {
    pub(crate) fn new(allocation: Allocation, id: Option<String>) -> Self {
        Self { allocation, id, clock: None, cpus_per_task: None, starter: None }
    }

    pub(crate) fn starting_with(self, name: &str, starter: impl Starter + 'static) -> Self {
        Self { starter: Some((name.to_owned(), Rc::new(starter))), ..self }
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
