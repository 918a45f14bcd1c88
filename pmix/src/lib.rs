//! The Process Management Interfaces that ranks talk to: PMIx, and the older PMI-1 and PMI-2.
//!
//! One [`Server`] per node offers all, since an MPI that misses its own silently makes every
//! process rank 0. It is a state machine without sockets: it takes bytes and gives [`Action`]s.
//! What spans nodes is the head's to settle, through [`Report`]s and [`Order`]s.

mod bfrops;
mod fence;
mod gds;
mod hold;
mod messages;
mod pcompress;
mod pmi;
mod preg;
pub mod psec;
mod psquash;
mod ptl;
mod request;
mod selections;
mod server;
mod watch;

use serde::{Deserialize, Serialize};

use self::bfrops::Format;
pub use self::fence::{Fence, FenceData, Purpose};
pub use self::gds::{App, JobInfo, Locality, Origin};
pub use self::hold::{Hold, MissedHold};
pub use self::messages::*;
pub use self::pmi::DESCRIPTOR as PMI_DESCRIPTOR;
pub use self::selections::correct_selections;
pub use self::server::{Action, Activity, Cleanup, Client, Server, Stage, TopologyXml, rendezvous};
pub use self::watch::{Monitor, Watch};

pub fn frameworks() -> [mca::Listing; 7] {
    [
        bfrops::FRAMEWORK.listing(),
        gds::FRAMEWORK.listing(),
        pcompress::FRAMEWORK.listing(),
        preg::FRAMEWORK.listing(),
        psec::FRAMEWORK.listing(),
        psquash::FRAMEWORK.listing(),
        ptl::FRAMEWORK.listing(),
    ]
}

/// The head's choices for the servers on all nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    formats: Vec<Format>,
    maps: preg::Form,
    compressor: pcompress::Compressor,
    security: String,
    store: String,
    described_ranks: u32,
    collected_ranks: u32,
    /// What was given for `--map-by`.
    map_by: String,
}

impl Config {
    pub fn select(settings: &mca::Settings) -> Result<Self, mca::Error> {
        // Clients need not be told of these, but a choice that rules them out is still wrong.
        ptl::FRAMEWORK.best(settings)?;
        bfrops::FRAMEWORK.best(settings)?;
        let codings = psquash::FRAMEWORK.select(settings)?;
        let mut formats =
            Vec::from_iter(bfrops::FRAMEWORK.select(settings)?.iter().map(|it| it.implementation));
        formats.retain(|format| codings.iter().any(|it| it.implementation == format.coding()));
        if formats.is_empty() {
            return Err(psquash::FRAMEWORK.nothing_selected(settings));
        }
        let mut of_placement = rmaps::FRAMEWORK.listing().params.iter();
        let map_by = of_placement.find(|it| it.name == "rmaps_base_mapping_policy");
        let map_by = map_by.map(|it| settings.text(it).to_text().value).filter(|it| !it.is_empty());
        Ok(Self {
            map_by: map_by.unwrap_or_else(|| "default".into()),
            formats,
            maps: preg::FRAMEWORK.best(settings)?.implementation,
            compressor: pcompress::Compressor::select(settings)?,
            security: psec::FRAMEWORK.best(settings)?.name.to_owned(),
            store: gds::FRAMEWORK.best(settings)?.name.to_owned(),
            described_ranks: settings.get(&gds::DESCRIBED_RANKS)?.value,
            collected_ranks: settings.get(&gds::COLLECTED_RANKS)?.value,
        })
    }
}

/// Bytes that do not follow the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Malformed;

/// How a request ended, in PMIx's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Success = 0,
    Failure = -1,
    /// A participant has ended.
    ProcAborted = -7,
    Timeout = -24,
    BadParameter = -27,
    NotFound = -46,
    NotSupported = -47,
    DuplicateKey = -53,
}
