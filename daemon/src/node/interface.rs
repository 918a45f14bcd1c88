//! What the node hears from its driver, and what it asks of it.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use pfexec::{Exit, Leftover, Signal};
use pmix::{Activity, Cleanup, Client, Fence, JobInfo, TopologyXml, Watch};
use rmaps::pgpu::Search;
use rmaps::{JobId, NodeId, Proc, RangeSet};

use crate::plan::Plan;
use crate::protocol::{Down, Problem, Readiness, Stream, Up, Window, Wiring};

#[derive(Debug)]
pub enum Event {
    Head(Down),
    HeadLost,
    Prepared(JobId, Result<(Box<JobInfo>, Box<Readiness>), Problem>),
    /// A rank runs. An [`Event::StreamClosed`] follows for each of its two streams.
    Started(JobId),
    Exited(Proc, Exit),
    StreamClosed(JobId),
    Topology(Option<TopologyXml>),
    Connected(Client),
    Received(Client, Bytes),
    Disconnected(Client),
    Swept,
    /// A process of the rank has loaded MPI, and lacks the variables that lead to the server.
    Isolated(Proc),
    /// A sensor on the rank has tripped, and raises the event with this code.
    Alert(Proc, i32),
    /// Something that only the head cares about. It keeps its place among the other events.
    Report(Up),
    Timeout,
}

#[derive(Debug)]
pub enum Action {
    Send(Up),
    OpenWindow(Window),
    Credit(Stream, u32),
    /// Answer with [`Up::Gpus`].
    FindGpus(Search),
    /// Answer with [`Event::Prepared`].
    Prepare(Arc<Plan>, NodeId),
    /// Free what was prepared for the job.
    Forget(JobId),
    /// Answer with [`Event::Topology`].
    DescribeTopology,
    /// Start the job's ranks, if it has any here.
    Start(JobId, Arc<Wiring>),
    Signal(Signal),
    SignalSome(JobId, RangeSet, Signal),
    /// Answer with [`Up::Inspected`].
    Inspect {
        serial: u64,
        wants_stacks: bool,
        ranks: Vec<(Proc, Activity)>,
        fences: Vec<Fence>,
    },
    Watch(Proc, Watch),
    Unwatch(Proc, Option<Bytes>),
    Heartbeat(Proc),
    Tunnel(u64, Option<Bytes>),
    Feed(Option<Bytes>),
    Reply(Client, Bytes),
    Notify(Client, Bytes),
    Read(Client),
    Drop(Client),
    MakeDirectory(PathBuf),
    Register(Leftover, PathBuf),
    /// Kill all that ranks started, close their streams once empty, and answer [`Event::Swept`].
    Sweep,
    Exit,
}

impl From<pmix::Action> for Action {
    fn from(action: pmix::Action) -> Self {
        use pmix::Action as Server;
        match action {
            Server::Reply(client, bytes) => Self::Reply(client, bytes),
            Server::Event(client, bytes) => Self::Notify(client, bytes),
            Server::Read(client) => Self::Read(client),
            Server::Drop(client) => Self::Drop(client),
            Server::MakeDirectory(path) => Self::MakeDirectory(path),
            Server::Register(Cleanup::File, path) => Self::Register(Leftover::File, path),
            Server::Register(Cleanup::Directory { recursive: false }, path) => {
                Action::Register(Leftover::Directory, path)
            }
            Server::Register(Cleanup::Directory { recursive: true }, path) => {
                Action::Register(Leftover::Tree, path)
            }
            Server::Watch(proc, watch) => Self::Watch(proc, watch),
            Server::Unwatch(proc, id) => Self::Unwatch(proc, id),
            Server::Heartbeat(proc) => Self::Heartbeat(proc),
            Server::DescribeTopology => Self::DescribeTopology,
            Server::Report(report) => Self::Send(Up::Server(report)),
        }
    }
}
