//! Why a run failed. The first cause sets the exit status.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use pfexec::{Exit, Signal};
use prm::Origin;
use prm::plm::{Kind, LinkError};
use protocol::{Crash, Problem, Stream, Trip};
use rmaps::{JobId, Proc, Rank, Topology};
use serde::{Deserialize, Serialize};

use super::crashes::{self, CrashGroup};
use super::host_state::{HostState, known_stack, usual_stack};
use crate::request::Need;
use crate::status;

/// The most causes that are reported at one time. More would hide the first.
const MAX_CAUSES: usize = 4;

/// The slots of one node, and who stated them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeSlots {
    pub host: String,
    pub slots: u32,
    pub origin: Origin,
    pub topology: Arc<Topology>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    Placement(rmaps::Error, Vec<NodeSlots>),
    /// The nodes have memory for only `room` ranks of `each` bytes.
    TooLittleMemory {
        ranks: u32,
        each: u64,
        room: u64,
    },
    /// `--stdin`, `--pty` or `--xterm` names a rank that the job does not have.
    NoSuchRank {
        option: String,
        rank: Rank,
        size: u32,
    },
    BadSpawn(String),
    Problem(Problem),
    Ended(Exit),
    Aborted {
        code: i32,
        message: String,
    },
    /// The rank initialized, and exited with 0 without finalizing.
    Unfinalized,
    /// Others wait for the rank, which has ended.
    Awaited,
    /// The rank's PMIx library asked for this protocol, which prun does not serve.
    UnservedProtocol(String),
    Unreachable(Reason),
    Silent {
        waited: Duration,
        refusal: Option<Reason>,
    },
    Lost(Reason),
    /// The rank still ran at the end of this grace period.
    KilledAfterGrace(Duration),
    /// The host has not reported its ranks' end this long after SIGKILL.
    Unkillable(Duration),
    DaemonSignalled(Signal),
    Interrupted(Signal),
    TimedOut {
        limit: Duration,
        /// The limit is that of `--run-timeout`.
        is_run_time: bool,
        /// How long the job waited for slots, if it had to.
        queued: Option<Duration>,
    },
    /// No rank has shown progress for this long.
    Hung(Duration),
    /// The limit of `--timeout` ran out while the job waited for slots.
    NeverStarted {
        limit: Duration,
        queued: Duration,
    },
    QueueFull,
    DvmLost(String),
    Unwritable(Stream, String),
    Unreported(String),
    Tripped(Trip),
    /// A farm's task has failed, or was left, and this is the status. The summary tells the user.
    Tasks(u8),
    /// The rest of a farm's tasks cannot be read.
    BadTasks(String),
    /// A task or an inner launch is too large for the farm, whose `slots` hold `room` of its ranks.
    NeverFits {
        need: Need,
        room: u32,
        slots: u64,
    },
    /// The parent of a task's process has died, for this reason.
    ParentLost(String),
    /// An inner launch has asked for slots after its task had ended.
    TaskIsOver,
    Unlogged(String),
}

impl Cause {
    pub(crate) fn status(&self) -> u8 {
        match self {
            Self::Placement(..)
            | Self::TooLittleMemory { .. }
            | Self::NoSuchRank { .. }
            | Self::BadTasks(_)
            | Self::NeverFits { .. }
            | Self::BadSpawn(_) => status::USAGE,
            Self::Tasks(status) => *status,
            Self::Problem(Problem::Shipping(error)) if error.is_usage() => status::USAGE,
            Self::Problem(
                Problem::Directory(..) | Problem::OpenFiles { .. } | Problem::OutputFile(_),
            ) => status::USAGE,
            Self::Problem(
                Problem::NoProgram(_) | Problem::NoLaterProgram(_) | Problem::NoInterpreter(_),
            ) => status::NOT_FOUND,
            Self::Problem(Problem::NotExecutable(..)) => status::NOT_EXECUTABLE,
            Self::Ended(exit) => exit.status(),
            Self::TimedOut { .. }
            | Self::Hung(_)
            | Self::NeverStarted { .. }
            | Self::Tripped(Trip::Silent(_) | Trip::Stale(..)) => status::TIMED_OUT,
            Self::Tripped(Trip::TooLarge(_) | Trip::OutOfMemory) => Signal::KILL.status(),
            Self::KilledAfterGrace(_) => Signal::KILL.status(),
            // A scheduler that ends a job signals launcher, daemons and ranks, in no order.
            Self::Interrupted(signal) | Self::DaemonSignalled(signal) => signal.status(),
            Self::Aborted { code, .. } => (*code as u8).max(1),
            Self::Unfinalized | Self::Awaited | Self::UnservedProtocol(_) => status::MISUSE_OF_MPI,
            Self::Problem(
                Problem::SessionFile(..)
                | Problem::Input(_)
                | Problem::Resources(_)
                | Problem::RankSetup(_)
                | Problem::Endpoints(_)
                | Problem::NoWindow(..)
                | Problem::Shipping(_)
                | Problem::NoDvm(_),
            )
            | Self::Unreported(_)
            | Self::Unreachable(_)
            | Self::Silent { .. }
            | Self::Lost(_)
            | Self::Unkillable(_)
            | Self::QueueFull
            | Self::ParentLost(_)
            | Self::TaskIsOver
            | Self::Unlogged(_)
            | Self::DvmLost(_)
            | Self::Unwritable(..) => status::SYSTEM,
        }
    }
}

