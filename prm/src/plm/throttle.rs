//! Limits on how many logins one process has under way, and on how fast it begins them.

use std::cell::Cell;
use std::ffi::OsStr;
use std::num::NonZeroUsize;
use std::time::Duration;

use mca::{Param, Settings, Value};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until};

pub(crate) static CONCURRENT: Param<Option<NonZeroUsize>> = Param::new(
    "plm_base_num_concurrent",
    "",
    "How many logins the launcher, or one relay, has under way at a time, if not all",
)
.also(&["plm_rsh_num_concurrent", "plm_ssh_num_concurrent"]);

pub(crate) static DELAY: Param<Delay> =
    Param::new("plm_base_delay", "0", "The least time between the starts of two logins")
        .also(&["plm_rsh_delay", "plm_ssh_delay"]);

pub(crate) struct Delay(Duration);

impl Value for Delay {
    const EXPECTED: &'static str = "SECONDS, or SECONDS:MICROSECONDS";

    fn parse(text: &OsStr) -> Option<Self> {
        let text = text.to_str()?;
        let (seconds, micros) = text.split_once(':').unwrap_or((text, "0"));
        let seconds = Option::<Duration>::parse(seconds.as_ref())?.unwrap_or_default();
        Some(Self(seconds + Duration::from_micros(micros.parse::<u32>().ok()?.into())))
    }
}

pub(super) struct Throttle {
    permits: Semaphore,
    delay: Duration,
    next_start: Cell<Instant>,
}

impl Throttle {
    pub fn select(settings: &Settings) -> Result<Self, mca::Error> {
        let limit = settings.get(&CONCURRENT)?.value;
        Ok(Self {
            permits: Semaphore::new(limit.map_or(Semaphore::MAX_PERMITS, NonZeroUsize::get)),
            delay: settings.get(&DELAY)?.value.0,
            next_start: Cell::new(Instant::now()),
        })
    }

    /// Waits until a login may begin. It counts as under way until the result is dropped.
    pub async fn admit(&self) -> SemaphorePermit<'_> {
        let permit = self.permits.acquire().await.expect("the semaphore is never closed");
        if !self.delay.is_zero() {
            let start = self.next_start.get().max(Instant::now());
            self.next_start.set(start + self.delay);
            sleep_until(start).await;
        }
        permit
    }
}
