//! A node's cache: one file for each block, named by its hash.
//!
//! Runs share the cache without a lock. A run makes a hard link to each block that it will use, so no
//! other run can take the block away. The link also updates the block's change time, by which the
//! blocks that were used longest ago are found. Ranks only ever get copies of the bytes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::stream::{Hash, PAGE_SIZE};

pub(crate) struct Cache {
    folder: PathBuf,
    /// In bytes.
    pub limit: u64,
}

impl Cache {
    pub fn new(folder: PathBuf, limit: u64) -> Self {
        Self { folder, limit }
    }

    pub fn path_of(&self, hash: &Hash) -> PathBuf {
        self.folder.join(hex::encode(hash))
    }

    /// Makes `link` a name of the block, and tells whether the cache has it.
    pub fn take(&self, (hash, length): &(Hash, u32), link: &Path) -> bool {
        let path = self.path_of(hash);
        if fs::hard_link(&path, link).is_err() {
            return false;
        }
        // A crash of the host may have cut the file short.
        let is_whole = fs::metadata(link).is_ok_and(|it| it.len() == u64::from(*length));
        if !is_whole {
            _ = [&path, link].map(fs::remove_file);
        }
        is_whole
    }

    /// Moves a complete file into the cache. An error only means that the block is sent again next time.
    pub fn add(&self, hash: &Hash, file: &Path) {
        _ = fs::rename(file, self.path_of(hash));
    }

    /// Removes the oldest blocks until `to_add` more bytes are within the limit, and at least
    /// `to_free` bytes have come free. Blocks that a run is about to use stay.
    pub fn trim(&self, to_add: u64, to_free: u64) {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let describe = |entry: fs::DirEntry| {
            let found = entry.metadata().ok()?;
            let size = found.len().next_multiple_of(PAGE_SIZE);
            Some((found.ctime(), found.ctime_nsec(), size, found.nlink(), entry.file_name()))
        };
        let mut blocks = Vec::from_iter(entries.filter_map(describe));
        let total: u64 = blocks.iter().map(|&(_, _, size, ..)| size).sum();
        let mut excess = (total + to_add).saturating_sub(self.limit).max(to_free);
        blocks.sort_unstable();
        for (_, _, size, links, name) in blocks {
            if excess > 0 && links == 1 && fs::remove_file(self.folder.join(name)).is_ok() {
                excess = excess.saturating_sub(size);
            }
        }
    }
}
