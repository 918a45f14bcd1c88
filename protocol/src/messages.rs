//! The messages between the head and a node.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use pfexec::{Exit, Signal, Usage};
use pmix::Stage;
use pnet::{Endpoints, Inventory};
use rmaps::pgpu::{Gpu, Search};
use rmaps::{DaemonId, JobId, Proc, RangeSet, Rank};
use serde::{Deserialize, Serialize};

use crate::check_in::CheckIn;
use crate::crash::Crash;
use crate::debugging::{GdbEvent, GdbOrder, SessionId, Typed};
use crate::plan::Plan;
use crate::problem::{Problem, Warning};
use crate::sensors::Trip;
use crate::shipping::{ShipDown, ShipUp};
use crate::state::NodeState;
use crate::task::{FarmPlan, TaskEnd, TaskStart};

/// One prun command. Job ids count from 1 within each run. A head never uses an id twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunId(pub u32);

impl fmt::Display for RunId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// From the head to a node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Down {
    /// The node's id, and the window that each run has for its output.
    Welcome(DaemonId, Window),
    /// The first message with a new id opens that run on the node.
    Run(RunId, RunDown),
    /// Finish all steps of all runs, answer [`Up::Closing`], and exit.
    Shutdown,
}

impl Down {
    /// Whether a rank can cause this message again and again, without waiting for a slow link.
    pub fn may_flood(&self) -> bool {
        matches!(
            self,
            Self::Run(_, RunDown::Server(pmix::Order::Event(_)) | RunDown::SignalSome(..))
        )
    }
}

/// From the head to one run on a node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RunDown {
    FindGpus(Search),
    /// Get the job ready, but start nothing, because another node may be unable to run it. A node
    /// with no ranks of the job only tells its PMIx server about the job, and does not answer.
    Prepare(Arc<Plan>),
    Start(JobId, Arc<WireUp>),
    /// Signal all ranks of the job's step. It is ignored where the job has no step.
    Signal(JobId, Signal),
    SignalSome(JobId, RangeSet, Signal),
    /// A piece of standard input, or its end.
    Input(JobId, Option<Bytes>),
    /// The job's ranks have ended or never started. Deliver the step's last output, kill what is left
    /// of it, and answer [`RunUp::Finished`], even if there is no such step.
    Finish(JobId),
    /// Describe this run's ranks in [`RunUp::Inspected`], with the same `serial`.
    Inspect {
        serial: u64,
        wants_stacks: bool,
    },
    Server(pmix::Order),
    /// Output has been written, so the node gets this much of its [`Window`] back.
    Credit(Stream, u32),
    /// Write the file by which PMIx tools find the run. It is for the launcher's node.
    AdmitTools,
    /// Answer with [`RunUp::ToolAddress`].
    AskToolAddress,
    /// The run is a farm whose tasks are single processes. It comes before the first of them.
    /// The number is the most tasks that will run on the node at once.
    OpenFarm(Arc<FarmPlan>, u32),
    /// Start a task as a step with this id. The step finishes when the process ends, and its last
    /// message is [`RunUp::TaskEnded`].
    StartTask(JobId, Box<TaskStart>),
    /// A frame for the prun inside a task that has this connection to the node.
    ToInnerLaunch(u32, Bytes),
    Ship(ShipDown),
    /// Let the job's held ranks run.
    Release(JobId),
    /// Whether a debugger has the run's ranks, so that no sensor may count the time.
    PauseSensors(bool),
    Terminal(Proc, Typed),
    Gdb {
        job: JobId,
        session: SessionId,
        ranks: RangeSet,
        order: GdbOrder,
    },
    /// Finish all steps of the run, remove its files, and answer [`RunUp::Closed`].
    Close,
    /// Like `Close`, but the next message opens the run again, for its next try.
    Reset,
}

/// From a node to the head.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Up {
    CheckIn(CheckIn),
    Run(RunId, RunUp),
    /// Somebody asked the daemon itself to end.
    Signalled(Signal),
    /// The scheduler has sent this signal to all processes that it started on the node, including
    /// the ranks.
    Warned(Signal),
    /// The node's last message.
    Closing,
}

