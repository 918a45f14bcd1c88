//! Why a run failed. The first cause sets the exit status.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use pfexec::{Exit, Signal};
use prm::plm::{Kind, LinkError};
use protocol::{Problem, Stream, Trip};
use rmaps::{JobId, Proc, Rank};

use super::Room;
use crate::control::HostState;
use crate::status;

/// More distinct causes than this would bury the first.
const MAX_CAUSES: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    Placement(rmaps::Error, Vec<Room>),
    NoSuchReader {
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
    /// Its PMIx library speaks this, which is not served.
    TurnedAway(String),
    Unreachable(Reason),
    Silent {
        waited: Duration,
        refusal: Option<Reason>,
    },
    Lost(Reason),
    /// The rank still ran when this grace was over.
    KilledAfterGrace(Duration),
    /// The host has not reported its ranks' end this long after SIGKILL.
    Unkillable(Duration),
    DaemonSignalled(Signal),
    Interrupted(Signal),
    TimedOut(Duration),
    /// That happened while the job waited for a persistent set's slots.
    NeverStarted(Duration),
    SetLost(String),
    Unwritable(Stream, String),
    Unreported(String),
    Tripped(Trip),
}

impl Cause {
    pub(super) fn unwritable(stream: Stream, error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => {
                Self::Interrupted(Signal::PIPE)
            }
            _ => Self::Unwritable(stream, error.to_string()),
        }
    }

    pub(crate) fn status(&self) -> u8 {
        match self {
            Self::Placement(..) | Self::NoSuchReader { .. } | Self::BadSpawn(_) => status::USAGE,
            Self::Problem(
                Problem::Directory(..) | Problem::OpenFiles { .. } | Problem::OutputFile(_),
            ) => status::USAGE,
            Self::Problem(
                Problem::NoProgram(_) | Problem::NoLaterProgram(_) | Problem::NoInterpreter(_),
            ) => status::NOT_FOUND,
            Self::Problem(Problem::NotExecutable(..)) => status::NOT_EXECUTABLE,
            Self::Ended(exit) => exit.status(),
            Self::TimedOut(_)
            | Self::NeverStarted(_)
            | Self::Tripped(Trip::Silent(_) | Trip::Stale(..)) => status::TIMED_OUT,
            Self::Tripped(Trip::TooLarge(_) | Trip::OutOfMemory) => Signal::KILL.status(),
            Self::KilledAfterGrace(_) => Signal::KILL.status(),
            // A scheduler that ends a job signals launcher, daemons and ranks, in no order.
            Self::Interrupted(signal) | Self::DaemonSignalled(signal) => signal.status(),
            Self::Aborted { code, .. } => (*code as u8).max(1),
            Self::Unfinalized | Self::Awaited | Self::TurnedAway(_) => status::MISUSE_OF_MPI,
            Self::Problem(
                Problem::SessionFile(..)
                | Problem::Input(_)
                | Problem::Resources(_)
                | Problem::Surroundings(_)
                | Problem::Endpoints(_)
                | Problem::NoDvm(_),
            )
            | Self::Unreported(_)
            | Self::Unreachable(_)
            | Self::Silent { .. }
            | Self::Lost(_)
            | Self::Unkillable(_)
            | Self::SetLost(_)
            | Self::Unwritable(..) => status::SYSTEM,
        }
    }
}

/// Another program's words about a host, with the host's name cut out. So hosts that fail alike
/// share one cause.
#[derive(Clone, Debug, PartialEq, Eq)]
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
#[derive(Clone, Debug)]
pub struct Failure {
    pub cause: Cause,
    pub job: Option<JobId>,
    pub ranks: BTreeSet<Rank>,
    pub hosts: BTreeSet<String>,
    /// The hosts that could only be reached through a lost one.
    pub cut_off: BTreeSet<String>,
    /// At a time-out, what each rank was doing.
    pub scene: Vec<HostState>,
}

#[derive(Debug, Default)]
pub(super) struct Outcome {
    pub failures: Vec<Failure>,
    explained: usize,
}

impl Failure {
    pub(crate) fn of(cause: Cause) -> Self {
        Self {
            cause,
            job: None,
            ranks: BTreeSet::new(),
            hosts: BTreeSet::new(),
            cut_off: BTreeSet::new(),
            scene: Vec::new(),
        }
    }
}

impl Outcome {
    pub fn record(&mut self, cause: Cause, proc: Option<Proc>, host: Option<&str>) {
        if matches!(&cause, Cause::Lost(reason) if reason.kind == Kind::RelayLost)
            && let Some(of_relay) = self.failures[self.explained..].iter_mut().rfind(
                |it| matches!(&it.cause, Cause::Lost(reason) if reason.kind != Kind::RelayLost),
            )
        {
            return of_relay.cut_off.extend(host.map(str::to_owned));
        }
        let job = proc.map(|proc| proc.job);
        let mut untold = self.failures[self.explained..].iter();
        let index = untold
            .position(|known| known.cause == cause && known.job == job)
            .map_or(self.failures.len(), |it| it + self.explained);
        if index == self.failures.len() && index < self.explained + MAX_CAUSES {
            self.failures.push(Failure { job, ..Failure::of(cause) });
        }
        if let Some(failure) = self.failures.get_mut(index) {
            failure.ranks.extend(proc.map(|proc| proc.rank));
            failure.hosts.extend(host.map(str::to_owned));
        }
    }

    pub fn describe_timeout(&mut self, scene: Vec<HostState>) {
        if let Some(failure) =
            self.failures.iter_mut().find(|it| matches!(it.cause, Cause::TimedOut(_)))
        {
            failure.scene = scene;
        }
    }

    pub fn knows(&self, cause: &Cause) -> bool {
        self.failures.iter().any(|known| known.cause == *cause)
    }

    pub fn has_news(&self) -> bool {
        self.explained < self.failures.len()
    }

    pub fn is_success(&self) -> bool {
        self.failures.is_empty()
    }

    pub fn status(&self) -> u8 {
        self.failures.first().map_or(0, |first| first.cause.status())
    }

    /// What the user does not know already, and has not been told yet.
    pub fn take_explanations(&mut self) -> Vec<Failure> {
        let new = &self.failures[std::mem::replace(&mut self.explained, self.failures.len())..];
        new.iter()
            .filter(|failure| !matches!(failure.cause, Cause::Interrupted(_)))
            .cloned()
            .collect()
    }
}
