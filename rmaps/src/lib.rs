//! Resource mapping: which rank runs where.
//!
//! Placement is a pure function from what the programs ask and what the hosts offer to a compact
//! [`Layout`]. This crate also owns the ids that all the others use.

mod by_slot;
mod ids;
mod layout;
mod request;
mod topology;

pub use ids::{AppId, JobId, NodeId, Proc, Rank};
pub use layout::{Block, Layout, Seat};
pub use request::{Demand, Error, MAX_RANKS, Offer, Placement, Request};
pub use topology::Topology;

/// Places a job's ranks.
pub type Mapper = fn(&Request<'_>) -> Result<Placement, Error>;

pub static FRAMEWORK: mca::Framework<Mapper> =
    mca::Framework::new("rmaps", "Placing ranks", &[&by_slot::COMPONENT]);
