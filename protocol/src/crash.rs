//! What a node knows about a rank that a signal has ended.

use nix::libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
use pfexec::{Exit, Signal};
use serde::{Deserialize, Serialize};

use crate::state::Stack;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Crash {
    /// The process that got the signal. Behind a wrapper script, only `--stack-traces` finds it.
    pub pid: Option<u32>,
    pub stacks: CrashStacks,
}

/// The stacks of the thread that crashed. They are `None` without `--stack-traces`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CrashStacks {
    pub native: Option<Stack>,
    /// Only for a Python interpreter.
    pub python: Option<Stack>,
}

/// The signal of a crash, if the exit status stands for one. A script exits with the status of its child.
pub fn crash_signal(exit: Exit) -> Option<Signal> {
    let numbers = [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS];
    numbers.into_iter().filter_map(Signal::numbered).find(|it| it.status() == exit.status())
}
