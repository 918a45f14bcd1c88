//! The launcher's resource limits (`ulimit`), for ranks on other nodes.
//!
//! A limit is only ever raised, and only up to the node's hard limit. So low limits on a login node
//! never lower the limits of a job.

use std::ffi::OsStr;

use mca::{List, Param, Settings};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

pub(crate) static FORWARDED: Param<ResourceList> = Param::new(
    "pfexec_base_limits",
    "core,stack",
    "The resource limits that are raised to the launcher's on every node",
);

/// The resources, named as in `limits.conf` and `prlimit`.
const RESOURCES: [(&str, Resource); 10] = [
    ("as", Resource::RLIMIT_AS),
    ("core", Resource::RLIMIT_CORE),
    ("cpu", Resource::RLIMIT_CPU),
    ("data", Resource::RLIMIT_DATA),
    ("fsize", Resource::RLIMIT_FSIZE),
    ("memlock", Resource::RLIMIT_MEMLOCK),
    ("nofile", Resource::RLIMIT_NOFILE),
    ("nproc", Resource::RLIMIT_NPROC),
    ("rss", Resource::RLIMIT_RSS),
    ("stack", Resource::RLIMIT_STACK),
];

/// Indexes into [`RESOURCES`].
pub(crate) struct ResourceList(Vec<usize>);

impl mca::Value for ResourceList {
    const EXPECTED: &'static str =
        "a list of as, core, cpu, data, fsize, memlock, nofile, nproc, rss or stack";

    fn parse(text: &OsStr) -> Option<Self> {
        let position = |name: &String| RESOURCES.iter().position(|(known, _)| known == name);
        List::parse(text)?.0.iter().map(position).collect::<Option<_>>().map(Self)
    }
}

/// Soft limits, each with the position of its resource in [`RESOURCES`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Limits(Vec<(usize, u64)>);

impl Limits {
    /// Reads this process's limits. Call it before [`crate::split`] raises the limit on open files.
    pub fn select(settings: &Settings) -> Result<Self, mca::Error> {
        let own = |index: usize| Some((index, getrlimit(RESOURCES[index].1).ok()?.0));
        Ok(Self(settings.get(&FORWARDED)?.value.0.into_iter().filter_map(own).collect()))
    }

    /// Adds this process's present limit on locked memory. A step process that was started before that
    /// limit was raised would not pass it on.
    pub fn with_own_memlock(mut self) -> Self {
        let index = RESOURCES.iter().position(|&(_, it)| it == Resource::RLIMIT_MEMLOCK);
        self.0.extend(index.zip(getrlimit(Resource::RLIMIT_MEMLOCK).ok().map(|(soft, _)| soft)));
        self
    }

    /// Runs in a child that shares our memory, so it only makes system calls.
    pub(crate) fn raise(&self) -> nix::Result<()> {
        for &(index, wanted) in &self.0 {
            let Some(&(_, resource)) = RESOURCES.get(index) else { continue };
            let (soft, hard) = getrlimit(resource)?;
            if wanted.min(hard) > soft {
                setrlimit(resource, wanted.min(hard), hard)?;
            }
        }
        Ok(())
    }
}
