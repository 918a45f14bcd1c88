//! The persistent mode, or distributed virtual machine: a set of daemons that stays up for many jobs.
//!
//! A set is a run with no job. It hands out [`slots`], and is a very fast remote shell. A job's
//! [`client`] is an ordinary prun with a head of its own, which reaches ordinary daemons through the
//! set's links. So a job behaves as in a plain launch, and has no way to harm the set.

pub mod allocation;
mod client;
mod listener;
mod reserve;
mod server;
mod slots;
mod view;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use prm::hosts::Host;
use rmaps::{RangeSet, Topology};
use serde::{Deserialize, Serialize};

pub use self::client::Client;
pub use self::listener::{Call, listen};
pub use self::reserve::reserve;
pub use self::server::Server;
use crate::head::{LOCAL, Node};
use crate::spec::JobSpec;

/// Makes `prun` a set. Its name follows, and then options.
pub const ARGUMENT: &str = "--serve-set";
/// A set says this, then its name, once it is up.
pub const READY: &str = "prun:set ";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no persistent set is running here")]
    None,
    #[error("no persistent set named {0} is running here")]
    NoneNamed(String),
    #[error("several persistent sets are running: {}", .0.join(", "))]
    Several(Vec<String>),
    #[error("a persistent set named {0} is running already")]
    Taken(String),
    #[error("a persistent set does not share out GPUs")]
    Gpus,
    #[error("lost the persistent set: {0}")]
    Lost(io::Error),
}

/// What a set is to be known by.
pub struct Charter {
    /// If empty, its process id.
    pub name: String,
    pub allocation: Option<String>,
}

/// A connection's first message.
#[derive(Serialize, Deserialize)]
enum Opening {
    /// The answer is a [`Description`]. Slots are held for as long as the connection lasts.
    Visit,
    /// From here on the connection is the link to a new daemon on this member.
    Tunnel(usize),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    pub name: String,
    /// The scheduler's id for the one that it was started in.
    pub allocation: Option<String>,
    pub members: Vec<Member>,
    pub running: usize,
    /// The process id of each job that waits, and for how long it has.
    pub waiting: Vec<(u32, Duration)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    host: Host,
    pub slots: u32,
    topology: Arc<Topology>,
    is_launchers: bool,
}

impl Member {
    pub fn new(node: &Node, spec: &JobSpec) -> Self {
        Self {
            host: node.listed.host.clone(),
            slots: node.slots(&spec.placement),
            topology: node.topology.clone(),
            is_launchers: node.daemon == LOCAL,
        }
    }

    pub fn name(&self) -> &str {
        &self.host.name
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Wait for a [`Reply::Turn`].
    Queue,
    /// The job does not fit beside those that ran at this version.
    Pass(u64),
    /// These slots of these members.
    Claim(Vec<(usize, RangeSet)>),
    Stop,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    /// The slots that are in use on each member, unless it is lost.
    Turn {
        version: u64,
        busy: Vec<Option<RangeSet>>,
    },
    Granted,
}
