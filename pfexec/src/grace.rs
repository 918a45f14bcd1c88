//! The time between a signal that asks ranks to end, and SIGKILL.
//!
//! A wrapper script dies of the signal at once, while the program below it still saves its state.
//! So during the grace, a rank has ended only when its process group has. The exception is a shell's
//! background job, such as `sleep 100 &`. It never notices Ctrl-C, so waiting for it gains nothing.

use std::collections::HashSet;

use nix::libc::{SIGINT, SIGQUIT, SIGTERM};
use nix::sys::signal::killpg;
use nix::unistd::Pid;

use crate::status::Signal;
use crate::tree;

/// Positions for [`tree::with_stat`]. The mask of caught signals follows that of ignored ones.
const THREADS: usize = 17;
const IGNORED_SIGNALS: usize = 30;

#[derive(Debug)]
pub(crate) enum Grace {
    /// Every process in the ranks' groups is waited for.
    ForAll,
    /// Background jobs are not. `notified` are the processes that did not look like one when the
    /// signal was sent: a program may start to ignore it while it saves.
    ForForeground { notified: HashSet<Pid> },
}

impl Grace {
    /// It must be called before `signal` is sent to the groups of `ranks`. A process that an
    /// `earlier` signal made us wait for is still waited for.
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

    /// Those of the `groups` that still have a process to wait for.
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

/// A zombie is not. A process whose main thread has ended looks like one, so threads are counted too.
fn is_alive(pid: Pid) -> bool {
    let is_alive = tree::with_stat(pid, |fields| {
        Some(fields.next()? != "Z" || fields.nth(THREADS - 1)? != "1")
    });
    is_alive.unwrap_or(false)
}

/// A shell starts such a job with INT and QUIT ignored. One that handles TERM does not count, since
/// its wrapper may answer Ctrl-C by sending that.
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
