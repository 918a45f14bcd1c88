//! Making a run's copy on a node, block by block, from the cache and from what is sent.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sys::statvfs::statvfs;
use pfexec::{Leftover, Session, ShippedCopy};

use crate::error::Error;
use crate::folder::{Folder, set_mode_and_time};
use crate::relocation::Relocation;
use crate::store::{Storage, Store, WORK};
use crate::stream::{Entry, Kind, Listing, MAX_SMALL_FILE, PAGE_SIZE};

pub struct Unpacker {
    pub copy: ShippedCopy,
    /// For each block, whether it must be sent.
    pub is_missing: Vec<bool>,
    listing: Arc<Listing>,
    relocation: Arc<Relocation>,
    session: Session,
    store: Store,
    /// How many more bytes this run may add to the cache.
    cache_room: u64,
    top: Folder,
    /// The files of the present group whose contents have not come yet.
    awaited: VecDeque<Entry>,
    /// The large file that is being written, and how many of its bytes are still to come.
    large: Option<(File, u64)>,
    /// They get their modes and times last, when nothing more is made in them.
    folders: Vec<Entry>,
    _lock: File,
}

impl Unpacker {
    /// Makes an empty copy, which is removed with the `session` unless ranks write in it. `node` is
    /// a number that no other node of the run has.
    pub fn new(
        (listing, relocation): (Arc<Listing>, Arc<Relocation>),
        storage: &Storage,
        session: &Session,
        node: u32,
    ) -> Result<Self, Error> {
        let store = storage.open()?;
        let place = store.path.clone();
        let unwritable = Error::at(Error::Unwritable, &place);
        store.remove_unused_copies();
        let create = || {
            let copy = store.create_copy(&relocation.name, node)?;
            session.register(Leftover::ShippedCopy, &copy.0);
            let (lock, top) = begin(&copy).inspect_err(|_| copy.remove())?;
            Ok((copy, lock, top))
        };
        let (copy, lock, top) = session.while_open(create).map_err(&unwritable)?;
        let is_missing = (listing.blocks.iter().enumerate())
            .map(|(number, block)| !store.cache.take(block, &block_path(&copy, number)));
        let is_missing = Vec::from_iter(is_missing);
        let cache_room = make_room(&store, &listing, &is_missing).inspect_err(|_| copy.remove())?;
        Ok(Self {
            copy,
            is_missing,
            listing,
            relocation,
            session: session.clone(),
            store,
            cache_room,
            top,
            awaited: VecDeque::new(),
            large: None,
            folders: Vec::new(),
            _lock: lock,
        })
    }

    /// It must be called for each block in turn. `sent` holds the block if it was missing.
    pub fn unpack(&mut self, block: usize, sent: Option<&[u8]>) -> Result<(), Error> {
        self.write(|this| this.try_unpack(block, sent))
    }

    /// After this, ranks may start.
    pub fn finish(&mut self) -> Result<(), Error> {
        self.store.cache.trim(0, 0);
        self.write(|this| {
            for entry in this.folders.drain(..).rev() {
                set_mode_and_time(this.top.enter(&entry.path)?, &entry)?;
            }
            this.copy.seal()
        })
    }

    /// The copy does not change once the session's removal has begun.
    fn write(&mut self, change: impl FnOnce(&mut Self) -> io::Result<()>) -> Result<(), Error> {
        let changed = self.session.clone().while_open(|| change(self));
        changed.map_err(Error::at(Error::Unwritable, &self.store.path))
    }

