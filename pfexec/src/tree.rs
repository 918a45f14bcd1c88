//! The descendants of this process. This process is a subreaper, so it stays their ancestor even if
//! they detach.

use std::collections::HashMap;
use std::fs;
use std::str::SplitWhitespace;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{Signal::SIGKILL, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getpgid};

use crate::status::{Exit, Signal, Usage};

/// How long to wait for killed processes. One that hangs in the kernel may never go.
pub(crate) const KILL_TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// With these flags `waitid` neither waits nor reaps.
const PEEK: WaitPidFlag =
    WaitPidFlag::WEXITED.union(WaitPidFlag::WNOHANG).union(WaitPidFlag::WNOWAIT);

/// Collects one child that has ended, if there is one.
pub(crate) fn reap() -> Option<(Pid, Exit, Usage)> {
    let mut status = 0;
    // SAFETY: all zeros are a valid `rusage`, and `status` and `used` are valid places to write.
    // nix's wrapper would lose a child that a real-time signal killed.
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

/// Whether this is a child of ours that has not been reaped.
pub(crate) fn is_child(pid: Pid) -> bool {
    waitid(Id::Pid(pid), PEEK) != Err(Errno::ECHILD)
}

pub(crate) fn has_children() -> bool {
    waitid(Id::All, PEEK) != Err(Errno::ECHILD)
}

/// All descendants, parents first, without those that are `spared` or below one that is.
pub(crate) fn descendants(spared: &[Pid]) -> Vec<Pid> {
    if !has_children() {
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
    for pid in all() {
        if let Some(parent) = with_stat(pid, |fields| fields.nth(1)?.parse().ok()) {
            children.entry(Pid::from_raw(parent)).or_default().push(pid);
        }
    }
    children
}

fn all() -> impl Iterator<Item = Pid> {
    // If /proc belongs to another PID namespace, its pids mean other processes here.
    let is_ours = fs::read_link("/proc/self").is_ok_and(|link| *link == *Pid::this().to_string());
    let entries = fs::read_dir("/proc").into_iter().filter(move |_| is_ours).flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw)
}

/// Calls `read` with the fields of `/proc/PID/stat`. Field 0 is the state, and field 1 is the parent's
/// pid.
pub(crate) fn with_stat<T>(
    pid: Pid,
    read: impl FnOnce(&mut SplitWhitespace<'_>) -> Option<T>,
) -> Option<T> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name in parentheses may hold any byte.
    read(&mut str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?.split_whitespace())
}

/// The processes in these process groups, each with its group.
pub(crate) fn in_groups(groups: &[Pid]) -> impl Iterator<Item = (Pid, Pid)> {
    let with_group = all().filter_map(|pid| Some((pid, getpgid(Some(pid)).ok()?)));
    with_group.filter(|(_, group)| groups.contains(group))
}

/// The ids of the processes in the process group of a rank.
pub fn process_group(rank_pid: u32) -> Vec<u32> {
    in_groups(&[Pid::from_raw(rank_pid as i32)]).map(|(pid, _)| pid.as_raw() as u32).collect()
}

/// Sends SIGKILL to the descendants, and tells whether there were any that we may kill.
pub(crate) fn kill_descendants(spared: &[Pid]) -> bool {
    descendants(spared).into_iter().filter(|&pid| kill(pid, SIGKILL).is_ok()).count() > 0
}

/// Kills and reaps descendants until none is left. It repeats, since a process may fork in the
/// meantime.
pub(crate) fn end(spared: &[Pid]) {
    let start = Instant::now();
    while kill_descendants(spared) && start.elapsed() < KILL_TIMEOUT {
        std::thread::sleep(POLL_INTERVAL);
        while reap().is_some() {}
    }
}
