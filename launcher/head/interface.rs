//! The events that the head handles, and the actions that it asks its driver to take.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use pfexec::Signal;
use pmix::{Channel, LogEntry, Spawn};
use prm::hosts::Host;
use prm::plm::LinkError;
use protocol::shipping::{ShipReply, ShipRequest};
use protocol::{
    DaemonId, Down, GdbEvent, GdbOrder, Output, Plan, Problem, RunId, SessionId, Stream, Typed, Up,
    Warning,
};
use rmaps::{JobId, RangeSet, Rank};
use serde::{Deserialize, Serialize};

use super::account::Account;
use super::control::{Overview, Request};
use super::failure::{Cause, Failure};
use super::neighbors::Holding;
use super::plan::Placed;
use super::restart::{NoRestart, Restart};
use super::task::{FarmReport, TaskBatch};
use crate::request::{Asker, Need, RunRequest, View};

#[derive(Debug)]
pub enum Event {
    Node(DaemonId, Up),
    /// The host is the launcher's own machine, so no daemon was started.
    IsLocal(DaemonId),
    /// The login to the host has failed, and is being tried again.
    Refused(DaemonId, LinkError),
    /// The link to the daemon has closed, or could not be made.
    Closed(DaemonId, LinkError),
    /// A `prun --dvm` has connected.
    Submit {
        run: RunId,
        /// No other run on these hosts has this name.
        name: String,
        request: Box<RunRequest>,
        began: Instant,
    },
    /// A prun inside this task of the farm needs slots. [`Action::Grant`] answers. It then submits
    /// its run with the same id, as a `prun --dvm` does.
    AskForSlots {
        run: RunId,
        task: JobId,
        need: Need,
    },
    Client(RunId, ClientEvent),
    /// A `prun --dvm` has exited, or was killed.
    ClientGone(RunId),
    /// End the DVM's jobs, and then the DVM.
    StopDvm,
    Timeout,
}

#[derive(Debug)]
pub enum Action {
    /// Start a daemon on each of these hosts.
    Connect(Vec<(DaemonId, Host)>),
    /// Close the link to a daemon. No event has to follow.
    Disconnect(DaemonId),
    Send(DaemonId, Down),
    /// For the daemons with these ids.
    Multicast(RangeSet, Down),
    Broadcast(Down),
    /// How many hosts have not answered yet.
    Progress(usize),
    /// The daemons of the DVM are up, so it can accept jobs.
    OpenDvm,
    Grant(RunId, Result<SlotGrant, Cause>),
    Client(RunId, ClientAction),
}

/// The slots that a farm gives to a prun inside one of its tasks.
#[derive(Debug, Serialize, Deserialize)]
pub struct SlotGrant {
    pub hosts: Vec<Host>,
    /// The farm has fewer slots than were asked for, and allows more ranks than slots.
    pub is_oversubscribed: bool,
}

/// From the process of a prun command to its run.
#[derive(Debug, Serialize, Deserialize)]
pub enum ClientEvent {
    /// Something failed that the run cannot do without.
    Failed(Problem),
    Signal(Signal),
    /// The allocation is about to end, and `--signal` asks for this signal then.
    Alarm(Signal),
    /// The scheduler has sent this signal to the ranks on all other nodes.
    Warned(Signal),
    /// The output files of the job exist, or this is why they do not.
    Opened(JobId, Result<(), String>),
    /// The address for PMIx tools has been written, or this is why it has not.
    Announced(Result<(), String>),
    /// What the user's other launches hold.
    SlotRecord(Vec<Holding>),
    /// The oldest printout or output on this stream has been written.
    Printed(Stream, Result<(), WriteError>),
    /// A piece of standard input, or `None` at its end.
    Input(Option<Bytes>),
    /// The time that the allocation has left, if the scheduler tells.
    TimeLeft(Option<Duration>),
    /// A request to spawn, with the hosts that each of its programs names.
    Spawn(Asker, Spawn, Result<Vec<Vec<Host>>, String>),
    /// A request of `prun-ctl`. [`ClientAction::Answer`] has the same number.
    Control(u64, Request),
    Gdb(SessionId, RangeSet, GdbOrder),
    /// Input for the terminal of a rank.
    Typed(Rank, Typed),
    Tasks(TaskBatch),
    Ship(ShipReply),
    /// The allocation is about to end, so a farm must start no more tasks.
    AllocationEnds,
    Reported(Result<(), String>),
    /// The report must go to standard output, after the ranks' output.
    PrintReport(Arc<Account>),
}

