//! File operations that may never return, as on a network file system whose server is gone.
//!
//! No signal handler can interrupt such a call, but the exit of the process does. So the call is
//! made on a thread, and the caller stops waiting when that thread makes no progress.

use std::os::unix::thread::JoinHandleExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fs, mem};

use nix::libc;
use nix::sys::statfs::{self, statfs};

/// A thread counts as stalled if it uses no CPU time during this many checks in a row.
const MAX_IDLE_CHECKS: u32 = 10;
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// File operations that run on a thread of their own.
pub struct FileTask<T> {
    thread: Option<JoinHandle<()>>,
    result: Receiver<T>,
}

impl<T: Send + 'static> FileTask<T> {
    /// If no thread can be started, the calling thread does the work.
    pub fn start(work: impl FnOnce() -> T + Send + 'static) -> Self {
        let (sender, result) = mpsc::channel();
        // A failed spawn drops its closure, so the work is stored outside the closure.
        let work = Arc::new(Mutex::new(Some(work)));
        let run = move || {
            let work = work.lock().ok().and_then(|mut work| work.take());
            _ = work.map(|work| sender.send(work()));
        };
        let thread = thread::Builder::new().spawn(run.clone()).inspect_err(|_| run()).ok();
        Self { thread, result }
    }

    /// Waits for as long as the work goes on. Returns `None` if it has stalled for five seconds.
    pub fn wait(self) -> Option<T> {
        let (mut used, mut idle_checks) = (None, 0);
        while idle_checks < MAX_IDLE_CHECKS {
            match self.result.recv_timeout(CHECK_INTERVAL) {
                Err(RecvTimeoutError::Timeout) => {}
                result => return result.ok(),
            }
            let before = mem::replace(&mut used, self.thread.as_ref().and_then(cpu_time));
            idle_checks = if before.is_some() && before != used { 0 } else { idle_checks + 1 };
        }
        None
    }
}

fn cpu_time(thread: &JoinHandle<()>) -> Option<Duration> {
    let mut clock = 0;
    // SAFETY: the handle keeps the thread's id valid, and all zeros are a valid `timespec`. Each
    // call writes only to the place that it is given.
    unsafe {
        let mut time: libc::timespec = mem::zeroed();
        let is_known = libc::pthread_getcpuclockid(thread.as_pthread_t() as _, &raw mut clock) == 0
            && libc::clock_gettime(clock, &raw mut time) == 0;
        is_known.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }
}

/// Whether `path` is in memory or on a local disk, where no server can make a call wait.
pub(crate) fn is_local(path: &Path) -> bool {
    let local = [statfs::TMPFS_MAGIC, statfs::EXT4_SUPER_MAGIC, statfs::OVERLAYFS_SUPER_MAGIC];
    statfs(path).is_ok_and(|found| local.contains(&found.filesystem_type()))
}

/// The mount points, with the deepest first. Listing them does not touch their file systems.
pub(crate) fn mount_points() -> Vec<PathBuf> {
    let table = fs::read("/proc/self/mounts").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let point = |line: &str| Some(PathBuf::from(line.split(' ').nth(1)?.replace("\\040", " ")));
    let mut points = Vec::from_iter(table.lines().filter_map(point));
    points.sort_by(|left, right| right.cmp(left));
    points
}
