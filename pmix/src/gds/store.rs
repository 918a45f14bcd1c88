//! The key-values that a job's PMIx ranks have committed. They are kept and served unparsed.

use std::collections::HashMap;

use bytes::Bytes;
use rmaps::Rank;

use crate::bfrops::Packer;

/// All that one rank has put: a client sends everything again with each commit.
#[derive(Clone, Debug, Default)]
pub(crate) struct Committed {
    /// For ranks on its own node.
    pub local: Bytes,
    /// For the others.
    pub remote: Bytes,
}

#[derive(Debug, Default)]
pub(crate) struct Store {
    /// From this node's ranks.
    pub own: HashMap<Rank, Committed>,
    /// From other nodes, through a fence or a fetch.
    pub copies: HashMap<Rank, Bytes>,
}

impl Store {
    /// The copy of a remote rank's data, unless it lacks `key`, which may have been put since.
    pub fn copy_with(&self, rank: Rank, key: &[u8]) -> Option<&Bytes> {
        let mut packed = Packer::default();
        packed.one().string(key);
        let has_key =
            |copy: &&Bytes| key.is_empty() || memchr::memmem::find(copy, &packed.0).is_some();
        self.copies.get(&rank).filter(has_key)
    }
}
