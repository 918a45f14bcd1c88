//! What passes between a node's server and the head.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::sync::Arc;

use bytes::Bytes;
use rmaps::{DaemonId, JobId, Proc, RangeSet, Rank};
use serde::{Deserialize, Serialize};

use crate::{Fence, FenceData, Hold, MissedHold, Status};

/// From a server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    Aborted {
        proc: Proc,
        code: i32,
        message: String,
    },
    /// All of this node's participants are in the fence.
    Enter(Fence, Option<FenceData>),
    /// A participant has timed out. Unless the fence is complete, release this node alone.
    Withdraw(Fence),
    /// A fence needs this rank, which has ended.
    Awaited(Proc),
    /// A rank has started PMI, so the job cannot finish unless all do. No barrier shows that:
    /// MPICH 5 has none at its start, and then waits for the others in shared memory.
    NeedsAll(JobId),
    Tell(DaemonId, PeerMessage),
    Ask(RequestId, Proc, Question),
    /// A request names a job that this node has not been told of. [`Order::Introduced`] answers.
    UnknownJob(Bytes),
    /// An event for all of the run's nodes. The sender needs it back too.
    Notify(Event),
    /// A rank wants an event for every rank that ends, and not only for failures.
    WantsEndings,
    /// A rank asked for what is not served, and the user should know.
    Refused(String),
    /// The rank's wire format is not served, so it cannot go on. libpmix 4.2.2 would hang.
    UnservedProtocol(Proc, String),
    MissedHold(JobId, MissedHold),
    /// A tool wants these jobs to run.
    ReleaseHeld(Vec<JobId>),
    /// All jobs whose output tools want now. It comes from the head's own node.
    Pulled(BTreeSet<JobId>),
    /// A tool has begun to miss output.
    SlowTool,
}

/// To a server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    Release(Fence, Result<Release, Status>),
    Peer(PeerMessage),
    Answer(RequestId, Answer),
    /// If the run has a job with this namespace, the node has now been told of it.
    Introduced(Bytes),
    Event(Event),
    Ended(Proc, Fate),
    /// All of the job's ranks have ended, or none will start.
    Forget(JobId),
    /// All of the job's ranks are held.
    ReadyForDebugger(JobId),
    /// A copy of a rank's output, for tools.
    Output(Proc, Channel, Bytes),
    /// No more [`Self::Output`] of the job follows.
    OutputComplete(JobId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    /// It is unique within a run, so it serves as a group's context.
    pub serial: u64,
    pub contributions: Arc<[FenceData]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    Finished,
    /// The rank ended with this status. Fences that include it fail.
    Failed(u8),
}

/// From the server on one node to that on another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PeerMessage {
    /// Asks for all of a rank's data.
    Fetch { proc: Proc, from: DaemonId, wanted: Wanted },
    /// The answer, with what was asked for. The data is `None` if the rank ended without a commit.
    Fetched(Proc, Wanted, Option<FenceData>),
}

/// What a request needs of a rank's data.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wanted {
    /// It is empty if the rank's newest data is needed, whatever that holds.
    pub key: Bytes,
    /// The answer waits until the rank has committed the key. Otherwise it waits for any commit.
    pub(crate) waits_for_key: bool,
    /// The rank's node answers at once, even if the rank has committed nothing.
    pub(crate) is_immediate: bool,
}

impl Wanted {
    /// Whether an older copy of the data will do, if it has the key.
    pub fn accepts_copy(&self) -> bool {
        !self.key.is_empty() && !self.waits_for_key && !self.is_immediate
    }

    pub(crate) fn awaited_key(&self) -> &[u8] {
        if self.waits_for_key { &self.key } else { b"" }
    }
}

/// An event that a rank raised, or a sensor on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub(crate) code: i32,
    pub source: Proc,
    /// The request that waits for this event, on the node of its source.
    pub(crate) request: Option<RequestId>,
    pub(crate) is_alert: bool,
    pub(crate) is_for_own_job: bool,
    /// Packed key-values.
    pub(crate) infos: Bytes,
}

/// Pairs an answer with its question, on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RequestId(pub(crate) u64);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Question {
    /// Keys and packed values.
    Publish {
        pairs: Vec<(Bytes, Bytes)>,
        lifetime: Lifetime,
        is_for_own_job: bool,
    },
    /// Answer once `needed` of the keys are there.
    Lookup {
        keys: Vec<Bytes>,
        needed: usize,
    },
    /// An empty list means all that the rank has published.
    Unpublish(Vec<Bytes>),
    /// The lookup with this id has timed out.
    Abandoned,
    Spawn(Spawn),
    Query(Vec<Query>),
    Signal(Vec<(JobId, RangeSet)>, i32),
    Log(Vec<LogEntry>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LogEntry {
    pub channel: Channel,
    /// One of syslog's priorities.
    pub priority: u8,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Channel {
    Stdout,
    Stderr,
    Syslog,
}

/// How long something stays published.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lifetime {
    FirstRead,
    Rank,
    Job,
    Run,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spawn {
    pub programs: Vec<Program>,
    pub map_by: Option<String>,
    pub bind_to: Option<String>,
    pub hold: Option<Hold>,
    /// What PMI children find in their store from the start.
    pub preput: Vec<(Bytes, Bytes)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    /// Never empty.
    pub command: Vec<OsString>,
    pub ranks: u32,
    pub variables: Vec<(OsString, Edit)>,
    pub directory: Option<OsString>,
    pub search: Option<OsString>,
    /// As in `-H`. An empty list means those in `hostfile`, or else all of the run's.
    pub hosts: Vec<String>,
    pub hostfile: Option<OsString>,
}

/// A change to a variable that a spawned program would inherit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Edit {
    Set(OsString),
    /// Set it, unless it is set already.
    Add(OsString),
    /// A value and a separator.
    Prepend(OsString, OsString),
    Append(OsString, OsString),
    Unset,
}

impl Edit {
    pub fn apply(self, old: Option<OsString>) -> Option<OsString> {
        match (self, old) {
            (Self::Unset, _) => None,
            (Self::Add(_), Some(old)) => Some(old),
            (Self::Prepend(first, separator), Some(second))
            | (Self::Append(second, separator), Some(first)) => {
                Some([first, second].join(&*separator))
            }
            (Self::Set(new) | Self::Add(new) | Self::Prepend(new, _) | Self::Append(new, _), _) => {
                Some(new)
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Query {
    Namespaces,
    SetCount,
    SetNames,
    SetMembers(String),
    AllocationId,
    AllocatedNodes,
    TimeRemaining,
    /// The ranks that run, in this namespace or in all.
    Processes(Option<String>),
    /// The same for one host, which is the asker's unless it is named.
    LocalProcesses {
        namespace: Option<String>,
        host: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Plain(Status),
    Found(Vec<Published>),
    /// The new job's namespace.
    Spawned(String),
    /// A query that nobody can answer is left out.
    Facts(Vec<(Query, Fact)>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Published {
    pub namespace: String,
    pub rank: Rank,
    pub key: Bytes,
    pub value: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fact {
    Names(Vec<String>),
    Count(usize),
    Seconds(u32),
    /// By namespace.
    Ranks(Vec<(String, RangeSet)>),
    Processes(Vec<Process>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub namespace: String,
    pub rank: Rank,
    pub host: String,
    pub program: String,
    pub pid: u32,
    /// It has initialized PMIx or PMI, and has not finalized.
    pub is_connected: bool,
}
