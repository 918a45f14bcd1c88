//! The check that makes `fork` safe: this process must have only one thread.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use nix::errno::Errno;
use nix::sched::{CloneFlags, unshare};

/// The kernel still counts a thread for a moment after it has been joined.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
/// The position of the number of threads in `/proc/self/stat`, counted from the state.
const THREAD_COUNT_FIELD: usize = 17;

/// Fails if another thread runs. After a fork, the child would find that thread's data half changed.
pub(crate) fn ensure_single() -> io::Result<()> {
    // Profilers start threads from a preloaded library, which must itself prepare them for a fork.
    let is_preloaded = || env::var_os("LD_PRELOAD").is_some_and(|it| !it.is_empty());
    let start = Instant::now();
    while !is_single()? && !is_preloaded() {
        if start.elapsed() > EXIT_TIMEOUT {
            return Err(io::Error::other("cannot fork, since a library has started a thread"));
        }
        thread::yield_now();
    }
    Ok(())
}

pub(crate) fn is_single() -> io::Result<bool> {
    match fs::metadata("/proc/self/task") {
        // The directory has two links, and one more for each thread.
        Ok(tasks) if tasks.nlink() == 3 => Ok(true),
        // An emulator such as QEMU has threads of its own, and leaves them out of this file.
        Ok(_) => {
            let stat = fs::read("/proc/self/stat")?;
            let stat = String::from_utf8_lossy(&stat);
            let mut fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
            Ok(matches!(fields.nth(THREAD_COUNT_FIELD), Some("0" | "1")))
        }
        // There is no /proc. This call changes nothing, and is invalid if there are other threads.
        Err(_) => Ok(unshare(CloneFlags::CLONE_VM) != Err(Errno::EINVAL)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{GuardOptions, Places, Session, split};

    #[test]
    fn a_process_with_two_threads_is_not_forked() {
        let (sender, receiver) = std::sync::mpsc::channel::<()>();
        let other = thread::spawn(move || receiver.recv());
        let session = Session::create(&Places::default()).unwrap();
        assert!(split(session.clone(), GuardOptions::default(), |_| 0).is_err());
        assert!(!session.path().exists());
        drop((sender, other));
    }
}
