//! Noticing a link that has been cut. TCP alone would take a quarter of an hour, or for ever.
//!
//! The parent sends a heartbeat several times within the limit, and the child answers each. Silence is
//! counted in beats and not by the clock, so none passes while this process is stopped.

use std::cell::Cell;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

const BEATS: u32 = 5;

/// How long a link may be silent. Zero is any time.
pub type Limit = watch::Sender<Duration>;

#[derive(Default)]
pub struct Watchdog {
    has_heard: Cell<bool>,
    /// The other end has said that it is about to be stopped.
    pub is_excused: Cell<bool>,
}

impl Watchdog {
    pub fn hear(&self) {
        self.has_heard.set(true);
    }

    /// Calls `beat` with the limit in force, until the link has been silent for too long. Returns the words for that.
    pub async fn watch(
        &self,
        mut limits: watch::Receiver<Duration>,
        beat: impl Fn(Duration),
    ) -> String {
        let mut silent = 0;
        loop {
            let limit = *limits.borrow_and_update();
            // The beat in which it fell silent does not count.
            if silent == BEATS - 1 {
                return format!("it has not answered for {} s", limit.as_secs_f64());
            }
            beat(limit);
            tokio::select! {
                () = sleep(limit / BEATS), if !limit.is_zero() => {}
                Ok(()) = limits.changed() => self.hear(),
                else => std::future::pending().await,
            }
            silent = if self.has_heard.take() || self.is_excused.get() { 0 } else { silent + 1 };
        }
    }
}
