//! Where a job's ranks wait for a debugger, and the ways in which that can fail.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The attribute that names a point in the program.
pub(crate) const POINT_KEY: &str = "pmix.brkpnt";
/// The user is told when a rank has not stopped this long after its start.
pub(crate) const LATE_AFTER: Duration = Duration::from_secs(10);

/// Where all ranks wait until they are released.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Hold {
    /// Before the program's first instruction. The server has no part in that.
    Exec,
    /// In `PMIx_Init` or `PMI_Init`.
    Init,
    /// Where the program or its library chooses, or only at the point with this name.
    App(Option<String>),
}

impl fmt::Display for Hold {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exec => write!(formatter, "at exec"),
            Self::Init => write!(formatter, "in init"),
            Self::App(None) => write!(formatter, "in the program"),
            Self::App(Some(point)) => write!(formatter, "at {point}"),
        }
    }
}

/// Why a rank is not held.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum MissedHold {
    Ended(Hold),
    /// It may still get there.
    Late(Hold),
    /// PMI has no way to stop in the program, so the whole job is released.
    SpeaksPmi,
}

impl MissedHold {
    pub fn hint(&self) -> &'static str {
        match self {
            Self::Ended(Hold::Init) | Self::Late(Hold::Init) => {
                "only a program that starts MPI, PMIx or PMI stops there; --stop-on-exec holds any"
            }
            Self::Ended(Hold::App(Some(_))) | Self::Late(Hold::App(Some(_))) => {
                "the program must stop at a point with that name; Open MPI 5 has mpi-init"
            }
            _ => "the program must stop itself, as Open MPI 5 does; --stop-in-init holds any MPI",
        }
    }
}

impl fmt::Display for MissedHold {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ended(hold) => write!(formatter, "a rank has ended without stopping {hold}"),
            Self::Late(hold) => {
                let seconds = LATE_AFTER.as_secs();
                write!(formatter, "after {seconds} s, a rank has not stopped {hold} yet")
            }
            Self::SpeaksPmi => {
                write!(formatter, "ranks that use PMI cannot stop in the program, so the job runs")
            }
        }
    }
}
