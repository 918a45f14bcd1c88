//! The envelopes in which messages travel through the tree of daemons.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prm::hosts::Host;
use prm::plm::LinkError;
use rmaps::{DaemonId, RangeSet};
use serde::{Deserialize, Serialize};

use crate::check_in::CheckIn;
use crate::messages::{Down, Up};

/// A message on a link, going away from the head.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Descending {
    /// The first message for a new daemon.
    Hello(Box<Hello>),
    /// In place of `Hello`. The daemon only joins this link to the socket of this name, on which an
    /// older daemon waits for a new parent.
    Meet(String),
    Heartbeat {
        /// How long the link may be silent.
        limit: Duration,
        /// Whether the launcher wants [`Ascending::Log`].
        wants_log: bool,
    },
    /// Each order is for the daemon at the end of this link, or for one below it.
    Each(Vec<(DaemonId, Order)>),
    Shared(Piece),
    /// A daemon above has a new parent, so messages may have been lost. Answer with [`News::Resume`].
    Resume,
    /// The head has gone. Do not wait for a new parent.
    Quit,
    /// The parent's link to the head has closed, so the head may have gone. Wait only this long for it.
    Leaving(Duration),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub id: DaemonId,
    pub parent: DaemonId,
    /// How long the daemon waits for a new parent. Without it, a daemon ends with its parent.
    pub orphan_timeout: Option<Duration>,
    pub subtree: Option<Subtree>,
}

/// The hosts on which a relay must start daemons, by itself or through further relays.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subtree {
    pub hosts: Vec<(DaemonId, Host)>,
    pub config: Arc<LoginConfig>,
    /// How long the login to the relay itself has taken.
    pub login_time: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LoginConfig {
    /// The launcher's parameters. A relay logs in as the launcher would, with its own credentials.
    pub settings: mca::Settings,
    pub fanout: usize,
    /// How much longer than usual a login may take, before the head logs in to the hosts behind it.
    pub take_over: Duration,
}

/// A part of one encoded [`Down`] for many daemons. A relay passes it on before the next has come.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Piece {
    /// The ids of the daemons. `None` means all.
    pub to: Option<RangeSet>,
    pub bytes: Bytes,
    pub is_last: bool,
    /// See [`Down::may_flood`].
    pub may_flood: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    Node(Down),
    /// The head has given this daemon up. Its parent closes the link.
    Drop,
    /// The head has got this many of the node's messages, so the daemon need not keep those.
    Received(u64),
    /// Like `Received`, and the daemon must send all later messages again.
    Resume(u64),
}

/// A message on a link, going towards the head.
#[derive(Debug, Serialize, Deserialize)]
pub enum Ascending {
    /// About the daemon at the end of this link, and those below it.
    News(Vec<(DaemonId, News)>),
    /// A line of the debug log.
    Log(String),
    /// The answer to a heartbeat.
    Heartbeat {
        /// The daemon is about to be suspended, so it will not answer for a while.
        is_stopping: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum News {
    Node(Up),
    /// A check-in with the same topology as the one before it in the list.
    SameTopology(Box<CheckIn<()>>),
    /// The link to the daemon has closed.
    Closed(LinkError),
    /// Repeats an earlier `Closed`, which may have been lost with a relay.
    StillClosed(LinkError),
    /// A relay could not log in to the host. It leaves that to the head, with these hosts that were
    /// to be below it.
    Returned(Vec<DaemonId>),
    /// It comes before the check-in of a daemon that can wait for a new parent, with the name of the
    /// socket on which it then waits.
    Member {
        parent: DaemonId,
        socket: String,
    },
    /// The node has got this many of the head's messages.
    Received(u64),
    /// Like `Received`, and the head must send all later messages again.
    Resume(u64),
}
