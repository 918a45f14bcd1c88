//! The rules for restarts: whether a failed try is followed by another, after how long, and which
//! node is at fault. All times are values of the run's clock.

use std::time::Duration;

use pfexec::{Exit, Signal};
use protocol::DaemonId;

use crate::head::failure::{Cause, Failure};
use crate::head::restart::{NoRestart, SHORT_TRY};
use crate::request::RestartPolicy;

const MAX_DELAY: Duration = Duration::from_secs(60);
/// How long a node needs to kill its ranks once it knows that its link is gone.
const CLEAN_UP_TIME: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Restarts {
    pub policy: RestartPolicy,
    /// How many there have been.
    pub count: u32,
    /// The present try has been placed on nodes. If a node is lost before that, the try is only put
    /// off, and no restart is used up.
    pub is_placed: bool,
    /// When the present try began, or is to begin.
    pub try_began: Duration,
    /// The daemon that had rank 0 in the first try.
    pub first_root: Option<DaemonId>,
    /// Set once something has happened after which the job must stay down.
    prohibition: Option<NoRestart>,
    /// The last signal that prun only passed on to the ranks.
    passed_on: Option<Signal>,
    /// The wait before the next restart, if the present try fails at once.
    delay: Duration,
    /// Until this time, a lost node may still run ranks of an earlier try.
    unsafe_until: Duration,
    /// The node of the last try's first cause.
    suspect: Option<DaemonId>,
}

impl Restarts {
    pub fn new(policy: RestartPolicy) -> Self {
        Self {
            policy,
            count: 0,
            is_placed: false,
            try_began: Duration::ZERO,
            first_root: None,
            prohibition: None,
            passed_on: None,
            delay: Duration::ZERO,
            unsafe_until: Duration::ZERO,
            suspect: None,
        }
    }

    pub fn prohibit(&mut self, reason: NoRestart) {
        self.prohibition.get_or_insert(reason);
    }

    /// Notes a signal that was sent to prun.
    pub fn signalled(&mut self, signal: Signal) {
        match signal.asks_to_end() || signal == Signal::KILL {
            true => self.prohibit(NoRestart::Cancelled),
            false => self.passed_on = Some(signal),
        }
    }

    /// Notes the loss of a node that may have ranks. It starts to end them within `timeout`.
    pub fn node_lost(&mut self, timeout: Duration, elapsed: Duration) {
        self.unsafe_until = self.unsafe_until.max(elapsed.saturating_add(timeout + CLEAN_UP_TIME));
    }

    /// Whether a try with these failures may be followed by another.
    pub fn check(&self, failures: &[Failure]) -> Result<(), NoRestart> {
        let Some(first) = failures.first() else { return Err(NoRestart::Cancelled) };
        self.prohibition.clone().map_or(Ok(()), Err)?;
        failures.iter().try_for_each(|failure| self.check_cause(&failure.cause))?;
        match first.cause.status() {
            status if self.policy.final_statuses.contains(status.into()) => {
                Err(NoRestart::Listed(status))
            }
            _ if !self.is_placed && self.count == 0 => Err(NoRestart::Cancelled),
            _ if self.is_placed && self.count == self.policy.max => {
                Err(NoRestart::NoneLeft(self.count))
            }
            _ => Ok(()),
        }
    }

    fn check_cause(&self, cause: &Cause) -> Result<(), NoRestart> {
        match *cause {
            // A scheduler that pre-empts the job may signal only the ranks. A wrapper script then
            // exits with the status of its child.
            Cause::Ended(exit) if exit.status() == Signal::TERM.status() => {
                Err(NoRestart::Signalled(Signal::TERM))
            }
            Cause::Ended(Exit::Killed(signal)) if Some(signal) == self.passed_on => {
                Err(NoRestart::Signalled(signal))
            }
            Cause::Ended(_)
            | Cause::Aborted { .. }
            | Cause::Unfinalized
            | Cause::Awaited
            | Cause::Tripped(_)
            | Cause::Hung(_)
            | Cause::TimedOut { is_run_time: true, .. }
            | Cause::KilledAfterGrace(_)
            | Cause::Unkillable(_)
            // Unless nodes join, this signal has prohibited a restart already.
            | Cause::DaemonSignalled(_)
            | Cause::Lost(_) => Ok(()),
            _ => Err(NoRestart::Cancelled),
        }
    }

    /// Notes the node of a try's first cause, and returns it if it was that of the try before too.
    pub fn blame(&mut self, node: Option<DaemonId>) -> Option<DaemonId> {
        std::mem::replace(&mut self.suspect, node).filter(|&last| Some(last) == node)
    }

    /// Counts a restart, and returns when the next try may begin.
    pub fn schedule(&mut self, elapsed: Duration) -> Duration {
        if std::mem::take(&mut self.is_placed) {
            if elapsed - self.try_began >= SHORT_TRY {
                self.delay = Duration::ZERO;
            }
            self.count += 1;
            self.try_began = elapsed.saturating_add(self.delay);
            self.delay = self.delay.saturating_mul(2).min(MAX_DELAY).max(self.policy.first_delay);
        }
        self.try_began = self.try_began.max(self.unsafe_until).max(elapsed);
        self.try_began
    }

    /// Whether a lost node is what sets the time of the next try.
    pub fn waits_for_lost_node(&self) -> bool {
        self.unsafe_until == self.try_began
    }
}
