//! What a mapper is asked, and what it answers.

use crate::{AppId, Layout};

/// The most ranks in one job.
pub const MAX_RANKS: u32 = 1 << 24;
/// PMIx counts a node's ranks in 16 bits.
pub(crate) const MAX_RANKS_PER_NODE: u32 = u16::MAX as u32;

#[derive(Debug)]
pub struct Request<'a> {
    pub hosts: &'a [Offer],
    pub apps: &'a [Demand],
    /// Whether a host may take more ranks than it has slots.
    pub oversubscribe: bool,
}

/// The room on one host.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    pub slots: u32,
    /// A limit that holds under oversubscription too.
    pub max_slots: Option<u32>,
}

/// The room that one program asks for.
#[derive(Clone, Debug)]
pub struct Demand {
    /// With neither count, the program takes the free slots.
    pub ranks: Option<u32>,
    pub ranks_per_node: Option<u32>,
    /// The hosts that it may use, as distinct indexes into the offers.
    pub hosts: Vec<usize>,
}

#[derive(Debug)]
pub struct Placement {
    pub layout: Layout,
    /// For each node of the layout, the index of its offer. Hosts without ranks are left out.
    pub hosts: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// `ranks` includes those that earlier programs put on these hosts.
    #[error("{ranks} ranks do not fit in {slots} slot{}", if *slots == 1 { "" } else { "s" })]
    TooFewSlots { ranks: u64, slots: u64, hosts: Vec<usize> },
    #[error("{ranks} ranks are more than the {limit} that max_slots and slots=0 allow")]
    PastMaxSlots { ranks: u64, limit: u64 },
    #[error("{per_node} ranks per node do not fit in {free} free slot{}", if *free == 1 { "" } else { "s" })]
    TooFewSlotsOnHost { per_node: u32, free: u32, host: usize },
    #[error("{ranks} ranks at {per_node} per node need {} nodes, not {nodes}", ranks.div_ceil(*per_node))]
    TooFewNodes { ranks: u32, per_node: u32, nodes: usize },
    #[error("no slot is free for program {}", .0.0 + 1)]
    NoFreeSlot(AppId),
    #[error("{0} ranks are past the cap of {MAX_RANKS} in one job")]
    PastJobCap(u64),
    #[error("{0} ranks on one node are past the cap of {MAX_RANKS_PER_NODE}")]
    PastNodeCap(u64),
}
