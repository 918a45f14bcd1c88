//! What `prun-ctl` can ask a head, and the answers.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use pfexec::Signal;
use prm::hosts::Host;
use protocol::GdbCommand;
use rmaps::{JobId, RangeSet};
use serde::{Deserialize, Serialize};

pub use super::host_state::HostState;
use super::task::FarmView;

/// The first message on a connection to a run.
#[derive(Debug, Serialize, Deserialize)]
pub enum Opening {
    Request(Request),
    /// Start gdb for each of these ranks of the job on the command line, which must be running. From
    /// then on the tool sends `(RangeSet, GdbOrder)`, and gets `(Rank, GdbEvent)`. Each gdb ends with
    /// the connection.
    Gdb(RangeSet, Arc<GdbCommand>),
}

/// A request about one run. The answer is always an [`Overview`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Inspect {
        wants_stacks: bool,
    },
    Signal(Signal),
    /// It is answered once the job runs, after at least this many restarts. If its ranks are to be
    /// held, they all are by then.
    AwaitStart {
        restarts: u32,
    },
    /// Let the held ranks run. The answer shows the state before that.
    Release,
}

/// How long a run waits for its nodes to tell what their ranks are doing.
pub fn inspection_timeout(wants_stacks: bool) -> Duration {
    Duration::from_secs(if wants_stacks { 30 } else { 3 })
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Overview {
    pub command: String,
    pub state: String,
    pub age: Duration,
    pub restarts: u32,
    /// The time since the present try got its slots.
    pub try_age: Duration,
    pub is_held: bool,
    /// Spawned jobs are included.
    pub jobs: Vec<JobView>,
    pub hosts: Vec<HostState>,
    pub farm: Option<FarmView>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct JobView {
    pub id: JobId,
    pub namespace: String,
    pub size: u32,
    pub command: String,
    /// For each program, in the order of the ranks: its number of ranks, its name and its directory.
    pub programs: Vec<(u32, OsString, OsString)>,
}

/// What a DVM has, and how busy it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DvmState {
    /// The hosts that it still has, each with its slots.
    pub hosts: Vec<Host>,
    pub running: usize,
    pub waiting: usize,
}
