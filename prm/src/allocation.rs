//! The hosts that a job may use when its command line names none.

use std::fmt;
use std::path::PathBuf;

use crate::hosts::{Host, this_host};

pub(crate) static FRAMEWORK: mca::Framework<fn() -> Allocation> =
    mca::Framework { name: "prm", params: &[], components: &[&LOCAL] };

static LOCAL: mca::Component<fn() -> Allocation> = mca::Component {
    name: "local",
    params: &[],
    implementation: || Allocation {
        hosts: vec![Host::named(this_host())],
        origin: Origin::ThisMachine,
    },
};

/// Distinct hosts, in the order in which they were first named.
#[derive(Clone, Debug)]
pub struct Allocation {
    pub hosts: Vec<Host>,
    pub origin: Origin,
}

impl Allocation {
    pub fn detect(settings: &mca::Settings) -> Result<Self, mca::Error> {
        Ok((FRAMEWORK.best(settings)?.implementation)())
    }
}

/// Who stated the slots.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Nobody did, so they are no limit.
    ThisMachine,
    HostOption,
    Hostfile(PathBuf),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ThisMachine => f.write_str("this machine's cores"),
            Self::HostOption => f.write_str("-H"),
            Self::Hostfile(path) => write!(f, "the hostfile {}", path.display()),
        }
    }
}
