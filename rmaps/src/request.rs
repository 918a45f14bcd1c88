//! The input of placement, and the errors with which it refuses a job.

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

/// The slots and CPUs that one host offers.
#[derive(Clone, Debug)]
pub struct Offer {
    pub topology: Arc<Topology>,
    pub slots: u32,
    /// A limit that holds under oversubscription too.
    pub max_slots: Option<u32>,
    /// The slots are only a default, so the host may be oversubscribed unless the policy forbids
    /// it.
    pub is_elastic: bool,
    /// The launcher runs on this host.
    pub is_launchers: bool,
    /// How many ranks of running jobs the host has. `taken` holds the CPUs that they are bound to.
    pub occupants: u32,
    pub taken: RangeSet,
    /// From `binding=` in a hostfile. It replaces the job's pinning on this host.
    pub pinning: Option<Pinning>,
}

/// The ranks and hosts that one program asks for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Demand {
    /// If this and `ranks_per_node` are both `None`, the program takes all free slots.
    pub ranks: Option<u32>,
    pub ranks_per_node: Option<u32>,
    /// As under Hydra, each host takes its count of ranks in turn. After the last host comes the
    /// first again.
    pub wraps: bool,
    /// The ranks are divided evenly over the hosts, even where fewer hosts could hold them.
    pub uses_all_hosts: bool,
    /// How many threads each rank is expected to run, if more than one.
    pub threads: u32,
    /// The hosts that the program may use. No host appears twice.
    pub hosts: Vec<Claim>,
}

/// A host that a program may use.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Claim {
    /// An index into [`Request::hosts`].
    pub host: usize,
    /// The slot count for this host in the program's own list of hosts, if that gave one.
    pub slots: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    /// `ranks` includes those that earlier programs put on these hosts.
    #[error("{ranks} ranks do not fit in {}", counted(*slots, "slot"))]
    TooFewSlots { ranks: u64, slots: u64, hosts: Vec<usize> },
    #[error("{ranks} ranks are more than the {limit} that max_slots and slots=0 allow")]
    PastMaxSlots { ranks: u64, limit: u64 },
    #[error("{} per node {} not fit in {}", counted(*per_node, "rank"), if *per_node == 1 { "does" } else { "do" }, counted(*free, "free slot"))]
    TooFewSlotsOnHost { per_node: u64, free: u64, host: usize },
    #[error("{ranks} ranks are more than the {available} that the count per node or object gives on {}", counted(*nodes as u64, "node"))]
    TooFewNodes { ranks: u64, available: u64, nodes: usize },
    #[error("no slot is free for program {}", .0.0 + 1)]
    NoFreeSlot(AppId),
    #[error("no host is left once the launcher's own is spared")]
    OnlyLocal,
    #[error("cannot bind {} to {} each: there is room for {available}", counted(*ranks, "rank"), counted((*each).into(), unit))]
    TooFewCpus { ranks: u64, each: u32, unit: Object, available: u64, hosts: Vec<usize> },
    #[error("{ranks} ranks do not fit on {}", counted(*gpus, "GPU"))]
    TooFewGpus { ranks: u64, gpus: u64 },
    #[error("{} with {} each do not fit on {}", counted(*ranks, "rank"), counted((*each).into(), "GPU"), counted((*gpus).into(), "GPU"))]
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
    /// The hosts that the error is about, as indexes into [`Request::hosts`].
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

fn counted(count: u64, noun: impl std::fmt::Display) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
