//! What can go wrong on a node, in a form that can be sent to the head.

use pnet::ReserveError;
use serde::{Deserialize, Serialize};

/// Why a node cannot start ranks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Problem {
    #[error("cannot find {0}")]
    NoProgram(String),
    /// A program that follows a `:` on the command line was not found.
    #[error("cannot find {0}")]
    NoLaterProgram(String),
    /// The program exists, but its interpreter does not. The kernel reports this as "not found" too.
    #[error("cannot find the interpreter that {0} names")]
    NoInterpreter(String),
    #[error("cannot execute {0}: {1}")]
    NotExecutable(String, OsError),
    #[error("cannot enter {0}: {1}")]
    Directory(String, OsError),
    #[error("{who} need {needed} open files, but the hard limit is {limit}")]
    OpenFiles { who: String, needed: u64, limit: u64 },
    #[error("cannot make {0}")]
    OutputFile(String),
    #[error("cannot make {0}: {1}")]
    SessionFile(String, String),
    #[error("cannot read standard input: {0}")]
    Input(String),
    #[error("cannot start a process: {0}")]
    Resources(String),
    #[error("a rank cannot start: {0}")]
    RankSetup(String),
    #[error(transparent)]
    Endpoints(ReserveError),
    #[error("cannot open the DVM: {0}")]
    NoDvm(String),
    #[error(transparent)]
    Shipping(ship::Error),
    #[error("there is no window for rank {0}: {1}")]
    NoWindow(rmaps::Rank, String),
}

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error,
)]
pub enum Warning {
    #[error("cannot enter {0}, so ranks start at home")]
    Directory(String),
    #[error("PMIx is not on offer, so Open MPI cannot start: {0}")]
    NoPmix(String),
    #[error("a rank or a tool asked for {0}, which prun does not serve")]
    Unserved(String),
    #[error("cannot log in yet, and will try for up to {} s: {reason}", limit.as_secs_f64())]
    Retrying { limit: std::time::Duration, reason: String },
    #[error(
        "an MPI program runs without prun's variables, so each of its processes is rank 0 of 1"
    )]
    Isolated,
    #[error("some ranks run unbound, because the CPUs that were named for them cannot be used")]
    CpusMissing,
    #[error("ranks run unbound, because there is no usable GPU to bind them to")]
    GpuMissing,
    #[error("too few slots are free, so this job shares them with your other jobs")]
    SlotsHeld,
    #[error("lost the daemon, so its tasks run again elsewhere: {0}")]
    FarmNodeLost(String),
    #[error("lost the daemon, so the job has one spare node less")]
    SpareLost,
    #[error("--stack-traces cannot show where a rank crashes: {0}")]
    NoCrashStacks(String),
    #[error("{0}")]
    MissedHold(pmix::MissedHold),
    #[error("a PMIx tool reads too slowly, so it misses some of the output that it has pulled")]
    SlowTool,
    #[error(transparent)]
    Shipping(ship::Notice),
    #[error("turned away {0}")]
    TurnedAway(String),
    #[error("some nodes have not joined in time, so the job runs without them")]
    NodesMissing,
}

impl Warning {
    /// What the user can do about the problem. The text may be empty.
    pub fn hint(&self) -> &'static str {
        match self {
            Self::Isolated => {
                "a wrapper such as env -i or apptainer --cleanenv removed them; \
                 it must pass on PMIX_*, PMI_*, OMPI_* and MPIR_*"
            }
            Self::MissedHold(missed) => missed.hint(),
            Self::CpusMissing => {
                "use the kernel's numbers of CPUs that taskset or the scheduler allows"
            }
            Self::GpuMissing => {
                "the vendor's visibility variable, or the scheduler, may hide the GPUs"
            }
            Self::SlotsHeld => {
                "to make jobs wait for free slots, run prun-ctl dvm start, then give prun --dvm"
            }
            Self::Shipping(notice) => notice.hint(),
            _ => "",
        }
    }
}

/// An `errno`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{}", nix::errno::Errno::from_raw(*.0).desc())]
pub struct OsError(pub i32);
