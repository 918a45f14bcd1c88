//! Resource mapping: which rank runs where, and on which CPUs.
//!
//! [`place`] is a pure function. It takes what the programs ask for and what the hosts offer, and
//! returns a compact [`Placement`]. For each program it decides how many ranks each host gets
//! (`shares`), maps them to the host's objects and binds them (`host_state`), and numbers them
//! (`ranking`). Hydra's and Intel MPI's bindings are applied after that (`pinning`).
//!
//! This crate also defines the ids that all other crates use.

mod assignment;
mod core_kinds;
mod fallback;
mod host_state;
mod ids;
mod layout;
mod listed;
mod mapper;
mod node_ranks;
pub mod pgpu;
mod pinning;
mod placement;
mod policy;
mod ranges;
mod ranking;
mod request;
mod rules;
mod shares;
#[cfg(test)]
mod tests;
mod topology;
mod values;

pub use assignment::{Assignment, FileError, parse_rank_map, read_rankfile};
pub use fallback::place;
pub use ids::{AppId, DaemonId, JobId, MAX_RANKS, NodeId, Proc, Rank};
pub use layout::{Block, Layout, RankLocation};
pub use node_ranks::NodeRanks;
pub use pinning::{BadVariable, Domain, IntelPinning, Pinning};
pub use placement::{Binding, Bindings, Placement};
pub use policy::{FRAMEWORK, Policy};
pub use ranges::RangeSet;
pub use request::{Claim, Demand, Error, Offer, Request};
pub use topology::{Object, Topology, hwloc};
pub use values::Mapping;
