//! Sending files to nodes that share no file system, and bringing results back.
//!
//! The [`Sender`] turns the files into a stream of blocks, which are named by their hashes in a
//! [`Listing`]. On each node an [`Unpacker`] takes the blocks that its cache has, asks for the
//! others, and makes the run's copy. A [`Relocation`] then leads the ranks to that copy. At the end a
//! [`ResultReader`] on the node passes what the ranks wrote to a [`Collector`].
//!
//! Nearly all calls block. This crate does not know how the blocks travel.

mod cache;
mod collect;
mod error;
mod folder;
mod libraries;
mod relocation;
mod scan;
mod sender;
mod store;
mod stream;
#[cfg(test)]
mod tests;
mod unpack;

use mca::{Component, Framework, List, Param};

pub use self::collect::{Collector, Piece, ResultReader};
pub use self::error::{Error, Notice};
pub use self::libraries::libraries;
pub use self::relocation::{Relocation, mirrored};
pub use self::scan::{Shipment, Source};
pub use self::sender::Sender;
pub use self::store::{Storage, WORK, kept_copies};
pub use self::stream::Listing;
pub use self::unpack::Unpacker;

pub static FRAMEWORK: Framework<()> = Framework::new("ship", "Sending files to nodes", &[&TREE])
    .with(&[&DIRS.declaration, &CACHE_SIZE.declaration, &SYSTEM_DIRS.declaration]);

static TREE: Component<()> = Component::new("tree", "Files travel over prun's own links", ());

pub static DIRS: Param<List> = Param::new(
    "ship_base_dirs",
    "/var/tmp,/tmp",
    "Places for the copies and the cache. Each node uses the first in which it can write and execute",
);
pub static CACHE_SIZE: Param<u64> =
    Param::new("ship_base_cache_size", "10g", "The most bytes that each node's cache holds");
pub static SYSTEM_DIRS: Param<List> = Param::new(
    "ship_base_system_dirs",
    "/lib,/lib32,/lib64,/usr/lib,/usr/lib32,/usr/lib64",
    "--preload-binary sends no library that is below one of these folders",
);
