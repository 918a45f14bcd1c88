//! Networks: what each node is connected to, and what a job needs to use that.
//!
//! The head finds the [`Networks`] that the nodes share. For instant-on, each node then reserves
//! ports there, and all get the one table of [`Endpoints`].

mod endpoints;
mod fabric;
mod infiniband;
mod networks;
mod omnipath;
pub mod pif;
mod tcp;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};

use mca::{Framework, Param, Settings};
use serde::{Deserialize, Serialize};

pub use self::endpoints::Endpoints;
use self::fabric::Fabric;
pub use self::fabric::{Device, Inventory};
pub use self::networks::Networks;
use self::pif::filter::Filter;
pub use self::pif::links::{LinkPolicy, NoInterface};
pub use self::tcp::ReserveError;

/// TCP is no fabric: every node has it.
pub static FRAMEWORK: Framework<Option<&dyn Fabric>> = Framework::new(
    "pnet",
    "The networks that ranks use",
    &[&tcp::COMPONENT, &omnipath::COMPONENT, &infiniband::COMPONENT],
)
.with(&[&INSTANT_ON.declaration, &ROOT.declaration])
.shared_with_libpmix(&["opa", "nvd", "sshot", "usnic", "simptest"]);

static INSTANT_ON: Param<bool> = Param::new(
    "pnet_base_instant_on",
    "false",
    "Whether ranks get endpoints before they start, as with --instant-on",
);
static ROOT: Param<OsString> = Param::new(
    "pnet_base_root",
    "/",
    "The directory that holds sys and dev, for trying out a stored tree",
);

/// The head's choices for all nodes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Config {
    pub is_instant_on: bool,
    filter: Filter,
    fabrics: Vec<String>,
    root: OsString,
    /// Random, and the same for all of a run's jobs.
    key: [u64; 2],
}

impl Config {
    pub fn select(settings: &Settings) -> Result<Self, mca::Error> {
        let (selected, is_instant_on) =
            (FRAMEWORK.select(settings)?, settings.get(&INSTANT_ON)?.value);
        if is_instant_on {
            FRAMEWORK.require(settings, tcp::COMPONENT.name, "instant-on")?;
        }
        Ok(Self {
            is_instant_on,
            filter: tcp::filter(settings)?,
            fabrics: selected
                .iter()
                .filter(|it| it.implementation.is_some())
                .map(|it| it.name.to_owned())
                .collect(),
            root: settings.get(&ROOT)?.value,
            key: [0, 1].map(|half| RandomState::new().hash_one(half)),
        })
    }

    /// Readies this node for the `fabrics` that any of the job's nodes has. Returns the ranks' variables.
    pub fn provide(&self, fabrics: &BTreeSet<String>) -> Vec<(&'static str, OsString)> {
        let present = fabrics.iter().filter_map(|name| FRAMEWORK.component(name)?.implementation);
        present.flat_map(|fabric| fabric.provide(self.key)).collect()
    }
}
