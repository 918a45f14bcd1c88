//! What can be wrong with a command line, its files and its environment.

use prm::{Origin, hosts};

use crate::cli;
use crate::dvm;
use crate::head::Cause;
use crate::{join, status, tasks};

/// A warning about a setting that will not have the effect that the user may expect.
#[derive(Debug, thiserror::Error)]
pub enum Note {
    #[error("there is no variable {0} to pass on")]
    Unset(String),
    #[error("{0}= in {1} has no effect")]
    Ignored(&'static str, Origin),
    #[error("binding= for {0} in {1} is not understood, so it has no effect")]
    Binding(String, Origin),
    #[error("prun does not map by the distance to a device, so ranks are mapped by slot")]
    Distance,
    #[error("inside a task the farm chooses the hosts, so those that were named have no effect")]
    FarmChoosesHosts,
    #[error("the spare hosts will never be used, because there is no --max-restarts")]
    IdleSpares,
    #[error(transparent)]
    Unserved(cli::Ignored),
    #[error(transparent)]
    Plugin(prm::Skipped),
    #[error(transparent)]
    Parameter(mca::Doubt),
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Usage(cli::Error),
    #[error(transparent)]
    Parameter(#[from] mca::Error),
    #[error(transparent)]
    Hosts(#[from] hosts::Error),
    #[error("--nnodes asks for {wanted} hosts, but {}{}", only(origin, *found), if *has_spares { " besides the spares" } else { "" })]
    TooFewHosts { wanted: u32, found: usize, origin: Origin, has_spares: bool },
    #[error("--spare-nodes {spares} leaves no host for the job, since {}", only(origin, *found))]
    OnlySpares { spares: u32, found: usize, origin: Origin },
    #[error("{0} asks for hosts that no other program uses, and there are only {1}")]
    TooFewEmptyHosts(String, usize),
    #[error(transparent)]
    Placement(#[from] rmaps::Error),
    #[error("{0:?} is not the name of a variable")]
    Export(String),
    #[error(transparent)]
    Scheduler(prm::Error),
    #[error("--signal needs a scheduler that tells when the allocation ends")]
    NoClock,
    #[error(transparent)]
    Rankfile(#[from] rmaps::FileError),
    #[error("mapping by rankfile needs a file")]
    NoRankfile,
    #[error("{1} names {0}, which is not among the job's hosts")]
    Unlisted(String, String),
    #[error("--topology describes hosts that are not there, so no rank can start")]
    TopologyForReal,
    #[error("--xterm needs a display, and DISPLAY is not set")]
    NoDisplay,
    #[error("the ranks of a task farm cannot be held for a debugger")]
    HoldInFarm,
    #[error("the DVM's daemons run already, so --container cannot apply to them")]
    ContainerForDvm,
    #[error(transparent)]
    Dvm(#[from] dvm::Error),
    #[error(transparent)]
    Tasks(#[from] tasks::Error),
    #[error(transparent)]
    Shipping(#[from] ship::Error),
    /// The program of `--preload-binary` cannot be run on this machine.
    #[error(transparent)]
    Preload(protocol::Problem),
    #[error(transparent)]
    Joining(#[from] join::Error),
    #[error("cannot reach the farm that runs this task: {0}")]
    NoFarm(std::io::Error),
    /// The farm will not give the job its slots.
    #[error("the farm has refused the job")]
    Refused(Box<Cause>),
}

fn only(origin: &Origin, found: usize) -> String {
    match origin {
        Origin::ThisMachine => "there is only this machine".into(),
        _ => format!("{origin} has only {found}"),
    }
}

impl Error {
    pub fn status(&self) -> u8 {
        match self {
            Self::Scheduler(_) | Self::Dvm(dvm::Error::Lost(_)) | Self::NoFarm(_) => status::SYSTEM,
            Self::Refused(cause) => cause.status(),
            Self::Preload(problem) => Cause::Problem(problem.clone()).status(),
            Self::Joining(error) => error.status(),
            _ => status::USAGE,
        }
    }
}

impl From<cli::Error> for Error {
    fn from(error: cli::Error) -> Self {
        if let cli::Error::Parameter(error) = error {
            Self::Parameter(error)
        } else {
            Self::Usage(error)
        }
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
