//! Nodes that join: the same command runs on every node, and the copies become one job.
//!
//! Node 0 listens on a port. Each other node connects, proves that it has the user's secret and runs
//! the same job, and gets a place. When the head wants a daemon in that place, the node gets a ticket.
//! With it, the node calls back exactly as a scheduler's daemon does, so the tree of links does not
//! know of joining. The first connection stays open. It holds the place, and brings the exit status.
//!
//! `cli` finds the [`Meeting`]. Every copy starts with [`Node::join`], and node 0 then runs a [`Listener`].

mod chirp;
mod error;
mod handshake;
mod listener;
mod node;
mod places;
mod search;
mod secret;

use std::ffi::OsString;
use std::fmt;

use prm::hosts::Host;
use prm::{Allocation, Origin};
use serde::{Deserialize, Serialize};

pub use self::error::Error;
pub use self::listener::{Listener, News, Port};
pub use self::node::{Node, Role};
pub use self::secret::Secret;

/// What a copy of the command must know in order to find the others.
pub struct Meeting {
    /// The job runs with as few nodes as `min_nodes`, if the others do not come in time.
    pub min_nodes: u32,
    pub max_nodes: u32,
    pub index: Index,
    pub point: Point,
    pub job: Identity,
    pub secret: Secret,
}

/// The node's number within the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Index {
    Fixed(u32),
    /// The node is node 0 if it is the host of the meeting point. Otherwise it takes a free number, and
    /// this one if it can.
    Any(Option<u32>),
}

/// Where node 0 listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Point {
    Address {
        host: String,
        port: u16,
    },
    /// Under HTCondor, node 0 writes its address to a file in this directory on the submit host.
    Spool(String),
}

/// It is equal on all nodes of one job.
#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
pub struct Identity {
    /// The id from the user or the platform, or else the words of the command.
    pub id: Vec<OsString>,
    /// The counts of nodes and ranks.
    pub counts: String,
}

impl Meeting {
    /// The job's hosts. The other nodes have these names until they tell their own.
    pub fn allocation(&self) -> Allocation {
        let others = (1..self.max_nodes).map(|index| format!("node {index}"));
        let hosts = ["localhost".to_owned()].into_iter().chain(others).map(Host::named);
        Allocation::of(hosts.collect(), Origin::ThisMachine)
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Address { host, port } => write!(f, "{host}:{port}"),
            Self::Spool(_) => f.write_str("the address in HTCondor's spool"),
        }
    }
}
