//! The Process Management Interfaces that ranks talk to: PMIx, and MPICH's older PMI-1.
//!
//! One [`Server`] per node offers both, since an MPI that misses its own silently makes every
//! process rank 0. It is a state machine without sockets: it takes bytes and gives [`Action`]s.

mod bfrops;
mod fence;
mod gds;
mod pmi1;
pub mod psec;
mod psquash;
mod ptl;
mod request;
mod server;

use serde::{Deserialize, Serialize};

pub use fence::{Fence, Protocol, Record};
pub use gds::{App, JobInfo, Locality};
pub use pmi1::DESCRIPTOR as PMI_DESCRIPTOR;
pub use server::{Action, Cleanup, Client, PeerMessage, Server, Stage};

pub fn frameworks() -> [mca::Listing; 5] {
    [&bfrops::FRAMEWORK, &gds::FRAMEWORK, &psec::FRAMEWORK, &psquash::FRAMEWORK, &ptl::FRAMEWORK]
        .map(mca::Framework::listing)
}

/// The head's choices for the servers on all nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    format: String,
    security: String,
    store: String,
    described_ranks: u32,
}

impl Config {
    pub fn select(settings: &mca::Settings) -> Result<Self, mca::Error> {
        // Clients need not be told of these two, but a choice that rules them out is still wrong.
        ptl::FRAMEWORK.best(settings)?;
        psquash::FRAMEWORK.best(settings)?;
        Ok(Self {
            format: bfrops::FRAMEWORK.best(settings)?.name.to_owned(),
            security: psec::FRAMEWORK.best(settings)?.name.to_owned(),
            store: gds::FRAMEWORK.best(settings)?.name.to_owned(),
            described_ranks: settings.get(&gds::DESCRIBED_RANKS)?.value,
        })
    }
}

/// Bytes that do not follow the protocol. The connection that sent them is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Malformed;

/// How a PMIx request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Success = 0,
    BadParameter = -27,
    NotFound = -46,
    NotSupported = -47,
}
