//! The messages between the head and a node.

mod check_in;
mod problem;

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use pfexec::{Exit, Signal, Usage};
use pmix::Stage;
use pnet::{Endpoints, Inventory};
pub use rmaps::DaemonId;
use rmaps::pgpu::{Gpu, Search};
use rmaps::{JobId, Proc, RangeSet};
use serde::{Deserialize, Serialize};

pub use self::check_in::{CheckIn, System};
pub use self::problem::{OsError, Problem, Warning};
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
    /// These ranks have exited with 0, having finalized or never initialized.
    Finished(JobId, RangeSet, Stage),
    Used(Proc, Usage),
    /// With whether the rank counts as failed.
    Tripped(Proc, Trip, bool),
    Inspected(u64, Box<NodeState>),
    /// What was set for the ranks' libraries, as `NAME=VALUE`.
    Defaults(Vec<String>),
    /// Something that the node noticed while the job runs.
    Warning(Warning),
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
    /// The scheduler has sent this to all that it started on the node, ranks included.
    Warned(Signal),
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
