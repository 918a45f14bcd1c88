//! A run's clock. It stands still while Ctrl-Z has stopped the run, so no time limit runs out then.

use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    began: Instant,
    /// The sum of all pauses that have ended.
    paused_for: Duration,
    paused_since: Option<Instant>,
}

impl Clock {
    pub fn new(began: Instant) -> Self {
        Self { began, paused_for: Duration::ZERO, paused_since: None }
    }

    /// The time since prun started, pauses included.
    pub fn age(self, now: Instant) -> Duration {
        now - self.began
    }

    /// The time since prun started, without pauses. Deadlines are values of this.
    pub fn elapsed(self, now: Instant) -> Duration {
        self.age(self.paused_since.unwrap_or(now)).saturating_sub(self.paused_for)
    }

    /// When the clock will reach `deadline`. `None` during a pause.
    pub fn instant_of(self, deadline: Duration) -> Option<Instant> {
        self.began.checked_add(self.paused_for + deadline).filter(|_| !self.is_paused())
    }

    pub fn is_paused(self) -> bool {
        self.paused_since.is_some()
    }

    pub fn pause(&mut self, now: Instant) {
        self.paused_since.get_or_insert(now);
    }

    /// Tells whether the clock was paused.
    pub fn resume(&mut self, now: Instant) -> bool {
        let since = self.paused_since.take();
        self.paused_for += since.map_or(Duration::ZERO, |since| now - since);
        since.is_some()
    }
}
