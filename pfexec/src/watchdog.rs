//! Ending a job whose worker is stopped or blocked.
//!
//! The guard does not check while the job runs. After a signal, a time-out or a closed link, it sends the worker
//! a [`PING`] each second, and the worker sends the same signal back. If several pings in a row get
//! no answer, the guard kills the worker and cleans up in its place.
//!
//! If the guard itself has been killed, a thread in the worker does the same for a blocked event loop.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::sys::signal::{self, SigSet, kill};
use nix::unistd::{Pid, close};

use crate::{Session, Signal, single_thread, tree};

/// prun has no other use for this signal, and by default it is ignored.
pub(crate) const PING: signal::Signal = signal::Signal::SIGURG;
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// How many pings may go unanswered while the ranks may still be in their grace period.
const MAX_MISSED: u32 = 10;
/// How many pings may go unanswered after a second Ctrl-C or a closed link, when the ranks get no more
/// time.
const MAX_MISSED_WHEN_URGENT: u32 = 3;

/// Enough descriptors for several hundred ranks.
const RESERVED_DESCRIPTORS: i32 = 4095;

/// Why the worker should be ending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndReason {
    Signal(Signal),
    TimedOut,
    LinkClosed,
}

pub(crate) struct Watchdog {
    worker: Pid,
    deadline: Option<Instant>,
    /// The first signal that asked the job to end.
    signal: Option<Signal>,
    has_second_interrupt: bool,
    /// A link has closed, and the worker has not answered since.
    has_closed_link: bool,
    next_ping: Instant,
    /// The number of unanswered pings. Pings are counted instead of seconds, so time during which the
    /// guard itself is stopped does not count.
    missed: u32,
}

impl Watchdog {
    pub(crate) fn new(worker: Pid, deadline: Option<Instant>) -> Self {
        Self {
            worker,
            deadline,
            signal: None,
            has_second_interrupt: false,
            has_closed_link: false,
            next_ping: Instant::now(),
            missed: 0,
        }
    }

    /// Records a signal that asks the job to end.
    pub(crate) fn handle_signal(&mut self, signal: Signal) {
        self.has_second_interrupt |= signal == Signal::INT && self.signal.is_some();
        self.signal.get_or_insert(signal);
    }

    pub(crate) fn handle_closed_link(&mut self) {
        self.has_closed_link = true;
    }

    /// Records an answer to a ping. A worker that responds handles a closed link by itself.
    pub(crate) fn handle_answer(&mut self) {
        (self.missed, self.has_closed_link) = (0, false);
    }

    fn reason(&self) -> Option<EndReason> {
        self.signal.map(EndReason::Signal).or(self.has_closed_link.then_some(EndReason::LinkClosed))
    }

    /// When to call [`Self::check`] again.
    pub(crate) fn next_check(&self) -> Option<Instant> {
        match self.reason() {
            Some(_) => Some(self.next_ping),
            None => self.deadline.map(|deadline| deadline.max(self.next_ping)),
        }
    }

    /// Sends a ping if one is due. Fails if the worker has missed too many.
    pub(crate) fn check(&mut self) -> Result<(), EndReason> {
        if self.next_check().is_none_or(|due| Instant::now() < due) {
            return Ok(());
        }
        let is_urgent = self.has_second_interrupt || self.has_closed_link;
        if self.missed >= if is_urgent { MAX_MISSED_WHEN_URGENT } else { MAX_MISSED } {
            return Err(self.reason().unwrap_or(EndReason::TimedOut));
        }
        _ = kill(self.worker, PING);
        (self.missed, self.next_ping) = (self.missed + 1, Instant::now() + PING_INTERVAL);
        Ok(())
    }
}

/// Starts a thread that cleans up and then calls `exit` if the worker outlives `guard` by some seconds.
/// The thread ends when the result is dropped.
pub(crate) fn watch_guard(guard: Pid, session: Session, exit: fn(u8) -> !) -> Sender<()> {
    // Grow the descriptor table now. Once there is a second thread, each growth takes milliseconds.
    if single_thread::is_single().unwrap_or(false) {
        _ = fcntl(io::stderr(), FcntlArg::F_DUPFD_CLOEXEC(RESERVED_DESCRIPTORS)).and_then(close);
    }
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
