//! The messages by which files reach the nodes before a run's first job, and results come back after
//! its last.
//!
//! ```text
//! client          head            node
//!   <- Scan
//!   Scanned ->     Offer ->
//!                                <- Wants
//!   <- Read
//!   Block ->       Block ->      <- Reached ... Ready
//!                  Check ->      <- Kept or Removed
//!                  Fetch ->      <- Piece
//!   <- Store
//!   Stored ->      Remove ->     <- Removed
//! ```

use std::sync::Arc;

use bytes::Bytes;
use rmaps::{DaemonId, RangeSet};
use serde::{Deserialize, Serialize};
use ship::{Error, Listing, Notice, Piece, Relocation, Storage};

/// A node reports its progress each time that it has unpacked this much, as a sum of [`block_cost`].
/// So the head's window must be at least as large.
pub const REPORT_INTERVAL: u64 = 1 << 20;

/// How much of the window a block takes, including its overhead.
pub fn block_cost(listing: &Listing, block: u32) -> u64 {
    u64::from(listing.blocks[block as usize].1) + 1024
}

/// From the head to a node. A node that has no copy for the run ignores all but an offer to it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ShipDown {
    Offer(Arc<Offer>),
    /// Blocks come in order. A node also gets some that it has not asked for.
    Block(u32, Bytes),
    /// No process of the run is left. Remove the copy, unless ranks have written in it.
    Check,
    Fetch,
    /// All results have been stored.
    Remove,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Offer {
    /// The ids of the daemons that are to make a copy.
    pub daemons: RangeSet,
    pub listing: Arc<Listing>,
    pub relocation: Arc<Relocation>,
    pub storage: Storage,
    /// What ranks write in the copy will be fetched.
    pub collects: bool,
}

/// From a node to the head.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ShipUp {
    /// The blocks that the node's cache lacks.
    Wants(RangeSet),
    /// All blocks before this one have been unpacked.
    Reached(u32),
    /// The copy is complete. The text tells the user where ranks start in it.
    Ready(String),
    Kept,
    Removed,
    Piece(Piece),
    Failed(Error),
}

/// From the head to the run's client, which has the originals and stores the results.
#[derive(Debug, Serialize, Deserialize)]
pub enum ShipRequest {
    Scan,
    Read(u32),
    /// How many bytes all nodes have unpacked, out of how many. `None` ends the display.
    Progress(Option<(u64, u64)>),
    /// Results of the daemon, whose host has this name.
    Store(DaemonId, String, Piece),
}

/// From the client to the head.
#[derive(Debug, Serialize, Deserialize)]
pub enum ShipReply {
    Scanned(Arc<Listing>),
    Block(u32, Bytes),
    /// The answer to a scan or a read that has failed.
    Failed(Error),
    /// The value tells whether it was the daemon's last piece.
    Stored(DaemonId, Result<bool, Error>),
    Notice(Notice),
}
