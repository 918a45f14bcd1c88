//! Why a node cannot join.

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::status;
use crate::ui::message::Message;

const GIVE_SECRET: &str = "give every node the same PRUN_SECRET or --rdzv-secret-file, \
     as made by `openssl rand -hex 16`; the default, ~/.prun/secret, needs a shared home";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Holds the evidence.
    #[error("{0} means one command on each node, but this one starts its own hosts")]
    HasHosts(String),
    #[error("{0} means one command on each node, but nothing tells how many nodes there are")]
    NoCount(String),
    #[error("{0} means one command on each node, but nothing tells where node 0 is")]
    NoPoint(String),
    #[error("{origin} makes this node {index}, but the job's nodes are 0 to {}", count - 1)]
    IndexTooLarge { origin: String, index: u32, count: u32 },
    #[error("srun has started {tasks} tasks for a job of {count} nodes")]
    TooManyTasks { tasks: u32, count: u32 },
    #[error("under srun --pty, the command of task 0 starts all nodes")]
    BesideTerminal,
    #[error("--nnodes is past the cap of {0} nodes that join")]
    TooManyNodes(u32),
    #[error("nodes that join cannot have --spare-nodes")]
    Spares,
    #[error("nodes that join cannot have --container")]
    Container,
    #[error("{0} must be {1}, not {2:?}")]
    BadValue(&'static str, &'static str, String),
    #[error("the secret in {0} has fewer than {1} characters")]
    ShortSecret(String, usize),
    #[error("other users can read or change the secret in {0}")]
    OpenSecret(String),
    #[error("cannot use the secret in {0}: {1}")]
    NoSecret(String, io::Error),

    #[error("node 0 cannot listen on port {0}: {1}")]
    CannotListen(u16, io::Error),
    #[error("node 0 cannot publish its address: {0}")]
    CannotPublish(io::Error),
    #[error("node 0 at {point} has a different secret from the one in {origin}")]
    WrongSecret { point: String, origin: String },
    #[error("node 0 at {0} runs a different build of prun")]
    OtherBuild(String),
    #[error("could not join node 0 at {point} within {} s", waited.as_secs_f64())]
    TimedOut { point: String, waited: Duration, last_try: Obstacle, status: u8 },
    #[error("lost node 0 at {0}")]
    Lost(String, Option<io::Error>),
}

/// A reason that may pass, so the node tries again.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error(transparent)]
    Network(#[from] io::Error),
    #[error("node 0 has turned this node away: {0}")]
    Refused(Refusal),
}

/// Why node 0 has no place for a node that has the secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("it belongs to another job")]
    OtherJob,
    #[error("its command has other counts of nodes or ranks")]
    OtherCounts,
    #[error("{host} is node {index} already")]
    Taken { index: u32, host: String },
    #[error("the job has all of its nodes")]
    Full,
}

impl Obstacle {
    pub(super) fn hint(&self) -> &'static str {
        match self {
            Self::Network(_) => {
                "check that node 0 has started, and that its name and port can be reached; \
                 --launch-timeout gives a slow start more time"
            }
            Self::Refused(Refusal::OtherJob) => {
                "give each job its own port; if the nodes' commands differ on purpose, \
                 give all the same --rdzv-id"
            }
            Self::Refused(Refusal::OtherCounts) => {
                "give all nodes the same --nnodes and the same numbers of ranks"
            }
            Self::Refused(Refusal::Taken { .. } | Refusal::Full) => {
                "start the command once on each node, each with its own --node-rank"
            }
        }
    }
}

impl Error {
    pub fn status(&self) -> u8 {
        match self {
            Self::TimedOut { status, .. } => *status,
            Self::CannotListen(..)
            | Self::CannotPublish(_)
            | Self::WrongSecret { .. }
            | Self::OtherBuild(_)
            | Self::Lost(..) => status::SYSTEM,
            _ => status::USAGE,
        }
    }

    pub fn message(&self) -> Message {
        let message = Message::error(self);
        match self {
            Self::HasHosts(_) => message.hint(
                "run it once, without srun, --node-rank or --rdzv-endpoint; \
                 or run it on each node, with no hosts, DVM or tasks",
            ),
            Self::NoCount(_) => message.hint("add --nnodes N"),
            Self::NoPoint(_) => message.hint("add --rdzv-endpoint HOST:PORT"),
            Self::IndexTooLarge { .. } => message.hint("--nnodes must count all nodes"),
            Self::TooManyTasks { .. } => message.hint("give srun --ntasks-per-node=1"),
            Self::BesideTerminal => message.hint("leave out --pty"),
            Self::Spares => message.hint("--nnodes MIN:MAX lets the job go on with fewer nodes"),
            Self::Container => message.hint(
                "run the whole command inside the container, as in `apptainer exec app.sif prun ...`",
            ),
            Self::TooManyNodes(_) | Self::BadValue(..) => message,
            Self::ShortSecret(..) | Self::NoSecret(..) | Self::WrongSecret { .. } => {
                message.hint(GIVE_SECRET)
            }
            Self::OpenSecret(_) => message.hint("run chmod 600 on the file, or use PRUN_SECRET"),
            Self::CannotListen(..) => {
                message.hint("if another job has that port, choose another with --rdzv-endpoint")
            }
            Self::CannotPublish(_) => {
                message.hint("--rdzv-endpoint HOST:PORT works without condor_chirp")
            }
            Self::OtherBuild(_) => message.hint("install the same prun on every node"),
            Self::TimedOut { last_try, .. } => {
                message.detail("last try", last_try).hint(last_try.hint())
            }
            Self::Lost(_, reason) => message
                .detail("reason", reason.as_ref().map(ToString::to_string).unwrap_or_default())
                .hint("the job's messages are there; under --max-restarts, start this node again"),
        }
    }
}