/// From one run on a node to the head.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RunUp {
    Gpus(Vec<Gpu>),
    Prepared(JobId, Result<Box<Readiness>, Problem>),
    NotStarted(Proc, Problem),
    Exited(Proc, Exit, Stage),
    /// These ranks have exited with 0, having finalized or never initialized.
    ExitedCleanly(JobId, RangeSet, Stage),
    Used(Proc, Usage),
    /// What a failed rank wrote to its error file. It comes before the rank's `Exited`.
    Exception {
        proc: Proc,
        /// One short line, such as `ValueError: bad batch (train.py:12)`.
        text: String,
        /// When the file was written, by the node's clock.
        written: SystemTime,
    },
    Tripped {
        proc: Proc,
        trip: Trip,
        /// Whether the rank counts as failed.
        is_fatal: bool,
    },
    /// No rank of the step has shown progress for the time of `--hang-timeout`, or one does again.
    Quiet {
        job: JobId,
        is_quiet: bool,
    },
    /// It follows the `Exited` of a rank that has failed. While the rank ran, the kernel killed some
    /// other process for lack of memory, perhaps the rank's child.
    MemoryKillNear(Proc),
    /// It follows the `Exited` of a rank that a signal has ended.
    Crashed(Proc, Box<Crash>),
    Inspected(u64, Box<NodeState>),
    /// The default settings that were given to the ranks' libraries, as `NAME=VALUE`.
    Defaults(Vec<String>),
    /// Something that the node noticed while the job runs.
    Warning(Warning),
    Server(pmix::Report),
    Output(Output),
    /// A piece of input has been passed to the ranks. `wanted` is false once all readers have gone.
    InputDelivered {
        job: JobId,
        wanted: bool,
    },
    /// The URI by which a tool reaches the run's server, or why there is none.
    ToolAddress(Result<String, String>),
    /// All of the step's ranks are held, or have ended.
    Held(JobId),
    Gdb(SessionId, Rank, GdbEvent),
    /// The step's parent process died, for this reason. Its ranks are killed and get no `Exited`.
    StepLost(JobId, String),
    /// The step's last message.
    Finished(JobId),
    TaskEnded(JobId, TaskEnd),
    /// A frame from the prun inside a task that has this connection, or the end of the connection.
    FromInnerLaunch(u32, Option<Bytes>),
    Ship(ShipUp),
    /// The run's last message.
    Closed,
}

/// What a node reports when it is ready to start a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Readiness {
    pub warnings: Vec<Warning>,
    /// From the node of rank 0, if the job's model needs it.
    pub rendezvous: Option<RendezvousPort>,
    pub endpoints: Option<Endpoints>,
    pub inventory: Inventory,
}

/// A free port on the node of rank 0, for a server that the rank starts.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RendezvousPort {
    pub port: u16,
    /// The node's address on the network that leads to the other nodes, if it has one.
    pub address: Option<IpAddr>,
}

/// What the nodes found while they prepared the job, and every node needs to know.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct WireUp {
    pub rendezvous: Option<RendezvousPort>,
    pub endpoints: Option<Arc<Endpoints>>,
    /// The fabrics that at least one node has.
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

/// Whole lines of one rank, or an unfinished line that could not be held back any longer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Output {
    pub proc: Proc,
    pub pid: u32,
    pub stream: Stream,
    pub bytes: Bytes,
}

/// How much output of one stream a node may have sent that has not been written yet.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Window(pub u32);

impl Window {
    /// Divides a fixed total among the nodes, so that the head's memory does not grow with their
    /// number. Each node still gets a useful minimum.
    pub fn shared_by(nodes: usize) -> Self {
        Self(((1 << 20) / nodes).clamp(16 << 10, 512 << 10) as u32)
    }

    /// How much of the window a piece of output takes, including its overhead. A piece that is
    /// larger than the window takes all of it, so it is sent alone.
    pub fn cost(self, length: usize) -> u32 {
        (length + 128).min(self.0 as usize) as u32
    }
}
