//! Removing the session directories of earlier runs in which both the guard and the worker process were
//! killed.
//!
//! A guard holds a lock on its session directory for as long as it lives. After taking the lock, it
//! marks the directory with the kernel's boot id and the host name. A directory that has this host's
//! mark and no lock is abandoned. A missing lock alone proves nothing, because on a shared file system
//! the directory may belong to another host.
//!
//! The guard removes abandoned directories while the worker starts the job, so the launch is not
//! delayed.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use nix::unistd::{geteuid, gethostname};

use crate::session::{MARK, Session, entries, is_session};

/// The most entries that are looked at, so that a crowded `/tmp` does not delay a short job.
const MAX_ENTRIES: usize = 1000;
/// How long the guard waits for a removal as it exits. A large session can take long.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(1);

/// The removal of abandoned sessions.
pub(crate) struct AbandonedCleanup {
    /// Nothing is sent. The channel closes when the removal has ended.
    removal: Receiver<()>,
}

impl AbandonedCleanup {
    /// Starts the removal. It also locks and marks our own session.
    pub(crate) fn start(own: &Session) -> Self {
        let (done, removal) = mpsc::channel();
        let session = own.clone();
        let run = move || _ = mark_and_remove(&session, done);
        // The guard must relay signals even if the file system stalls.
        if own.is_local() {
            run()
        } else {
            _ = thread::Builder::new().spawn(run)
        }
        Self { removal }
    }

    pub(crate) fn finish(self) {
        _ = self.removal.recv_timeout(REMOVAL_TIMEOUT);
    }
}

/// Returns `None` if it cannot mark our own session. `done` is dropped when the removal has ended.
fn mark_and_remove(own: &Session, done: Sender<()>) -> Option<()> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    // Containers share a boot id, but not their /dev/shm.
    let mark = PathBuf::from(format!("{} {}", boot.trim(), gethostname().ok()?.display()));
    let siblings = entries(own.path().parent()?).take(MAX_ENTRIES).filter(is_session);
    let is_marked = |path: &Path| fs::read_link(path.join(MARK)).is_ok_and(|it| it == mark);
    let abandoned = Vec::from_iter(
        siblings
            .filter(|it| it.metadata().is_ok_and(|it| it.uid() == geteuid().as_raw()))
            .map(|it| it.path())
            .filter(|path| is_marked(path))
            .filter_map(|path| Some((lock(&path)?, Session::at(path)))),
    );
    if !abandoned.is_empty() {
        _ = thread::Builder::new().spawn(move || {
            // By now, a registered path in any other place may hold a later job's results.
            let is_shared_memory = |path: &Path| path.parent() == Some("/dev/shm".as_ref());
            abandoned.iter().for_each(|(_, session)| session.remove_with(is_shared_memory));
            drop(done);
        });
    }
    // The lock must be held until the guard exits.
    std::mem::forget(lock(own.path())?);
    symlink(mark, own.path().join(MARK)).ok()
}

fn lock(directory: &Path) -> Option<File> {
    File::open(directory).ok().filter(|it| it.try_lock().is_ok())
}