/// From a run to the process of its prun command.
#[derive(Debug, Serialize, Deserialize)]
pub enum ClientAction {
    /// Make the job's output files, and answer with [`ClientEvent::Opened`].
    Open(Arc<Plan>),
    /// Ranks are about to start, so remove what an earlier run left in their output files.
    EmptyFiles,
    /// The job has no more output.
    Forget(JobId),
    /// Answer with [`ClientEvent::Printed`].
    Output(Output),
    /// Answer with [`ClientEvent::Printed`].
    Print(Printout),
    /// Answer with one [`ClientEvent::Input`].
    ReadInput,
    /// Standard input is a file. Go back to where it was at the start. No read is under way.
    RewindInput,
    /// Answer with one [`ClientEvent::Tasks`].
    ReadTasks,
    /// Answer with [`ClientEvent::TimeLeft`].
    ReadTimeLeft,
    /// Read the hostfiles that the request names, and answer with [`ClientEvent::Spawn`].
    ReadHosts(Asker, Spawn),
    /// Answer with [`ClientEvent::SlotRecord`]. Other launches then wait for [`Self::WriteSlotRecord`].
    ReadSlotRecord {
        allocation: String,
    },
    WriteSlotRecord(Vec<Holding>),
    /// Write the address for PMIx tools where `--report-uri` says, and answer with [`ClientEvent::Announced`].
    AnnounceTools(String),
    Answer(u64, Overview),
    Gdb(SessionId, Rank, GdbEvent),
    /// These ranks are starting, each with a terminal of its own.
    OpenTerminals(RangeSet),
    /// One of those ranks has ended.
    CloseTerminal,
    Log(Record),
    Ship(ShipRequest),
    /// Answer with [`ClientEvent::Reported`] or [`ClientEvent::PrintReport`].
    Report(Arc<Account>),
    Exit(u8),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum WriteError {
    ReaderGone,
    /// The task log could not be written. The text has its path and the reason.
    TaskLog(String),
    /// Some output of a farm's tasks was lost on this stream. It need not be the printout's own
    /// stream, and the printout counts as written.
    TaskOutput(Stream, Box<WriteError>),
    Other(String),
}

impl WriteError {
    /// `stream` is that of the printout.
    pub fn cause(self, stream: Stream) -> Cause {
        match self {
            Self::ReaderGone => Cause::Interrupted(Signal::PIPE),
            Self::TaskOutput(stream, error) => error.cause(stream),
            Self::TaskLog(reason) => Cause::Unlogged(reason),
            Self::Other(reason) => Cause::Unwritable(stream, reason),
        }
    }
}

impl From<io::Error> for WriteError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => Self::ReaderGone,
            _ => Self::Other(error.to_string()),
        }
    }
}

/// Something for the user to read.
#[derive(Debug, Serialize, Deserialize)]
pub enum Printout {
    /// The client makes this from [`ClientAction::Output`] and the plan that it has already.
    Output(Output, Arc<Plan>),
    Warning(Warning, Vec<String>),
    Failure(Failure),
    Restart(Box<Restart>),
    NoRestart(NoRestart),
    View(View, Arc<Placed>),
    Record(Record),
    /// `NAME=VALUE`, and the first host on which it was set.
    Default(String, String),
    Timing(Arc<Account>),
    Usage(Arc<Account>),
    Statuses(Arc<Account>),
    EndOfXml,
    Report(Arc<Account>),
    Farm(FarmReport),
}

impl Printout {
    pub fn stream(&self) -> Stream {
        match self {
            Self::Output(output, _) => output.stream,
            Self::Farm(FarmReport::Output(output)) => output.stream,
            Self::View(view, _) => view.stream(),
            Self::Report(_) | Self::EndOfXml => Stream::Stdout,
            Self::Record(record) if record.entry.channel == Channel::Stdout => Stream::Stdout,
            _ => Stream::Stderr,
        }
    }
}

/// One entry of the log, and the ranks that it comes from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub entry: LogEntry,
    /// The text is prun's own, and not that of the ranks.
    pub is_alert: bool,
    pub job: JobId,
    pub ranks: RangeSet,
    /// How often the entry was repeated. It is 0 in the first record of an entry.
    pub repeats: u64,
}
