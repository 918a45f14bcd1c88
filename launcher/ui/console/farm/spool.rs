//! Holding output until it may be printed: a little in memory, and the rest in one unlinked file.
//!
//! The file consists of blocks whose sizes are powers of two. A block starts with the offset of the
//! next block in its list, and the length of its data. Each holder's output is one such list, and so
//! are the free blocks of each size. So the memory in use does not depend on what the file holds.

use std::fs::File;
use std::io;
use std::mem;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

/// The memory that all holders may use together.
pub const MEMORY_BUDGET: usize = 4 << 20;
const HEADER_SIZE: usize = 2 * size_of::<u64>();
const MAX_BLOCK_SIZE: usize = 64 << 10;
/// The offset that ends a list.
const END: u64 = u64::MAX;

/// The output of one stream of one try.
#[derive(Default)]
pub struct Held {
    /// The offsets of its first and its last block.
    blocks: Option<(u64, u64)>,
    /// The bytes that follow those in the blocks.
    tail: Vec<u8>,
}

/// Output that is complete and wholly in the file. It is the offset of its first block.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Stored(u64);

impl Held {
    pub fn is_empty(&self) -> bool {
        self.blocks.is_none() && self.tail.is_empty()
    }
}

impl From<Stored> for Held {
    /// The result can be drained, but not added to.
    fn from(Stored(first): Stored) -> Self {
        Self { blocks: Some((first, END)), tail: Vec::new() }
    }
}

pub struct Spool {
    directory: PathBuf,
    /// It is created when it is first needed.
    file: Option<BlockFile>,
    memory_in_use: usize,
}

impl Spool {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, file: None, memory_in_use: 0 }
    }

    pub fn push(&mut self, held: &mut Held, bytes: &[u8]) -> io::Result<()> {
        self.memory_in_use -= held.tail.capacity();
        held.tail.extend_from_slice(bytes);
        self.memory_in_use += held.tail.capacity();
        if self.memory_in_use > MEMORY_BUDGET { self.move_to_file(held) } else { Ok(()) }
    }

    pub fn store(&mut self, mut held: Held) -> io::Result<Stored> {
        self.move_to_file(&mut held)?;
        Ok(Stored(held.blocks.map_or(END, |(first, _)| first)))
    }

    /// Passes all of the output to `write`, and frees its space.
    pub fn drain(
        &mut self,
        held: Held,
        mut write: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        self.memory_in_use -= held.tail.capacity();
        let (mut offset, mut data) = (held.blocks.map_or(END, |(first, _)| first), Vec::new());
        while offset != END {
            offset = self.with_file(|file| file.take(offset, &mut data))?;
            write(&data)?;
        }
        if held.tail.is_empty() { Ok(()) } else { write(&held.tail) }
    }

    fn move_to_file(&mut self, held: &mut Held) -> io::Result<()> {
        let tail = mem::take(&mut held.tail);
        self.memory_in_use -= tail.capacity();
        tail.chunks(MAX_BLOCK_SIZE - HEADER_SIZE).try_for_each(|data| {
            let last = held.blocks.map(|(_, last)| last);
            let offset = self.with_file(|file| file.append(last, data))?;
            held.blocks.get_or_insert((offset, offset)).1 = offset;
            Ok(())
        })
    }

    fn with_file<T>(
        &mut self,
        work: impl FnOnce(&mut BlockFile) -> io::Result<T>,
    ) -> io::Result<T> {
        let result = match &mut self.file {
            Some(file) => work(file),
            None => tempfile::tempfile_in(&self.directory)
                .and_then(|file| work(self.file.insert(BlockFile::new(file)))),
        };
        result.map_err(|error| {
            io::Error::other(format!(
                "cannot hold the tasks' output in {}: {error}; set TMPDIR to a directory that has room",
                self.directory.display()
            ))
        })
    }
}

struct BlockFile {
    file: File,
    length: u64,
    blocks_in_use: u64,
    /// The first free block of each size, by the size's logarithm.
    free: [u64; MAX_BLOCK_SIZE.ilog2() as usize + 1],
}

/// The logarithm of the size of a block with this much data.
fn size_class(length: usize) -> usize {
    (HEADER_SIZE + length).next_power_of_two().ilog2() as usize
}