/// Another program's message about a host, with the host's name cut out. That way, hosts that fail
/// alike have an equal cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reason {
    pub kind: Kind,
    pieces: Vec<String>,
}

impl Reason {
    pub(super) fn new(LinkError { kind, text: words }: &LinkError, host: &str) -> Self {
        let mut pieces = Vec::new();
        let mut start = 0;
        for (at, _) in words.match_indices(host) {
            let end = at + host.len();
            if !words[..at].ends_with(char::is_alphanumeric)
                && !words[end..].starts_with(char::is_alphanumeric)
            {
                pieces.push(words[start..at].to_owned());
                start = end;
            }
        }
        pieces.push(words[start..].to_owned());
        Self { kind: *kind, pieces }
    }

    pub fn about(&self, hosts: &str) -> String {
        self.pieces.join(hosts)
    }
}

/// A cause, and all the places that share it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub cause: Cause,
    /// The job of the ranks, or the job that could not be spawned.
    pub job: Option<JobId>,
    pub ranks: BTreeSet<Rank>,
    pub hosts: BTreeSet<String>,
    /// The hosts that could only be reached through a lost one.
    pub cut_off: BTreeSet<String>,
    /// The hosts on which the kernel killed another process for lack of memory while the ranks ran.
    pub memory_kills: BTreeSet<String>,
    /// gdb has been attached to ranks of the run.
    pub was_debugged: bool,
    /// At a time-out, what each rank was doing.
    pub states: Vec<HostState>,
    pub exception: Option<Box<Exception>>,
    pub crashes: Vec<CrashGroup>,
}

/// A Python exception that a rank has written to torch's error file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exception {
    pub proc: Proc,
    pub host: String,
    pub text: String,
    pub written: SystemTime,
}

/// All failures of a run, in order.
#[derive(Debug, Default)]
pub(super) struct Outcome {
    pub failures: Vec<Failure>,
    /// How many of them the user has been told of.
    reported: usize,
    /// The rank and the host with which the first failure was first recorded.
    first: (Option<Proc>, Option<String>),
    /// The earliest exception, and all ranks that have had one.
    exception: Option<Exception>,
    raisers: BTreeSet<Proc>,
}

impl Failure {
    pub(crate) fn of(cause: Cause) -> Self {
        Self {
            cause,
            job: None,
            ranks: BTreeSet::new(),
            hosts: BTreeSet::new(),
            cut_off: BTreeSet::new(),
            memory_kills: BTreeSet::new(),
            was_debugged: false,
            states: Vec::new(),
            exception: None,
            crashes: Vec::new(),
        }
    }

    /// The host of the failure, if it has just one. For a hang, that is the host of the ranks that are
    /// not where most ranks are.
    pub(super) fn host_at_fault(&self) -> Option<&str> {
        let usual = usual_stack(&self.states);
        let ranks = self.states.iter().flat_map(HostState::ranks);
        let odd =
            ranks.filter(|(_, rank)| usual.zip(known_stack(rank)).is_some_and(|(a, b)| a != b));
        let named = self.hosts.iter().map(String::as_str);
        let mut hosts = BTreeSet::from_iter(named.chain(odd.map(|(host, _)| host)));
        hosts.pop_first().filter(|_| hosts.is_empty())
    }
}

