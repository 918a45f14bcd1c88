//! The envelopes in which messages travel through the tree of daemons.

use std::time::Duration;

use prm::hosts::Host;
use prm::plm::LinkError;
use rmaps::DaemonId;
use serde::{Deserialize, Serialize};

use crate::messages::{Down, Up};

/// On a link, away from the head. `None` is the daemon at the link's end, which has no need to
/// know its own id.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Descending {
    All(Down),
    To(Option<DaemonId>, Order),
    /// For the link's end alone.
    Heartbeat {
        /// How long the link may be silent.
        limit: Duration,
        /// Whether the launcher wants [`News::Log`].
        wants_log: bool,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    Node(Down),
    /// Log in to a host with your own credentials, and relay for its daemon.
    Adopt(DaemonId, Box<(Host, mca::Settings)>),
    /// Give up on a child.
    Drop(DaemonId),
}

/// On a link, towards the head. `None` is the daemon at the link's end.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ascending(pub Option<DaemonId>, pub News);

#[derive(Debug, Serialize, Deserialize)]
pub enum News {
    Node(Up),
    /// The host refused for this reason, and is being tried again.
    Refused(LinkError),
    /// The link has closed, or could not be made.
    Closed(LinkError),
    /// A line of the debug log, from the link's end or from below it.
    Log(String),
    /// The answer to a heartbeat.
    Heartbeat {
        /// The daemon is about to be suspended, so it will not answer for a while.
        is_stopping: bool,
    },
}
