//! The key-values that a job's PMIx ranks have posted. They are kept unparsed, in format v41.

use std::collections::HashMap;

use bytes::Bytes;
use rmaps::Rank;

use crate::bfrops::{Data, Format, Packer, code};

/// All that one rank has put.
#[derive(Clone, Debug, Default)]
pub(crate) struct Committed {
    /// For ranks on its own node.
    pub local: Bytes,
    /// For ranks on other nodes.
    pub remote: Bytes,
}

#[derive(Debug, Default)]
pub(crate) struct Store {
    /// From this node's ranks.
    pub own: HashMap<Rank, Committed>,
    /// From other nodes, through a fence or a fetch.
    pub copies: HashMap<Rank, Bytes>,
    /// What a rank brought to the group with this context. It outlasts the group.
    pub brought: HashMap<(Rank, u64), Bytes>,
    pub is_open_mpis: bool,
    /// A fence should have collected the data of other nodes, but was too large.
    pub is_on_demand: bool,
}

impl Store {
    pub fn commit(&mut self, rank: Rank, local: Option<Bytes>, remote: Option<Bytes>) {
        // Open MPI's ranks post which point-to-point layer they chose, or their transports' addresses.
        let is_from_open_mpi = |data: &Bytes| {
            [b"btl.", b"pml.", b"mtl."]
                .iter()
                .any(|stem| memchr::memmem::find(data, *stem).is_some())
        };
        self.is_open_mpis = self.is_open_mpis || local.iter().chain(&remote).any(is_from_open_mpi);
        let committed = self.own.entry(rank).or_default();
        committed.local = local.unwrap_or(committed.local.clone());
        committed.remote = remote.unwrap_or(committed.remote.clone());
    }

    /// Whether a rank is known here to have committed `key`. An empty key matches any commit.
    pub fn has(&self, rank: Rank, key: &[u8]) -> bool {
        let own = self.own.get(&rank).into_iter().flat_map(|it| [&it.local, &it.remote]);
        own.chain(self.copies.get(&rank)).any(|data| key.is_empty() || has_key(data, key))
    }
}

/// Whether a rank's committed `data` has the key.
pub(crate) fn has_key(data: &[u8], key: &[u8]) -> bool {
    let needle = Packer::new(Format::V41).item(code::STRING, &Data::text(key)).finish();
    memchr::memmem::find(data, &needle).is_some()
}