    fn try_unpack(&mut self, block: usize, sent: Option<&[u8]>) -> io::Result<()> {
        let (path, (hash, length)) = (block_path(&self.copy, block), self.listing.blocks[block]);
        let cost = u64::from(length).next_multiple_of(PAGE_SIZE);
        let mut cached = match sent {
            None => Some(File::open(&path).and_then(|it| fs::remove_file(&path).map(|()| it))?),
            Some(bytes) if cost <= self.cache_room => {
                let mut file = File::create_new(&path)?;
                file.write_all(bytes)?;
                self.store.cache.add(&hash, &path);
                self.cache_room -= cost;
                file.rewind()?;
                Some(file)
            }
            Some(_) => None,
        };
        if let Some(entry) = self.awaited.front().filter(|it| it.size() > MAX_SMALL_FILE) {
            let (mut file, left) = match self.large.take() {
                Some(large) => large,
                None => (self.top.create_file(&entry.path)?, entry.size()),
            };
            match &mut cached {
                // This shares the data between the two files if the file system can.
                Some(cached) => _ = io::copy(cached, &mut file)?,
                None => file.write_all(sent.unwrap_or_default())?,
            }
            match left.saturating_sub(length.into()) {
                0 => set_mode_and_time(&file, entry).map(|()| self.awaited.clear())?,
                left => self.large = Some((file, left)),
            }
            return Ok(());
        }
        let mut read = Vec::new();
        if let (None, Some(cached)) = (sent, &mut cached) {
            cached.read_to_end(&mut read)?;
        }
        let mut bytes = sent.unwrap_or(&read);
        if self.awaited.is_empty() {
            return self.read_index(bytes);
        }
        while let Some(entry) = self.awaited.pop_front() {
            let content = bytes.split_off(..entry.size() as usize);
            self.write_small(&entry, content.ok_or(io::ErrorKind::InvalidData)?)?;
        }
        Ok(())
    }

    fn read_index(&mut self, bytes: &[u8]) -> io::Result<()> {
        for entry in postcard::from_bytes::<Vec<Entry>>(bytes).map_err(io::Error::other)? {
            match &entry.kind {
                Kind::Folder => self.top.enter(&entry.path).map(|_| self.folders.push(entry))?,
                Kind::Link(target) => self.top.create_link(&entry.path, target, &entry)?,
                Kind::File { size: 0, .. } => self.write_small(&entry, &[])?,
                Kind::File { .. } => self.awaited.push_back(entry),
            }
        }
        Ok(())
    }

    fn write_small(&mut self, entry: &Entry, content: &[u8]) -> io::Result<()> {
        let mut file = self.top.create_file(&entry.path)?;
        file.write_all(&relocated(entry, content, &self.relocation, &self.copy.0))?;
        set_mode_and_time(&file, entry)
    }
}

/// Returns the lock and the top folder of the empty copy.
fn begin(copy: &ShippedCopy) -> io::Result<(File, Folder)> {
    let lock = copy.begin()?;
    fs::create_dir(copy.0.join(WORK))?;
    Ok((lock, Folder::open(&copy.0)?))
}

/// The run's own name for a block, while it is being written or waits for its turn.
fn block_path(copy: &ShippedCopy, block: usize) -> PathBuf {
    copy.private_folder().join(block.to_string())
}

/// Changes the shipped folder's path in the text files of a Python environment, and in the first line
/// of any other script.
fn relocated<'a>(
    entry: &Entry,
    content: &'a [u8],
    relocation: &Relocation,
    copy: &Path,
) -> Cow<'a, [u8]> {
    let end = match entry.kind {
        Kind::File { may_hold_path: true, .. } if !content.contains(&0) => content.len(),
        _ if entry.mode & 0o100 != 0 && content.starts_with(b"#!") => {
            memchr::memchr(b'\n', content).unwrap_or(content.len())
        }
        _ => return content.into(),
    };
    [&relocation.text(copy, &content[..end]), &content[end..]].concat().into()
}

/// Checks that the copy fits on the disk, and returns how many bytes may be added to the cache. The
/// cache gives way to the copy, and takes at most half of what the copy leaves free.
fn make_room(store: &Store, listing: &Listing, is_missing: &[bool]) -> Result<u64, Error> {
    // A file system that reports no size is assumed to have room.
    let free = || {
        let found = statvfs(&store.path).ok().filter(|it| it.blocks() > 0);
        found.map_or(u64::MAX, |it| it.blocks_available().saturating_mul(it.fragment_size()))
    };
    let (mut missing, mut present, needed) = (0, 0, listing.disk_size);
    for (&(_, length), &is_missing) in listing.blocks.iter().zip(is_missing) {
        *(if is_missing { &mut missing } else { &mut present }) +=
            u64::from(length).next_multiple_of(PAGE_SIZE);
    }
    let wanted = missing.min(store.cache.limit.saturating_sub(present));
    store.cache.trim(wanted, (needed + 2 * wanted).saturating_sub(free()));
    match free() {
        free if free < needed => {
            Err(Error::NoRoom { place: store.path.display().to_string(), needed, free })
        }
        free => Ok(wanted.min((free - needed) / 2)),
    }
}
