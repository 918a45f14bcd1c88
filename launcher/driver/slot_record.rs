//! The record of the slots and cores that one user's running launches hold.
//!
//! Each launch keeps its own entry in a file in memory (`memfd_create`). Other launches read it
//! through `/proc/PID/fd`, which the kernel allows only to the same user. The file goes when its
//! process does, so nothing is left to clean up, even after `kill -9`.
//!
//! Launches find each other by read locks on [`INDEX`]. Each locks one byte, whose offset gives
//! its process id and descriptor. Nobody can open that file for writing, so nobody can hold a write
//! lock that would keep a launch out. Anybody can add read locks, so each entry's owner is checked.
//!
//! Launches that start together take turns, as in Lamport's bakery algorithm. A launch locks its
//! byte, writes the time into its entry, and waits for each entry with an earlier time to be complete.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{process, thread};

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::geteuid;
use tokio::sync::oneshot;

use crate::head::neighbors::Holding;

/// All processes that see each other's process ids share this file.
const INDEX: &str = "/proc/self/ns/pid";
/// An offset in the index is a group, a process id and a descriptor, with this many bits each.
const GROUP_BITS: u32 = 20;
const PID_BITS: u32 = 22;
const FD_BITS: u32 = 20;

/// The longest wait for one earlier launch. One that takes longer has probably been stopped.
const TURN_TIMEOUT: Duration = Duration::from_secs(1);
/// Nobody waits for a launch that began to wait longer ago than this.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(5);
/// A waiting launch sleeps this long for each launch that is ahead of it.
const POLL_INTERVAL: Duration = Duration::from_micros(200);

/// This launch's entry. Its slots come free when it is dropped.
pub struct SlotRecord {
    /// Closing it unlocks our byte.
    _index: File,
    entry: File,
}

impl SlotRecord {
    /// Joins the record of `allocation`. The future waits for this launch's turn, and gives what the
    /// others hold. Later launches then wait for [`Self::write`].
    ///
    /// If the record cannot be had, there is no entry and nothing is held.
    pub fn open(allocation: &str) -> (Option<Self>, impl Future<Output = Vec<Holding>> + use<>) {
        let (sender, receiver) = oneshot::channel();
        (Self::join(allocation, sender).ok(), async { receiver.await.unwrap_or_default() })
    }

    /// Drops `others` unused if this launch is alone.
    fn join(allocation: &str, others: oneshot::Sender<Vec<Holding>>) -> io::Result<Self> {
        let group = Group::of(allocation);
        let index = File::open(INDEX)?;
        let mut entry = File::from(memfd_create(group.file_name.as_str(), MFdFlags::MFD_CLOEXEC)?);
        let offset = group.offset(process::id(), entry.as_raw_fd());
        fcntl(&index, FcntlArg::F_OFD_SETLK(&lock(libc::F_RDLCK, &(offset..offset + 1))))?;
        // The time is read after the lock is taken, so a launch with a later time sees the lock.
        let turn = Turn { time: monotonic_time(), offset };
        entry.write_all(&(turn.time.as_nanos() as u64).to_le_bytes())?;
        if find_lock(&index, &group.offsets)?.is_some() {
            let index = index.try_clone()?;
            thread::Builder::new().spawn(move || {
                let offsets = group.list(&index).unwrap_or_default();
                drop(index);
                others.send(group.read_in_turn(offsets, turn))
            })?;
        }
        Ok(Self { _index: index, entry })
    }

    /// Completes the entry. If that fails, the entry is withdrawn so that nobody waits for it.
    pub fn write(mut self, own: &[Holding]) -> Option<Self> {
        self.entry.write_all(&postcard::to_stdvec(own).ok()?).ok()?;
        Some(self)
    }
}

/// A launch's place in the queue. The earliest goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    time: Duration,
    offset: i64,
}

/// Another launch's entry, as far as it has been written.
enum Entry {
    Empty,
    Waiting(Duration),
    Complete(Vec<Holding>),
}

/// The launches of one user in one allocation.
struct Group {
    /// The name of each entry's file.
    file_name: String,
    /// Its part of the index. Another group may have the same part.
    offsets: Range<i64>,
}

impl Group {
    fn of(allocation: &str) -> Self {
        // Another release may write its entries differently.
        let identity = (env!("CARGO_PKG_VERSION"), geteuid().as_raw(), allocation);
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(identity);
        let start = ((hash >> (u64::BITS - GROUP_BITS)) << (PID_BITS + FD_BITS)) as i64;
        let offsets = start..start + (1 << (PID_BITS + FD_BITS));
        Self { file_name: format!("prun-slots-{hash:x}"), offsets }
    }

    fn offset(&self, pid: u32, fd: i32) -> i64 {
        self.offsets.start + (i64::from(pid) << FD_BITS) + i64::from(fd)
    }

