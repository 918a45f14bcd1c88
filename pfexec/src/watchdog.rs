//! Ending a job whose worker is stopped or blocked.
//!
//! The guard does not check while the job runs. Once the job should be ending, it sends the worker
//! a [`PING`] each second, and the worker sends the same signal back. If several pings in a row get
//! no answer, the guard kills the worker and cleans up in its place.
//!
//! If the guard itself has been killed, a thread in the worker does the same for a blocked event loop.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::signal::{self, SigSet, kill};
use nix::unistd::Pid;

use crate::{Session, Signal, tree};

/// prun has no other use for this signal, and by default it is ignored.
pub(crate) const PING: signal::Signal = signal::Signal::SIGURG;
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// How many pings may go unanswered while the ranks may still be using their grace.
const MAX_MISSED: u32 = 10;
/// The same after a second Ctrl-C or a closed link, when the ranks get no more time.
const MAX_MISSED_WHEN_URGENT: u32 = 3;

/// Why the worker should be ending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndReason {
    Signal(Signal),
    TimedOut,
    LinkClosed,
}

pub(crate) struct Watchdog {
    worker: Pid,
    /// The first signal or closed link, if there has been one.
    reason: Option<EndReason>,
    next_ping: Option<Instant>,
    /// Pings are counted in place of seconds, so time during which the guard is stopped is left out.
    missed: u32,
    max_missed: u32,
}

impl Watchdog {
    pub(crate) fn new(worker: Pid, deadline: Option<Instant>) -> Self {
        Self { worker, reason: None, next_ping: deadline, missed: 0, max_missed: MAX_MISSED }
    }

    /// Starts the pings, if they have not started yet.
    pub(crate) fn expect_end(&mut self, reason: EndReason) {
        let is_second_interrupt = reason == EndReason::Signal(Signal::INT) && self.reason.is_some();
        if is_second_interrupt || reason == EndReason::LinkClosed {
            self.max_missed = MAX_MISSED_WHEN_URGENT;
        }
        if self.reason.is_none() {
            (self.reason, self.next_ping) = (Some(reason), Some(Instant::now()));
        }
    }

    pub(crate) fn handle_answer(&mut self) {
        self.missed = 0;
    }

    /// When to call [`Self::check`] again.
    pub(crate) fn next_check(&self) -> Option<Instant> {
        self.next_ping
    }

    /// Sends a ping if one is due. Fails if the worker has missed too many.
    pub(crate) fn check(&mut self) -> Result<(), EndReason> {
        if self.next_ping.is_none_or(|due| Instant::now() < due) {
            return Ok(());
        }
        if self.missed >= self.max_missed {
            return Err(self.reason.unwrap_or(EndReason::TimedOut));
        }
        _ = kill(self.worker, PING);
        (self.missed, self.next_ping) = (self.missed + 1, Some(Instant::now() + PING_INTERVAL));
        Ok(())
    }
}

/// Starts a thread that cleans up and then calls `exit` if the worker outlives `guard` by some seconds.
/// The thread ends when the result is dropped.
pub(crate) fn watch_guard(guard: Pid, session: Session, exit: fn(u8) -> !) -> Sender<()> {
    let (cancel, cancelled) = mpsc::channel();
    _ = thread::Builder::new().spawn(move || {
        let mut checks_without_guard = 0;
        while cancelled.recv_timeout(PING_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            checks_without_guard += u32::from(Pid::parent() != guard);
            if checks_without_guard > MAX_MISSED_WHEN_URGENT {
                tree::end(&[]);
                session.remove();
                exit(Signal::KILL.status());
            }
        }
    });
    cancel
}

/// Answers pings from a signal handler, for a worker whose event loop has ended.
pub(crate) fn answer_from_now_on() {
    extern "C" fn answer(_: i32) {
        _ = kill(Pid::parent(), PING);
    }
    // SAFETY: the handler only calls `getppid` and `kill`, which are allowed in a signal handler.
    unsafe { libc::signal(PING as i32, answer as extern "C" fn(i32) as libc::sighandler_t) };
    _ = SigSet::from(PING).thread_unblock();
}
