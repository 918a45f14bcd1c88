//! The messages between the head and a node.

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use bytes::Bytes;
use pfexec::{Exit, Signal, Usage};
use pmix::Stage;
use pnet::pif::Interface;
use pnet::{Endpoints, Inventory, ReserveError};
pub use rmaps::DaemonId;
use rmaps::pgpu::{Gpu, Search};
use rmaps::{JobId, Proc, RangeSet, Topology};
use serde::{Deserialize, Serialize};

use crate::plan::Plan;
use crate::psensor::Trip;
use crate::pstat::NodeState;

/// From the head.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Down {
    Welcome(DaemonId, Window),
    FindGpus(Search),
    /// Get the job ready, but start nothing: another node may find that it cannot.
    Prepare(Arc<Plan>),
    Start(JobId, Arc<Wiring>),
    Signal(Signal),
    SignalSome(JobId, RangeSet, Signal),
    /// Answer with [`Up::Inspected`] under the same number.
    Inspect {
        serial: u64,
        wants_stacks: bool,
    },
    /// For the daemon of one job of a persistent set, which starts with the first bytes. `None` is the end.
    Tunnel(u64, Option<Bytes>),
    Server(pmix::Order),
    /// A piece of standard input, or its end.
    Input(Option<Bytes>),
    /// Output of this cost has been written.
    Credit(Stream, u32),
    /// All ranks have ended. Deliver their last output, and clean up.
    Finish,
}

/// To the head.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Up {
    CheckIn(CheckIn),
    Gpus(Vec<Gpu>),
    Prepared(JobId, Result<Box<Readiness>, Problem>),
    NotStarted(Proc, Problem),
    Exited(Proc, Exit, Stage),
    /// These ranks have finalized, and exited with 0.
    Finished(JobId, RangeSet),
    Used(Proc, Usage),
    /// With whether the rank counts as failed.
    Tripped(Proc, Trip, bool),
    Inspected(u64, Box<NodeState>),
    /// What was set for the ranks' libraries, as `NAME=VALUE`.
    Defaults(Vec<String>),
    Tunnel(u64, Option<Bytes>),
    Server(pmix::Report),
    /// A spawned job's ranks on this node have no more output.
    Drained(JobId),
    Output(Output),
    /// A piece of input has been passed on. Once all readers have gone, no more is `wanted`.
    Fed {
        wanted: bool,
    },
    /// Somebody asked the daemon itself to end.
    Signalled(Signal),
    /// The last message.
    Farewell,
}

/// What a node has to say once it is ready for a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Readiness {
    pub warnings: Vec<Warning>,
    /// A free port, from the node of rank 0, if the job's model wants one.
    pub meeting_port: Option<u16>,
    pub endpoints: Option<Endpoints>,
    pub inventory: Inventory,
}

/// What nodes found while they got ready, and all must know.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Wiring {
    pub meeting_port: Option<u16>,
    pub endpoints: Option<Arc<Endpoints>>,
    /// Those that any node has.
    pub fabrics: BTreeSet<String>,
    pub has_hardware: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckIn {
    pub system: System,
    pub topology: Arc<Topology>,
    pub interfaces: Vec<Interface>,
}

/// A running system. Containers share a boot id, and clones of a virtual machine share it all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct System {
    pub hostname: String,
    pub boot: Option<String>,
    pub network_namespace: Option<u64>,
}

impl CheckIn {
    pub fn gather(interfaces: Vec<Interface>) -> Self {
        let system = System {
            hostname: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(),
            boot: fs::read_to_string("/proc/sys/kernel/random/boot_id").ok(),
            network_namespace: fs::metadata("/proc/self/ns/net").ok().map(|found| found.ino()),
        };
        Self { system, topology: Topology::discover().into(), interfaces }
    }

    /// Equal for two daemons only if they are on one node.
    pub fn identity(&self) -> (System, Vec<IpAddr>) {
        // These appear on their own, a moment after a link comes up.
        let lasts =
            |address: &IpAddr| !matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local());
        (self.system.clone(), self.interfaces.iter().map(|it| it.address).filter(lasts).collect())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    pub fn name(self) -> &'static str {
        if self == Self::Stdout { "stdout" } else { "stderr" }
    }
}

/// Whole lines of one rank, or a line that could not wait for its end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Output {
    pub proc: Proc,
    pub pid: u32,
    pub stream: Stream,
    pub bytes: Bytes,
}

/// How much output of one stream a node may have on its way.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Window(pub(crate) u32);

impl Window {
    /// Keeps the head's memory flat in the number of nodes, for as long as each still gets a useful share.
    pub fn shared_by(nodes: usize) -> Self {
        Self(((1 << 20) / nodes).clamp(16 << 10, 512 << 10) as u32)
    }

    /// A piece also costs its bookkeeping. One that exceeds the window travels alone.
    pub fn cost(self, length: usize) -> u32 {
        (length + 128).min(self.0 as usize) as u32
    }
}

/// Why a node cannot start ranks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Problem {
    #[error("cannot find {0}")]
    NoProgram(String),
    /// The kernel says "not found" for this too.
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
    #[error("cannot start a process: {0}")]
    Resources(OsError),
    #[error(transparent)]
    Endpoints(ReserveError),
    #[error("cannot open the set: {0}")]
    NoSet(String),
}

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error,
)]
pub enum Warning {
    #[error("cannot enter {0}, so ranks start at home")]
    Directory(String),
    #[error("PMIx is not on offer, so Open MPI cannot start: {0}")]
    NoPmix(String),
    #[error("a rank asked for {0}, which prun does not serve")]
    Unserved(String),
}

impl Problem {
    pub(crate) fn lacking(error: std::io::Error) -> Self {
        Self::Resources(OsError(error.raw_os_error().unwrap_or(0)))
    }
}

/// An `errno`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{}", nix::errno::Errno::from_raw(*.0).desc())]
pub struct OsError(pub i32);
