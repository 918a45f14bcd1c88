//! The user's private folder on a node, which holds the cache and the copies.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access, geteuid};
use pfexec::ShippedCopy;
use serde::{Deserialize, Serialize};

use crate::cache::Cache;
use crate::error::{Error, reason};

/// The folder of a copy in which ranks start.
pub const WORK: &str = "work";
const COPIES: &str = "copies";
const CACHE: &str = "cache";
/// An empty executable file, which shows whether the file system allows programs.
const PROBE: &str = "probe";

/// Where the private folder may be on any node, and how large its cache may grow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Storage {
    pub places: Vec<String>,
    pub cache_size: u64,
}

pub(crate) struct Store {
    pub path: PathBuf,
    pub cache: Cache,
}

impl Storage {
    /// Makes the private folder in the first place where that works.
    pub(crate) fn open(&self) -> Result<Store, Error> {
        let mut failures = Vec::new();
        for place in &self.places {
            let path = path_in(place);
            match prepare(&path) {
                Ok(()) => {
                    return Ok(Store {
                        cache: Cache::new(path.join(CACHE), self.cache_size),
                        path,
                    });
                }
                Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                    return Err(Error::at(Error::Unwritable, &path)(error));
                }
                Err(error) => failures.push(format!("{}: {}", path.display(), reason(&error))),
            }
        }
        Err(Error::NoPlace(failures.join("; ")))
    }
}

fn path_in(place: &str) -> PathBuf {
    Path::new("/").join(place).join(format!("prun-files-{}", geteuid()))
}

fn is_private(path: &Path) -> bool {
    let found = fs::symlink_metadata(path);
    found.is_ok_and(|it| it.is_dir() && it.uid() == geteuid().as_raw() && it.mode() & 0o77 == 0)
}

fn prepare(path: &Path) -> io::Result<()> {
    let make = |path: &Path| match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => made,
    };
    make(path)?;
    if !is_private(path) {
        return Err(io::Error::other("it is not a folder that only you can use"));
    }
    make(&path.join(COPIES))?;
    make(&path.join(CACHE))?;
    OpenOptions::new().append(true).create(true).mode(0o700).open(path.join(PROBE))?;
    access(&path.join(PROBE), AccessFlags::X_OK)
        .map_err(|_| io::Error::other("its file system is mounted noexec"))
}

impl Store {
    /// Removes the copies without results that no run uses.
    pub fn remove_unused_copies(&self) {
        unused_copies(&self.path).for_each(|(copy, _lock)| _ = copy.remove_unless_written());
    }

    /// Makes the folder of a new copy. It has the same path on all nodes, unless they share the
    /// file system. Then `node` tells their copies apart.
    pub fn create_copy(&self, name: &str, node: u32) -> io::Result<ShippedCopy> {
        let make = |name: &str| {
            let path = self.path.join(COPIES).join(name);
            fs::create_dir(&path).map(|()| ShippedCopy(path))
        };
        let numbered = (node..).map(|number| make(&format!("{name}-{number}")));
        let is_taken = |error: &io::Error| error.kind() == io::ErrorKind::AlreadyExists;
        let mut tries = std::iter::once(make(name)).chain(numbered);
        tries.find(|made| !made.as_ref().is_err_and(is_taken)).expect("some number is free")
    }
}

/// Each with its lock. Those without results were left by a crash of the host.
fn unused_copies(store: &Path) -> impl Iterator<Item = (ShippedCopy, File)> + use<> {
    let entries = fs::read_dir(store.join(COPIES)).into_iter().flatten().flatten();
    let copies = entries.map(|entry| ShippedCopy(entry.path()));
    copies.filter_map(|copy| copy.lock_if_unused().map(|lock| (copy, lock)))
}

/// This host's copies that have results and belong to no running job.
pub fn kept_copies(places: &[String]) -> impl Iterator<Item = ShippedCopy> {
    let stores = places.iter().map(|place| path_in(place)).filter(|path| is_private(path));
    let unused = stores.flat_map(|store| unused_copies(&store));
    unused.filter_map(|(copy, _lock)| copy.remove_unless_written().then_some(copy))
}
