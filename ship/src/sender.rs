//! Cutting the files into blocks, and reading a block when a node needs it.
//!
//! The hashes are remembered in the cache of the sender's own host. A file that has not changed since
//! the last run is read only if a node lacks it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use serde::Serialize;

use crate::error::{Error, Notice};
use crate::scan::{Shipment, Version, scan, version};
use crate::stream::{BLOCK_SIZE, Entry, Hash, Listing, MAX_SMALL_FILE, PAGE_SIZE, hash};

/// About one name in this many ends a group. The names decide, and not a count, so that a new file
/// changes only its own group.
const USUAL_GROUP: u64 = 128;
const MAX_GROUP: usize = 1024;
/// A file that changed within this many seconds may change again and keep its change time, because
/// file times advance in steps.
const TIME_STEP: i64 = 2;

/// The hashes of a group's content blocks, by the hash of its files' versions.
type KnownHashes = HashMap<Hash, Vec<Hash>>;

pub struct Sender {
    pub listing: Arc<Listing>,
    pub notice: Option<Notice>,
    groups: Vec<Group>,
    /// For each block, its group and its offset in the contents. An index has no offset.
    places: Vec<(usize, Option<u64>)>,
}

#[derive(Default)]
struct Group {
    index: Bytes,
    /// The files that are not empty, each with its size.
    files: Vec<(PathBuf, u64)>,
    versions: Vec<Version>,
    size: u64,
    /// One of the files changed so recently that its version proves nothing.
    is_recent: bool,
}

impl Sender {
    pub fn new(shipment: &Shipment) -> Result<Self, Error> {
        let store = shipment.storage.open().ok();
        let skipped = store.iter().map(|it| &*it.path).chain(shipment.destination.as_deref());
        let skipped = skipped.chain(shipment.secrets.iter().map(PathBuf::as_path));
        let (groups, disk_size, notice) = find_groups(shipment, &Vec::from_iter(skipped))?;

        let sources = shipment.sources.iter().map(|it| it.from.as_os_str().as_bytes());
        let key = hash(&encode(&Vec::from_iter(sources)));
        let record = store.as_ref().and_then(|it| fs::read(it.cache.path_of(&key)).ok());
        let known: KnownHashes =
            record.and_then(|it| postcard::from_bytes(&it).ok()).unwrap_or_default();

        let (mut blocks, mut places, mut learnt) = (Vec::new(), Vec::new(), KnownHashes::new());
        for (number, group) in groups.iter().enumerate() {
            blocks.push((hash(&group.index), group.index.len() as u32));
            places.push((number, None));
            let offsets = (0..group.size).step_by(BLOCK_SIZE as usize);
            let versions = hash(&encode(&group.versions));
            let hashes = match known.get(&versions) {
                Some(hashes) => hashes.clone(),
                None => {
                    let hash_at = |offset| group.read(offset).map(|(bytes, _)| hash(&bytes));
                    offsets.clone().map(hash_at).collect::<Result<_, _>>()?
                }
            };
            for (offset, &hash) in offsets.zip(&hashes) {
                blocks.push((hash, (group.size - offset).min(BLOCK_SIZE) as u32));
                places.push((number, Some(offset)));
            }
            learnt.extend((!group.is_recent).then_some((versions, hashes)));
        }
        if let Some(store) = store.filter(|_| learnt != known) {
            let part = store.cache.path_of(&hash(shipment.relocation.name.as_bytes()));
            if fs::write(&part, encode(&learnt)).is_ok() {
                store.cache.add(&key, &part);
            }
            store.cache.trim(0, 0);
        }
        Ok(Self { listing: Listing { blocks, disk_size }.into(), notice, groups, places })
    }

    /// Nodes trust the hash of a block. So it is checked again if a file may have changed.
    pub fn read(&self, block: u32) -> Result<Bytes, Error> {
        let (group, offset) = self.places[block as usize];
        let group = &self.groups[group];
        let Some(offset) = offset else { return Ok(group.index.clone()) };
        let (bytes, changed) = group.read(offset)?;
        let is_certain = changed.is_none() && !group.is_recent;
        if is_certain || hash(&bytes) == self.listing.blocks[block as usize].0 {
            return Ok(bytes.into());
        }
        Err(Error::Changed(changed.unwrap_or(&group.files[0].0).display().to_string()))
    }
}

impl Group {
    /// Returns one block, and a file of it whose version is not the one that was scanned.
    fn read(&self, offset: u64) -> Result<(Vec<u8>, Option<&PathBuf>), Error> {
        let mut bytes = vec![0; (self.size - offset).min(BLOCK_SIZE) as usize];
        let (mut done, mut changed) = (0, None);
        for ((path, size), scanned) in self.files.iter().zip(&self.versions) {
            let part = &mut bytes[done..][..(size - offset).min(BLOCK_SIZE) as usize];
            done += part.len();
            let read = File::open(path)
                .and_then(|file| file.read_exact_at(part, offset).and_then(|()| file.metadata()));
            let found = read.map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => Error::Changed(path.display().to_string()),
                _ => Error::at(Error::Unreadable, path)(error),
            })?;
            changed = changed.or((version(&found) != *scanned).then_some(path));
        }
        Ok((bytes, changed))
    }
}

/// Also returns about how much of a disk the files take.
fn find_groups(
    shipment: &Shipment,
    skipped: &[&std::path::Path],
) -> Result<(Vec<Group>, u64, Option<Notice>), Error> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64;
    let (mut groups, mut disk_size) = (Vec::new(), 0);
    let mut end_group = |entries: &mut Vec<Entry>, group: &mut Group| {
        if !entries.is_empty() {
            let index = encode(&std::mem::take(entries)).into();
            groups.push(Group { index, ..std::mem::take(group) });
        }
    };
    let (mut entries, mut group) = (Vec::new(), Group::default());
    let notice = scan(shipment, skipped, |entry, path, version @ (.., changed, _)| {
        let (size, mut hasher) = (entry.size(), DefaultHasher::new());
        hasher.write(entry.path.as_bytes());
        if size > MAX_SMALL_FILE || group.size + size > BLOCK_SIZE || entries.len() == MAX_GROUP {
            end_group(&mut entries, &mut group);
        }
        entries.push(entry);
        if size > 0 {
            group.files.push((path, size));
            group.versions.push(version);
            group.size += size;
            group.is_recent |= changed >= now - TIME_STEP;
            disk_size += size.next_multiple_of(PAGE_SIZE);
        }
        if size > MAX_SMALL_FILE || hasher.finish().is_multiple_of(USUAL_GROUP) {
            end_group(&mut entries, &mut group);
        }
    })?;
    end_group(&mut entries, &mut group);
    Ok((groups, disk_size, notice))
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("all lengths are known")
}
