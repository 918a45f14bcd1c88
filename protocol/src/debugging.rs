//! What debugging adds to the plan and the messages: held ranks, ranks in terminals, and gdb on a rank's node.

use std::ffi::OsString;
use std::sync::Arc;

use bytes::Bytes;
use pfexec::stdio::TerminalSize;
pub use pmix::Hold;
use rmaps::{RangeSet, Rank};
use serde::{Deserialize, Serialize};

/// It applies to the job on the command line. Spawned jobs do not inherit it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DebugPlan {
    pub hold: Option<Hold>,
    /// The ranks whose three standard streams are a terminal of their own, and its first size.
    pub terminals: Option<(RangeSet, TerminalSize)>,
}

impl DebugPlan {
    pub fn terminal_of(&self, rank: Rank) -> Option<TerminalSize> {
        self.terminals.as_ref().filter(|(ranks, _)| ranks.contains(rank.0)).map(|&(_, size)| size)
    }
}

/// Input for a rank's terminal, or for its gdb.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Typed {
    /// As in any terminal, they are lost if very many wait to be read.
    Keys(Bytes),
    Resize(TerminalSize),
}

/// One connection of a tool to a run. It has at most one gdb for each rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SessionId(pub u64);

/// How gdb is started. It runs in the rank's directory, with the variables that prun was started with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GdbCommand {
    /// The rank's process id is not added.
    pub words: Vec<OsString>,
    /// The size of gdb's terminal, and the value of `TERM`. Without one, gdb has pipes.
    pub terminal: Option<(TerminalSize, OsString)>,
    /// `--pid=PID` is added to the words.
    pub attaches: bool,
}

/// An order about the gdb of each of some ranks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum GdbOrder {
    Start(Arc<GdbCommand>),
    Input(Typed),
    /// gdb gets SIGINT, so it stops the rank or cancels its command.
    Interrupt,
    /// The last [`GdbEvent::Output`] has been passed on, so the next may follow.
    Credit,
    /// gdb is asked to end, which makes it detach. It is killed if it does not.
    Stop,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum GdbEvent {
    /// gdb runs. `pid` is the rank's process, or the one below its wrapper script, unless that has not
    /// started yet and `pid` still `is_shell`.
    Started { pid: u32, is_shell: bool },
    /// A piece of gdb's output and errors. It need not end with a line.
    Output(Bytes),
    /// The last event.
    Ended(Result<(), GdbProblem>),
}

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error,
)]
pub enum GdbProblem {
    #[error("{0} is not installed")]
    Missing(String),
    #[error("cannot start the debugger: {0}")]
    NotStarted(String),
    /// Holds the value of `kernel.yama.ptrace_scope`, if the kernel has it.
    #[error("the kernel does not allow ptrace on the rank")]
    Refused(Option<u8>),
    #[error("another debugger is attached to the rank")]
    Traced,
    #[error("the rank has ended")]
    RankEnded,
    #[error("the rank's node has left the job")]
    NodeGone,
}

impl GdbProblem {
    /// What the user can do about the problem. The text may be empty.
    pub fn hint(&self) -> &'static str {
        match self {
            Self::Missing(_) => {
                "install it there, or put it on a shared file system and into PATH before you start prun"
            }
            Self::Refused(Some(2..)) => {
                "ask the administrator to set kernel.yama.ptrace_scope to 1"
            }
            Self::Refused(_) => {
                "the program must be readable and not set-uid, and must not turn off PR_SET_DUMPABLE; \
                 in a container, add the capability SYS_PTRACE; \
                 where kernel.yama.ptrace_scope is 1, a wrapper script must start the program with exec"
            }
            Self::Traced => "leave that debugger first",
            _ => "",
        }
    }
}
