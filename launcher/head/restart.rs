//! What the user is told about restarts.

use std::sync::Arc;
use std::time::Duration;

use pfexec::Signal;
use serde::{Deserialize, Serialize};

use super::failure::Failure;

/// While tries fail sooner than this after their start, the wait between them grows.
pub const SHORT_TRY: Duration = Duration::from_secs(10);

/// A try has failed, and another will follow.
#[derive(Debug, Serialize, Deserialize)]
pub struct Restart {
    /// The first cause.
    pub failure: Failure,
    /// It counts from 1 to `max`.
    pub number: u32,
    pub max: u32,
    pub changes: Vec<HostChange>,
    /// The nodes that have to join again.
    pub awaited: Vec<String>,
    pub delay: Duration,
    /// The delay lasts until a lost node has ended its ranks.
    pub waits_for_lost_node: bool,
}

/// A host that the job does not use any more.
#[derive(Debug, Serialize, Deserialize)]
pub struct HostChange {
    pub host: String,
    /// Otherwise the job failed there twice in a row.
    pub is_lost: bool,
    /// The host that takes its ranks. Without one, the job goes on with fewer.
    pub spare: Option<String>,
}

/// Why a failed try is the last, although `--max-restarts` was given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NoRestart {
    /// The user has ended the job, or its failure is one that another try would not cure. That needs
    /// no further message.
    Cancelled,
    /// A rank or a daemon got this signal from the user or the scheduler.
    Signalled(Signal),
    Listed(u8),
    NoneLeft(u32),
    /// No spare can replace this lost host.
    NoSpare(String),
}

/// One try, for `--report`. Times count from the start of prun.
#[derive(Debug, Serialize, Deserialize)]
pub struct TryAccount {
    pub started: Duration,
    pub ended: Duration,
    pub status: u8,
    pub failure: Option<Failure>,
    pub hosts: Arc<[String]>,
}
