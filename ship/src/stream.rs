//! The stream of blocks that carries the files.
//!
//! The stream is a series of groups. The first block of a group is its index, a list of [`Entry`]s.
//! The contents of its files follow, joined and cut into blocks. A group is either one large file, or
//! small entries whose contents fit in one block. Names and times are only in the index, so a large
//! file that was renamed or touched has the same content blocks as before.

use std::ffi::OsString;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use nix::sys::time::TimeSpec;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

pub(crate) const BLOCK_SIZE: u64 = 512 << 10;
/// A file of more bytes has a group of its own.
pub(crate) const MAX_SMALL_FILE: u64 = 64 << 10;
/// What a file takes on a disk is a multiple of this.
pub(crate) const PAGE_SIZE: u64 = 4096;

/// The first half of a SHA-256 hash.
pub(crate) type Hash = [u8; 16];

pub(crate) fn hash(bytes: &[u8]) -> Hash {
    *digest(&SHA256, bytes).as_ref().first_chunk().expect("SHA-256 has 32 bytes")
}

/// All that a node must know before the first block.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Listing {
    /// The hash and the length of each block, in order.
    pub blocks: Vec<(Hash, u32)>,
    /// About how many bytes the copy takes on a disk.
    pub disk_size: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Relative to the folder that is being filled.
    pub path: OsString,
    pub kind: Kind,
    pub mode: u32,
    /// Seconds and nanoseconds.
    modified: (i64, i64),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Folder,
    Link(OsString),
    File {
        size: u64,
        /// It is a part of a Python environment that may hold the environment's own path.
        may_hold_path: bool,
    },
}

impl Entry {
    pub(crate) fn new(path: OsString, kind: Kind, found: &Metadata) -> Self {
        Self {
            path,
            kind,
            mode: found.mode() & 0o7777,
            modified: (found.mtime(), found.mtime_nsec()),
        }
    }

    pub(crate) fn size(&self) -> u64 {
        if let Kind::File { size, .. } = self.kind { size } else { 0 }
    }

    pub(crate) fn modified(&self) -> TimeSpec {
        TimeSpec::new(self.modified.0, self.modified.1)
    }
}
