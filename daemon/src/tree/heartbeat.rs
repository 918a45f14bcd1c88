//! Heartbeats, which detect a link that was cut. TCP alone takes 15 minutes, or never notices.
//!
//! The parent sends a heartbeat several times within the limit, and the child answers each. Silence is
//! counted in heartbeats, so the time for which this process was stopped does not count.

use std::cell::Cell;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

const BEATS: u32 = 5;

/// How long a link may be silent. Zero means no limit.
pub type Limit = watch::Sender<Duration>;

#[derive(Default)]
pub struct Watchdog {
    has_heard: Cell<bool>,
    /// For how many heartbeats in a row nothing was heard.
    silent: Cell<u32>,
    /// The other end has said that it is about to be stopped.
    pub is_suspended: Cell<bool>,
}

impl Watchdog {
    pub fn hear(&self) {
        self.has_heard.set(true);
    }

    pub fn is_silent(&self) -> bool {
        self.silent.get() > 0 && !self.has_heard.get()
    }

    /// Calls `beat` with the limit in force, until the link has been silent for too long. Returns the error message.
    pub async fn watch(
        &self,
        mut limits: watch::Receiver<Duration>,
        beat: impl Fn(Duration),
    ) -> String {
        loop {
            let limit = *limits.borrow_and_update();
            // The interval in which the silence began is not counted.
            if self.silent.get() == BEATS - 1 {
                return format!("it has not answered for {} s", limit.as_secs_f64());
            }
            beat(limit);
            tokio::select! {
                () = sleep(limit / BEATS), if !limit.is_zero() => {}
                Ok(()) = limits.changed() => self.hear(),
                else => std::future::pending().await,
            }
            let is_alive = self.has_heard.take() || self.is_suspended.get();
            self.silent.update(|silent| if is_alive { 0 } else { silent + 1 });
        }
    }
}
