//! The time limits of a run: `--timeout`, `--run-timeout` and `--hang-timeout`. All times are values
//! of the run's clock.

use std::time::Duration;

use super::hang::HangTimer;
use crate::head::failure::Cause;
use crate::request::Policy;

#[derive(Debug)]
pub struct TimeLimits {
    timeout: Option<Duration>,
    run_timeout: Option<Duration>,
    /// When the job on the command line entered the queue, while it is there.
    queued_since: Option<Duration>,
    /// How long it was in the queue, if it had to wait.
    queued_for: Option<Duration>,
    /// When its ranks started.
    started: Option<Duration>,
    hang_timeout: Option<Duration>,
    /// It begins anew each time that the ranks start.
    pub hang: HangTimer,
}

impl TimeLimits {
    pub fn new(&Policy { timeout, run_timeout, hang_timeout, .. }: &Policy) -> Self {
        Self {
            timeout,
            run_timeout,
            queued_since: None,
            queued_for: None,
            started: None,
            hang_timeout,
            hang: HangTimer::default(),
        }
    }

    pub fn is_queued(&self) -> bool {
        self.queued_since.is_some()
    }

    pub fn enter_queue(&mut self, elapsed: Duration) {
        self.queued_since = Some(elapsed);
    }

    pub fn leave_queue(&mut self, elapsed: Duration) {
        let waited = self.queued_since.take().map(|since| elapsed - since);
        self.queued_for = waited.filter(|waited| !waited.is_zero());
    }

    pub fn ranks_started(&mut self, elapsed: Duration) {
        self.started = Some(elapsed);
        self.hang = HangTimer::new(self.hang_timeout);
    }

    /// Writing the last output does not count as run time.
    pub fn ranks_ended(&mut self) {
        self.run_timeout = None;
    }

    pub fn deadline(&self) -> Option<Duration> {
        let end_of_run_time =
            self.started.zip(self.run_timeout).map(|(start, limit)| start + limit);
        self.timeout.into_iter().chain(end_of_run_time).min()
    }

    /// Returns the cause once, when the first limit has run out.
    pub fn check(&mut self, elapsed: Duration) -> Option<Cause> {
        let deadline = self.deadline().filter(|&deadline| deadline <= elapsed)?;
        let (timeout, run_timeout) = (self.timeout.take(), self.run_timeout.take());
        self.hang = HangTimer::default();
        let is_run_time = timeout != Some(deadline);
        let limit = if is_run_time { run_timeout? } else { deadline };
        Some(match self.queued_since {
            Some(since) => Cause::NeverStarted { limit, queued: elapsed - since },
            None => Cause::TimedOut { limit, is_run_time, queued: self.queued_for },
        })
    }
}
