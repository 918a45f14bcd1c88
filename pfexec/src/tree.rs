//! The processes below this one. As a subreaper it stays their ancestor however they detach.

use std::collections::HashMap;
use std::fs;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{Signal::SIGKILL, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

use crate::{Exit, Signal, Usage};

/// How long to wait for killed processes. One that hangs in the kernel may never go.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);
pub(crate) const PAUSE: Duration = Duration::from_millis(2);

/// Collects one child that has ended, if there is one.
pub(crate) fn reap() -> Option<(Pid, Exit, Usage)> {
    let mut status = 0;
    // SAFETY: all zeros are a valid `rusage`, and both are valid places to write. nix's wrapper
    // would lose a child that a real-time signal killed.
    let (pid, used) = unsafe {
        let mut used = std::mem::zeroed();
        (libc::wait4(-1, &raw mut status, libc::WNOHANG, &raw mut used), used)
    };
    let exit = match libc::WIFSIGNALED(status) {
        true => Exit::Killed(Signal(libc::WTERMSIG(status))),
        false => Exit::Code(libc::WEXITSTATUS(status) as u8),
    };
    (pid > 0).then_some((Pid::from_raw(pid), exit, used.into()))
}

/// All descendants, parents first, without those that are `spared` or below one that is.
pub(crate) fn descendants(spared: &[Pid]) -> Vec<Pid> {
    let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    if waitid(Id::All, peek) == Err(Errno::ECHILD) {
        return Vec::new();
    }
    let mut children = children_by_parent();
    let mut found = vec![Pid::this()];
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        let below = children.remove(parent).unwrap_or_default();
        found.extend(below.into_iter().filter(|child| !spared.contains(child)));
        next += 1;
    }
    found.split_off(1)
}

fn children_by_parent() -> HashMap<Pid, Vec<Pid>> {
    let mut children = HashMap::<_, Vec<_>>::new();
    // The /proc of another PID namespace would name strangers.
    if fs::read_link("/proc/self").is_ok_and(|link| *link == *Pid::this().to_string()) {
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            if let Some((pid, parent)) = parentage(&entry) {
                children.entry(parent).or_default().push(pid);
            }
        }
    }
    children
}

fn parentage(entry: &fs::DirEntry) -> Option<(Pid, Pid)> {
    let pid = entry.file_name().to_str()?.parse().ok()?;
    let stat = fs::read(entry.path().join("stat")).ok()?;
    // The name in parentheses may hold any byte. The state and the parent follow it.
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let parent = after_name.split_whitespace().nth(1)?.parse().ok()?;
    Some((Pid::from_raw(pid), Pid::from_raw(parent)))
}

/// Sends SIGKILL to the descendants, and tells whether there were any that we may kill.
pub(crate) fn kill_descendants(spared: &[Pid]) -> bool {
    descendants(spared).into_iter().filter(|&pid| kill(pid, SIGKILL).is_ok()).count() > 0
}

/// Kills and reaps until nothing is left. It takes rounds, since a process may fork meanwhile.
pub(crate) fn end(spared: &[Pid]) {
    let start = Instant::now();
    while kill_descendants(spared) && start.elapsed() < PATIENCE {
        std::thread::sleep(PAUSE);
        while reap().is_some() {}
    }
}
