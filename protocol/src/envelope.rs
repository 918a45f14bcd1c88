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
    /// For the link's end alone, with how long the link may be silent.
    Pulse(Duration),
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
    /// The answer to one. A daemon that is about to be stopped says so, and is then excused from more.
    Pulse {
        is_stopping: bool,
    },
}
