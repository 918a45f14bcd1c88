//! The generalized data store: what ranks are told about their job, and what they post for others.

mod job_info;
mod store;

pub use job_info::{App, JobInfo, Locality, Origin};
pub(crate) use store::{Store, has_key};

/// The name also tells clients to keep what they get in a hash table of their own.
pub(crate) static FRAMEWORK: mca::Framework<()> = mca::Framework::new(
    "gds",
    "PMIx's data store",
    &[&mca::Component::new("hash", "A table in each client", ())
        .with(&[&DESCRIBED_RANKS.declaration, &COLLECTED_RANKS.declaration])],
)
.shared_with_libpmix(&["hash", "ds12", "ds21", "shmem", "shmem2", "shmem3"]);

/// libpmix 4.2.2 does not ask the server for another rank's host, so it has to be told up front.
/// That costs each rank memory for every other, which a large job cannot afford.
pub(crate) static DESCRIBED_RANKS: mca::Param<u32> = mca::Param::new(
    "gds_hash_described_ranks",
    "4096",
    "The size of job up to which every rank is told the place of every other",
);

/// A fence that collects sends the data of all ranks to all nodes, which grows with the square of the job.
pub(crate) static COLLECTED_RANKS: mca::Param<u32> = mca::Param::new(
    "gds_hash_collected_ranks",
    "8192",
    "The most ranks whose data a fence collects. In a larger fence, data is fetched when a rank asks for it",
);