impl Outcome {
    pub fn record(&mut self, cause: Cause, proc: Option<Proc>, host: Option<&str>) {
        if matches!(&cause, Cause::Lost(reason) if reason.kind == Kind::RelayLost)
            && let Some(of_relay) = self.failures[self.reported..].iter_mut().rfind(
                |it| matches!(&it.cause, Cause::Lost(reason) if reason.kind != Kind::RelayLost),
            )
        {
            return of_relay.cut_off.extend(host.map(str::to_owned));
        }
        if self.failures.is_empty() {
            self.first = (proc, host.map(str::to_owned));
        }
        let job = proc.map(|proc| proc.job);
        let mut unreported = self.failures[self.reported..].iter();
        let index = unreported
            .position(|known| known.cause == cause && known.job == job)
            .map_or(self.failures.len(), |it| it + self.reported);
        if index == self.failures.len() && index < self.reported + MAX_CAUSES {
            self.failures.push(Failure { job, ..Failure::of(cause) });
        }
        if let Some(failure) = self.failures.get_mut(index) {
            failure.ranks.extend(proc.map(|proc| proc.rank));
            failure.hosts.extend(host.map(str::to_owned));
        }
        self.attach_exception();
    }

    pub fn record_exception(&mut self, exception: Exception) {
        self.raisers.insert(exception.proc);
        if self.exception.as_ref().is_none_or(|known| exception.written < known.written) {
            self.exception = Some(exception);
        }
        self.attach_exception();
    }

    /// An exception in one rank causes others in its peers, and a peer may exit first. So if the first
    /// rank that failed has had one, the earliest of all explains the failure.
    fn attach_exception(&mut self) {
        if self.first.0.is_some_and(|proc| self.raisers.contains(&proc)) {
            self.failures[0].exception = self.exception.clone().map(Box::new);
        }
    }

    /// The first failure, without the ranks that failed alike after it. A lost node goes before it,
    /// since ranks may notice the loss before the head does.
    pub fn first_cause(&self) -> Option<Failure> {
        let lost = self.failures.iter().find(|it| matches!(it.cause, Cause::Lost(_)));
        let mut failure = lost.or(self.failures.first())?.clone();
        let raiser = failure.exception.as_ref().filter(|it| failure.ranks.contains(&it.proc.rank));
        let first =
            raiser.map(|it| (it.proc, it.host.clone())).or(self.first.0.zip(self.first.1.clone()));
        if let Some((proc, host)) = first.filter(|_| lost.is_none()) {
            (failure.ranks, failure.hosts) = ([proc.rank].into(), [host].into());
        }
        Some(failure)
    }

    pub fn describe_timeout(&mut self, states: Vec<HostState>) {
        if let Some(failure) = self
            .failures
            .iter_mut()
            .find(|it| matches!(it.cause, Cause::TimedOut { .. } | Cause::Hung(_)))
        {
            failure.states = states;
        }
    }

    pub fn note_memory_kill(&mut self, proc: Proc, host: &str) {
        if let Some(failure) = self.last_failure_of(proc) {
            failure.memory_kills.insert(host.into());
        }
    }

    pub fn note_crash(&mut self, proc: Proc, host: &str, crash: Crash) {
        if let Some(failure) = self.last_failure_of(proc) {
            crashes::add(&mut failure.crashes, proc.rank, host, crash);
        }
    }

    fn last_failure_of(&mut self, proc: Proc) -> Option<&mut Failure> {
        let mut failures = self.failures.iter_mut();
        failures.rfind(|it| it.job == Some(proc.job) && it.ranks.contains(&proc.rank))
    }

    pub fn knows(&self, cause: &Cause) -> bool {
        self.failures.iter().any(|known| known.cause == *cause)
    }

    pub fn has_unreported(&self) -> bool {
        self.reported < self.failures.len()
    }

    pub fn is_success(&self) -> bool {
        self.failures.is_empty()
    }

    pub fn status(&self) -> u8 {
        self.failures.first().map_or(0, |first| first.cause.status())
    }

    /// The failures that have not been reported yet. A signal that the user sent needs no message.
    pub fn take_unreported(&mut self) -> Vec<Failure> {
        let new = &self.failures[std::mem::replace(&mut self.reported, self.failures.len())..];
        new.iter()
            .filter(|failure| !matches!(failure.cause, Cause::Interrupted(_) | Cause::Tasks(_)))
            .cloned()
            .collect()
    }
}
