//! What placement is asked, and why it may refuse.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ids::{MAX_RANKS, MAX_RANKS_PER_NODE};
use crate::{AppId, Assignment, Object, Pinning, Policy, RangeSet, Topology};

#[derive(Debug)]
pub struct Request<'a> {
    pub policy: &'a Policy,
    pub hosts: &'a [Offer],
    pub apps: &'a [Demand],
    /// For a sequence, a rankfile or a rank map: where each rank goes.
    pub list: &'a [Assignment<usize>],
    /// The list starts over when it runs out.
    pub list_wraps: bool,
}

/// The room on one host.
#[derive(Clone, Debug)]
pub struct Offer {
    pub topology: Arc<Topology>,
    pub slots: u32,
    /// A limit that holds under oversubscription too.
    pub max_slots: Option<u32>,
    /// Nobody meant the slots as a limit.
    pub is_elastic: bool,
    pub is_launchers: bool,
    /// The ranks of jobs that run already, and the positions that they are bound to.
    pub occupants: u32,
    pub taken: RangeSet,
    /// From `binding=` in a hostfile. It replaces the job's on this host.
    pub pinning: Option<Pinning>,
}

/// The room that one program asks for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Demand {
    /// With neither count, the program takes the free slots.
    pub ranks: Option<u32>,
    pub ranks_per_node: Option<u32>,
    /// As under Hydra, hosts take their count of ranks in turn, again and again.
    pub wraps: bool,
    /// The ranks are divided evenly over the hosts, even where fewer hosts could hold them.
    pub uses_all_hosts: bool,
    /// How many threads each rank is expected to run, if more than one.
    pub threads: u32,
    /// No host comes twice.
    pub hosts: Vec<Claim>,
}

/// A host that a program may use.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Claim {
    /// An index into the offers.
    pub host: usize,
    /// How many of its slots the program's own list of hosts gave.
    pub slots: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    /// `ranks` includes those that earlier programs put on these hosts.
    #[error("{ranks} ranks do not fit in {}", some(*slots, "slot"))]
    TooFewSlots { ranks: u64, slots: u64, hosts: Vec<usize> },
    #[error("{ranks} ranks are more than the {limit} that max_slots and slots=0 allow")]
    PastMaxSlots { ranks: u64, limit: u64 },
    #[error("{} per node {} not fit in {}", some(*per_node, "rank"), if *per_node == 1 { "does" } else { "do" }, some(*free, "free slot"))]
    TooFewSlotsOnHost { per_node: u64, free: u64, host: usize },
    #[error("{ranks} ranks are more than the {room} that the count per node or object gives on {}", some(*nodes as u64, "node"))]
    TooFewNodes { ranks: u64, room: u64, nodes: usize },
    #[error("no slot is free for program {}", .0.0 + 1)]
    NoFreeSlot(AppId),
    #[error("no host is left once the launcher's own is spared")]
    OnlyLocal,
    #[error("cannot bind {} to {} each: there is room for {room}", some(*ranks, "rank"), some((*each).into(), unit))]
    TooFewCpus { ranks: u64, each: u32, unit: Object, room: u64, hosts: Vec<usize> },
    #[error("{ranks} ranks do not fit on {}", some(*gpus, "GPU"))]
    TooFewGpus { ranks: u64, gpus: u64 },
    #[error("{} with {} each do not fit on {}", some(*ranks, "rank"), some((*each).into(), "GPU"), some((*gpus).into(), "GPU"))]
    TooFewGpusOnHost { ranks: u64, each: u32, gpus: u32, host: usize },
    #[error("found no {object}")]
    NoSuchObject { object: Object, host: usize },
    #[error("there is no {unit} {number} among the {count} that may be used")]
    NoSuchCpu { unit: Object, number: u32, count: usize, host: usize },
    #[error("rank {rank} would share a {unit} with another")]
    SharedCpu { rank: usize, unit: Object, host: usize },
    #[error("the list of CPUs spans packages, which Open MPI 5 refuses")]
    ListSpansPackages,
    #[error("{ranks} ranks are more than the {listed} that the rankfile or sequence places")]
    ListTooShort { ranks: usize, listed: usize },
    #[error("cannot bind to a {0}, which is larger than the {1} that ranks are mapped by")]
    BindingAboveMapping(Object, Object),
    #[error("several CPUs for each rank cannot be bound by {0}")]
    SeveralCpusOf(Object),
    #[error("CPUs for ranks that are not bound are a contradiction to Open MPI 5")]
    CpusWithoutBinding,
    #[error("ranking by fill or span needs a mapping by an object")]
    RankingNeedsObjects,
    #[error("a list of CPUs cannot be combined with another mapping")]
    CpuListWithMapping,
    #[error("{0} ranks are past the cap of {MAX_RANKS} in one job")]
    PastJobCap(u64),
    #[error("{0} ranks on one node are past the cap of {MAX_RANKS_PER_NODE}")]
    PastNodeCap(u64),
}

impl Error {
    /// The offers that the refusal is about.
    pub fn hosts(&self) -> &[usize] {
        match self {
            Self::TooFewSlots { hosts, .. } | Self::TooFewCpus { hosts, .. } => hosts,
            Self::TooFewSlotsOnHost { host, .. }
            | Self::TooFewGpusOnHost { host, .. }
            | Self::NoSuchObject { host, .. }
            | Self::NoSuchCpu { host, .. }
            | Self::SharedCpu { host, .. } => std::slice::from_ref(host),
            _ => &[],
        }
    }
}

fn some(count: u64, noun: impl std::fmt::Display) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
