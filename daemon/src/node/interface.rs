//! What the node hears from its driver, and what it asks of it.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use pfexec::{Exit, Leftover, Signal};
use pmix::{Activity, Cleanup, Client, Fence, JobInfo, TopologyXml, Watch};
use protocol::{
    Down, FarmPlan, GdbOrder, Plan, Problem, Readiness, RunId, RunUp, SessionId, Stream, TaskEnd,
    TaskStart, Typed, Up, Window, WireUp,
};
use rmaps::pgpu::Search;
use rmaps::{JobId, NodeId, Proc, RangeSet, Rank};

use crate::mailbox::Mailbox;

#[derive(Debug)]
pub enum Event {
    Head(Down),
    HeadLost,
    /// It is ignored if the run has been closed.
    Run(RunId, RunEvent),
    /// A message for the head that belongs to no run. It keeps its place among the other events.
    Report(Up),
    Timeout,
}

#[derive(Debug)]
pub enum RunEvent {
    /// It is ignored if the step has finished.
    Step(JobId, StepEvent),
    Topology(Option<TopologyXml>),
    Connected(Client),
    Received(Client, Bytes),
    Disconnected(Client),
    /// The client has missed a [`RunAction::Notify`] for the first time.
    Overflowed(Client),
    /// A message for the head. It keeps its place among the other events.
    Report(RunUp),
    /// The answer to [`RunAction::Close`].
    Closed,
}

#[derive(Debug)]
pub enum StepEvent {
    Prepared(Result<(Box<JobInfo>, Box<Readiness>), Problem>),
    /// A rank runs. A [`Self::StreamClosed`] follows for each of its two streams.
    Started,
    NotStarted(Proc, Problem),
    Exited(Proc, Exit),
    StreamClosed,
    /// A stream has output but no credit. [`Self::StreamResumed`] follows.
    StreamBlocked,
    StreamResumed,
    /// A process of the rank has loaded MPI, and lacks the variables that lead to the server.
    Isolated(Proc),
    /// A sensor on the rank has tripped, and raises the event with this code.
    Alert(Proc, i32),
    /// The parent of the step's ranks has died, for this reason.
    Lost(String),
    /// The process of a task has ended, or could not start.
    TaskEnded(TaskEnd),
    /// The answer to [`StepAction::Sweep`]. A task that has left nothing behind sends it unasked.
    Swept,
    /// A message for the head. It keeps its place among the other events.
    Report(RunUp),
}

#[derive(Debug)]
pub enum Action {
    Send(Up),
    /// A new run, with the window for its output. It comes before the run's other actions.
    Open(RunId, Window),
    Run(RunId, RunAction),
    /// The run is closed, and will not be opened again.
    Forget(RunId),
    Exit,
}

#[derive(Debug)]
pub enum RunAction {
    /// Make a step, and answer with [`StepEvent::Prepared`].
    Prepare(Arc<Plan>, NodeId),
    OpenFarm(Arc<FarmPlan>, u32),
    /// Make a step of one process, and answer with [`StepEvent::TaskEnded`].
    StartTask(JobId, Box<TaskStart>),
    ToInnerLaunch(u32, Bytes),
    /// The id is the node's own.
    Ship(protocol::DaemonId, protocol::shipping::ShipDown),
    Step(JobId, StepAction),
    Credit(Stream, u32),
    /// Answer with [`RunUp::Gpus`].
    FindGpus(Search),
    /// Answer with [`RunEvent::Topology`].
    DescribeTopology,
    /// Answer with [`RunUp::Inspected`].
    Inspect {
        serial: u64,
        wants_stacks: bool,
        ranks: Vec<(Proc, Activity)>,
        fences: Vec<Fence>,
    },
    Reply(Client, Bytes),
    /// Send an event or pulled output, unless too much waits for the client already.
    Notify(Client, Bytes),
    /// Read the client's next piece of input, after the replies so far.
    Read(Client),
    Drop(Client),
    /// Make it before the replies that follow are sent.
    MakeDirectory(PathBuf),
    Register(Leftover, PathBuf),
    AdmitTools,
    /// Answer with [`RunUp::ToolAddress`].
    FindToolAddress,
    /// The run's last action, after all of its steps were swept. Remove its files, close its sockets,
    /// and answer with [`RunEvent::Closed`].
    Close,
}

/// It is ignored if there is no such step, or if the step was told to sweep.
#[derive(Debug)]
pub enum StepAction {
    Start(Arc<WireUp>),
    Signal(Signal),
    SignalSome(RangeSet, Signal),
    Feed(Option<Bytes>),
    Watch(Proc, Watch),
    Unwatch(Proc, Option<Bytes>),
    Heartbeat(Proc),
    /// Resume the ranks, if they are held at exec.
    Release,
    PauseSensors(bool),
    Terminal(Rank, Typed),
    Gdb(SessionId, RangeSet, GdbOrder),
    /// Kill the ranks and all that they started, close their streams once empty, free the step, and
    /// answer with [`StepEvent::Swept`].
    Sweep,
}

impl Action {
    pub(super) fn of_server(run: RunId, action: pmix::Action) -> Self {
        use pmix::Action as Server;
        let action = match action {
            Server::Report(report) => return Self::Send(Up::Run(run, RunUp::Server(report))),
            Server::Held(job) => return Self::Send(Up::Run(run, RunUp::Held(job))),
            Server::Reply(client, bytes) => RunAction::Reply(client, bytes),
            Server::Event(client, bytes) => RunAction::Notify(client, bytes),
            Server::Read(client) => RunAction::Read(client),
            Server::Drop(client) => RunAction::Drop(client),
            Server::MakeDirectory(path) => RunAction::MakeDirectory(path),
            Server::Register(Cleanup::File, path) => RunAction::Register(Leftover::File, path),
            Server::Register(Cleanup::Directory { recursive: false }, path) => {
                RunAction::Register(Leftover::Directory, path)
            }
            Server::Register(Cleanup::Directory { recursive: true }, path) => {
                RunAction::Register(Leftover::Tree, path)
            }
            Server::Watch(proc, watch) => RunAction::Step(proc.job, StepAction::Watch(proc, watch)),
            Server::Unwatch(proc, id) => RunAction::Step(proc.job, StepAction::Unwatch(proc, id)),
            Server::Heartbeat(proc) => RunAction::Step(proc.job, StepAction::Heartbeat(proc)),
            Server::DescribeTopology => RunAction::DescribeTopology,
        };
        Self::Run(run, action)
    }
}

pub type Events = Mailbox<Event>;

/// The way into the node's queue for the tasks of one run.
#[derive(Clone, Debug)]
pub(crate) struct RunEvents(pub Events, pub RunId);

impl RunEvents {
    pub fn push(&self, event: RunEvent) {
        self.0.push(Event::Run(self.1, event));
    }

    pub fn report(&self, message: RunUp) {
        self.push(RunEvent::Report(message));
    }
}

/// The way into the node's queue for the tasks of one step.
#[derive(Clone, Debug)]
pub(crate) struct StepEvents(pub RunEvents, pub JobId);

impl StepEvents {
    pub fn push(&self, event: StepEvent) {
        self.0.push(RunEvent::Step(self.1, event));
    }

    pub fn report(&self, message: RunUp) {
        self.push(StepEvent::Report(message));
    }
}
