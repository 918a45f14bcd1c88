//! The head decides what happens on a set of nodes. It does no I/O, and takes the time as an argument.
//!
//! ```text
//! JobRequest -> Queue -> Pool -> Job: Preparing -> Running -> Stopping -> Killing -> Draining
//! ```
//!
//! A *run* is one prun command: the job on its command line, and the jobs that this spawns. A plain
//! launch has one run. A DVM has one for itself, and one for each `prun --dvm`. The process of
//! that command is the run's *client*: it prints the output and exits with the status.
//!
//! `engine` connects the parts. No part refers to it, and each keeps its own state.

mod account;
mod clock;
mod cluster;
pub mod control;
mod crashes;
mod engine;
mod failure;
mod farm;
pub(crate) mod host_state;
mod interface;
pub mod neighbors;
mod placement;
mod plan;
mod pool;
mod queue;
mod restart;
mod run;
mod startup;
mod task;

pub use self::account::{Account, HostAccount, Milestone};
pub use self::cluster::LOCAL;
pub use self::engine::{Head, OWNER};
pub use self::failure::{Cause, Exception, Failure, NodeSlots, Reason};
pub use self::interface::{
    Action, ClientAction, ClientEvent, Event, Printout, Record, SlotGrant, WriteError,
};
pub use self::plan::Placed;
pub use self::queue::MAX_WAITING;
pub use self::restart::{HostChange, NoRestart, Restart, SHORT_TRY, TryAccount};
pub use self::task::{
    FarmReport, FarmView, Progress, Stop, Summary, Task, TaskBatch, TaskOutput, TaskView, TryId,
    TryOutcome, TryRecord,
};