    /// The offsets that others have locked.
    fn list(&self, index: &File) -> io::Result<BTreeSet<i64>> {
        let (mut found, mut unsearched) = (BTreeSet::new(), vec![self.offsets.clone()]);
        while let Some(range) = unsearched.pop() {
            let Some(lock) = find_lock(index, &range)? else { continue };
            // A longer lock is not prun's, and hides the locks that it overlaps.
            if lock.l_len != 1 {
                return self.list_from_all_locks();
            }
            found.insert(lock.l_start);
            let sides = [range.start..lock.l_start, lock.l_start + 1..range.end];
            unsearched.extend(sides.into_iter().filter(|side| !side.is_empty()));
        }
        Ok(found)
    }

    /// Much slower. Each line of the kernel's table ends with a lock's first and last offset.
    fn list_from_all_locks(&self) -> io::Result<BTreeSet<i64>> {
        let table = fs::read_to_string("/proc/locks")?;
        let ends = table.lines().filter_map(|line| line.rsplit(' ').next()?.parse().ok());
        Ok(ends.filter(|offset| self.offsets.contains(offset)).collect())
    }

    /// `None` if the launch has ended, or if the lock at `offset` is not that of one of this group.
    fn read(&self, offset: i64) -> Option<Entry> {
        let (pid, fd) = ((offset - self.offsets.start) >> FD_BITS, offset % (1 << FD_BITS));
        let path = format!("/proc/{pid}/fd/{fd}");
        // The kernel lets root read every user's descriptors.
        let is_own = |file: fs::Metadata| file.uid() == geteuid().as_raw();
        let target = format!("/memfd:{} (deleted)", self.file_name);
        if !is_own(fs::symlink_metadata(&path).ok()?)
            || fs::read_link(&path).ok()? != Path::new(&target)
        {
            return None;
        }
        let mut file =
            OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
        is_own(file.metadata().ok()?).then_some(())?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        let Some((time, holdings)) = bytes.split_first_chunk() else { return Some(Entry::Empty) };
        let waiting = Entry::Waiting(Duration::from_nanos(u64::from_le_bytes(*time)));
        Some(postcard::from_bytes(holdings).map_or(waiting, Entry::Complete))
    }

    /// Waits for the launches that are ahead of `own`, and returns what all others hold.
    fn read_in_turn(&self, offsets: BTreeSet<i64>, own: Turn) -> Vec<Holding> {
        let (mut held, mut ahead) = (Vec::new(), BTreeSet::new());
        // Takes a complete entry's holdings, or else gives its turn if that may come before ours.
        let mut check = |offset| match self.read(offset)? {
            Entry::Complete(holdings) => {
                held.extend(holdings);
                None
            }
            Entry::Empty => Some(Turn { time: own.time, offset }),
            Entry::Waiting(time) => Some(Turn { time, offset })
                .filter(|turn| *turn < own && monotonic_time() < time + QUEUE_TIMEOUT),
        };
        ahead.extend(offsets.into_iter().filter_map(&mut check));
        while let Some(first) = ahead.pop_first() {
            let deadline = Instant::now() + TURN_TIMEOUT;
            while check(first.offset).is_some() && Instant::now() < deadline {
                thread::sleep(POLL_INTERVAL * (ahead.len() as u32 + 1));
            }
        }
        held
    }
}

/// The same in all processes of a machine, and never set back.
fn monotonic_time() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from).unwrap_or_default()
}

fn lock(kind: libc::c_int, range: &Range<i64>) -> libc::flock {
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: range.start,
        l_len: range.end - range.start,
        l_pid: 0,
    }
}

/// Any one lock in `range` that was not taken through `index`.
fn find_lock(index: &File, range: &Range<i64>) -> io::Result<Option<libc::flock>> {
    let mut found = lock(libc::F_WRLCK, range);
    fcntl(index, FcntlArg::F_OFD_GETLK(&mut found))?;
    Ok((libc::c_int::from(found.l_type) != libc::F_UNLCK).then_some(found))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::head::neighbors::NodeKey;

    /// Joins, and holds a number of slots that is one more than the number of holdings it saw.
    fn launch(allocation: &str) -> (SlotRecord, u32) {
        let (record, others) = SlotRecord::open(allocation);
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let seen = runtime.block_on(others).len() as u32;
        let own = Holding {
            node: NodeKey(0),
            slots: seen + 1,
            bound_cpus: Default::default(),
            allowed_cpus: Default::default(),
        };
        (record.unwrap().write(&[own]).unwrap(), seen)
    }

    #[test]
    fn launches_that_start_together_each_see_all_earlier_ones() {
        let start = std::sync::Barrier::new(200);
        let launches: Vec<_> = thread::scope(|scope| {
            let work = || (start.wait(), launch("together")).1;
            let threads = Vec::from_iter((0..200).map(|_| scope.spawn(work)));
            threads.into_iter().map(|it| it.join().unwrap()).collect()
        });
        assert_eq!(BTreeSet::from_iter(launches.iter().map(|it| it.1)), (0..200).collect());
        assert_eq!(launch("another allocation").1, 0);
        drop(launches);
        assert_eq!(launch("together").1, 0);
    }

    #[test]
    fn a_launch_that_never_writes_delays_the_next_only_briefly() {
        let (_stopped, began) = (SlotRecord::open("stopped"), Instant::now());
        assert_eq!(launch("stopped").1, 0);
        assert!((TURN_TIMEOUT..QUEUE_TIMEOUT).contains(&began.elapsed()));
    }
}
