//! The grace period: the time between a signal that asks ranks to end, and SIGKILL.
//!
//! The signal kills a wrapper script at once, while the program that it started is still saving its
//! state. So during the grace period, a rank counts as ended only when its whole process group has
//! ended. The exception is a shell's background job, such as `sleep 100 &`. It ignores Ctrl-C, so there
//! is no use in waiting for it.

use std::collections::HashSet;

use nix::libc::{SIGINT, SIGQUIT, SIGTERM};
use nix::sys::signal::killpg;
use nix::unistd::Pid;

use crate::status::Signal;
use crate::tree;

/// Field indexes for [`tree::with_stat`]. The mask of caught signals is the field after the mask of
/// ignored signals.
const THREADS: usize = 17;
const IGNORED_SIGNALS: usize = 30;

#[derive(Debug)]
pub(crate) enum Grace {
    /// Wait for every process in the ranks' groups.
    ForAll,
    /// Do not wait for background jobs. `notified` holds the processes that did not look like
    /// background jobs when the signal was sent. They are always waited for, since a program may start
    /// to ignore the signal while it saves its state.
    ForForeground { notified: HashSet<Pid> },
}

impl Grace {
    /// Call this before `signal` is sent to the groups of `ranks`. Processes that an `earlier` grace
    /// period waits for are still waited for.
    pub(crate) fn new(signal: Signal, ranks: &[Pid], earlier: Option<Self>) -> Self {
        let mut notified = match (signal, earlier) {
            (Signal::INT | Signal::QUIT, None) => HashSet::new(),
            (Signal::INT | Signal::QUIT, Some(Self::ForForeground { notified })) => notified,
            _ => return Self::ForAll,
        };
        let members = tree::in_groups(ranks).map(|(pid, _)| pid);
        notified.extend(members.filter(|&pid| !is_background_job(pid)));
        Self::ForForeground { notified }
    }

    /// Returns the `groups` that still have a process to wait for.
    pub(crate) fn busy(&self, mut groups: Vec<Pid>) -> HashSet<Pid> {
        groups.retain(|&group| killpg(group, None).is_ok());
        match self {
            Self::ForForeground { notified } if !groups.is_empty() => tree::in_groups(&groups)
                .filter(|&(pid, _)| notified.contains(&pid) || !is_background_job(pid))
                .filter(|&(pid, _)| is_alive(pid))
                .map(|(_, group)| group)
                .collect(),
            _ => groups.into_iter().collect(),
        }
    }
}

/// A zombie does not count as alive. A process whose main thread has ended looks like a zombie, so its
/// threads are counted too.
fn is_alive(pid: Pid) -> bool {
    let is_alive = tree::with_stat(pid, |fields| {
        Some(fields.next()? != "Z" || fields.nth(THREADS - 1)? != "1")
    });
    is_alive.unwrap_or(false)
}

/// A shell starts a background job with INT and QUIT ignored. A process that handles TERM does not
/// count as one, because its wrapper may send it TERM on Ctrl-C.
fn is_background_job(pid: Pid) -> bool {
    let masks = tree::with_stat(pid, |fields| {
        let mut masks = fields.skip(IGNORED_SIGNALS).map(|it| it.parse::<u64>().ok());
        masks.next()?.zip(masks.next()?)
    });
    let has = |mask: u64, signal: i32| mask & (1 << (signal - 1)) != 0;
    masks.is_some_and(|(ignored, caught)| {
        has(ignored, SIGINT) && has(ignored, SIGQUIT) && !has(caught, SIGTERM)
    })
}
