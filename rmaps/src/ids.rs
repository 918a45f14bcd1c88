//! A type for each kind of id, so that they cannot be mixed up, and the limits on ranks.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The most ranks in one job.
pub const MAX_RANKS: u32 = 1 << 24;
/// PMIx counts a node's ranks in 16 bits.
pub(crate) const MAX_RANKS_PER_NODE: u32 = u16::MAX as u32;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u32);

        impl $name {
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id! {
    /// One of a run's jobs, counted from 1.
    JobId
}
id! {
    /// One of the programs that `:` joins into a job, counted from 0.
    AppId
}
id! {
    /// A process's number in its job, counted from 0.
    Rank
}
id! {
    /// One of the nodes on which a job has ranks, counted from 0.
    NodeId
}

id! {
    /// One of a run's daemons. Unlike a [`NodeId`] it is known before placement, and outlasts a job.
    DaemonId
}

impl JobId {
    /// The job on the command line. All other jobs are spawned.
    pub const FIRST: Self = Self(1);
    /// Not a real job. Its ranks stand for the tools that have connected.
    pub const TOOLS: Self = Self(0);
}

/// A rank of a particular job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Proc {
    pub job: JobId,
    pub rank: Rank,
}