impl BlockFile {
    fn new(file: File) -> Self {
        Self { file, length: 0, blocks_in_use: 0, free: [END; _] }
    }

    /// Adds a block to the list that ends with `last`, and returns the block's offset.
    fn append(&mut self, last: Option<u64>, data: &[u8]) -> io::Result<u64> {
        let class = size_class(data.len());
        let mut offset = self.free[class];
        if offset == END {
            offset = self.length;
            self.length += 1 << class;
        } else {
            self.free[class] = self.read_header(offset)?[0];
        }
        let header = [END, data.len() as u64].map(u64::to_ne_bytes);
        self.file.write_all_at(&[header.as_flattened(), data].concat(), offset)?;
        last.map_or(Ok(()), |last| self.link(last, offset))?;
        self.blocks_in_use += 1;
        Ok(offset)
    }

    /// Reads a block into `data`, and frees it. Returns the offset of the next block.
    fn take(&mut self, offset: u64, data: &mut Vec<u8>) -> io::Result<u64> {
        let [next, length] = self.read_header(offset)?;
        data.resize(length as usize, 0);
        self.file.read_exact_at(data, offset + HEADER_SIZE as u64)?;
        self.blocks_in_use -= 1;
        if self.blocks_in_use == 0 {
            (self.length, self.free) = (0, [END; _]);
            self.file.set_len(0)?;
        } else {
            let class = size_class(data.len());
            self.link(offset, self.free[class])?;
            self.free[class] = offset;
        }
        Ok(next)
    }

    fn read_header(&self, offset: u64) -> io::Result<[u64; 2]> {
        let mut header = [[0; size_of::<u64>()]; 2];
        self.file.read_exact_at(header.as_flattened_mut(), offset)?;
        Ok(header.map(u64::from_ne_bytes))
    }

    fn link(&self, offset: u64, next: u64) -> io::Result<()> {
        self.file.write_all_at(&next.to_ne_bytes(), offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drained(spool: &mut Spool, held: Held) -> Vec<u8> {
        let mut bytes = Vec::new();
        spool.drain(held, |data| io::Write::write_all(&mut bytes, data)).unwrap();
        bytes
    }

    fn file_length(spool: &Spool) -> u64 {
        spool.file.as_ref().unwrap().file.metadata().unwrap().len()
    }

    #[test]
    fn many_holders_get_their_bytes_back_within_the_budget() {
        let directory = tempfile::tempdir().unwrap();
        let (mut spool, mut random) =
            (Spool::new(directory.path().into()), fastrand::Rng::with_seed(1));
        let noise = Vec::from_iter((0..1 << 18).map(|_| random.u8(..)));
        let mut holders = Vec::from_iter((0..50).map(|_| (Held::default(), Vec::new())));
        for _ in 0..3000 {
            let (held, expected) = &mut holders[random.usize(..50)];
            let (start, bits) = (random.usize(..1 << 17), random.u32(..=17));
            let bytes = &noise[start..][..random.usize(..=1 << bits)];
            spool.push(held, bytes).unwrap();
            expected.extend_from_slice(bytes);
            assert!(spool.memory_in_use <= MEMORY_BUDGET);
            if random.u8(..30) == 0 {
                assert!(drained(&mut spool, mem::take(held)) == mem::take(expected));
            }
        }
        assert!(file_length(&spool) > 0);
        assert_eq!(directory.path().read_dir().unwrap().count(), 0);
        for (held, expected) in holders {
            assert!(drained(&mut spool, held) == expected);
        }
        assert_eq!((spool.memory_in_use, file_length(&spool)), (0, 0));
    }

    #[test]
    fn space_is_reused_while_other_output_stays() {
        let directory = tempfile::tempdir().unwrap();
        let mut spool = Spool::new(directory.path().into());
        let store = |spool: &mut Spool, bytes: &[u8]| {
            let mut held = Held::default();
            spool.push(&mut held, bytes).unwrap();
            spool.store(held).unwrap()
        };
        let stays = store(&mut spool, b"first");
        for round in 0..100 {
            let stored = store(&mut spool, &[round; 100_000]);
            assert!(drained(&mut spool, stored.into()) == [round; 100_000]);
        }
        assert!(file_length(&spool) < 200_000);
        assert_eq!(drained(&mut spool, stays.into()), b"first");
    }
}
