//! The envelopes in which messages travel through the tree of daemons.

use std::time::Duration;

use prm::hosts::Host;
use prm::plm::LinkError;
use rmaps::DaemonId;
use serde::{Deserialize, Serialize};

use crate::messages::{Down, Up};

/// A message on a link, going away from the head. An id of `None` means the daemon at the end of
/// this link, so that daemon does not need to know its own id.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Descending {
    All(Down),
    To(Option<DaemonId>, Order),
    /// Only for the daemon at the end of this link.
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
    /// Log in to this host with the daemon's own credentials, and relay messages for the new daemon.
    Adopt(DaemonId, Box<(Host, mca::Settings)>),
    /// Close the link to this child daemon, or stop trying to start it.
    Drop(DaemonId),
}

/// A message on a link, going towards the head. An id of `None` means the daemon at the end of this
/// link.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ascending(pub Option<DaemonId>, pub News);

#[derive(Debug, Serialize, Deserialize)]
pub enum News {
    Node(Up),
    /// The login to the host has failed for this reason, and is being tried again.
    Refused(LinkError),
    /// The link has closed, or could not be made.
    Closed(LinkError),
    /// A line of the debug log, from the daemon at the end of this link or from one below it.
    Log(String),
    /// The answer to a heartbeat.
    Heartbeat {
        /// The daemon is about to be suspended, so it will not answer for a while.
        is_stopping: bool,
    },
}
