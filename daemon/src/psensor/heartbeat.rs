//! A rank that must keep giving signs of life.

use std::time::Duration;

use mca::{Component, Param};
use pmix::Monitor;
use protocol::Trip;

use super::sensor::{IdleTimer, ReadSettings, Sensor, Subject};

pub(super) static COMPONENT: Component<ReadSettings> =
    Component::<ReadSettings>::new("heartbeat", "PMIx heartbeats, or output", |settings| {
        let timeout = settings.get(&TIMEOUT)?.value;
        Ok((!timeout.is_zero()).then_some(Monitor::Heartbeat { timeout, counts_output: true }))
    })
    .with(&[&TIMEOUT.declaration]);

static TIMEOUT: Param<Duration> = Param::new(
    "psensor_heartbeat_timeout",
    "0",
    "For how many seconds a rank may send neither a heartbeat nor output; 0 turns the sensor off",
);

pub(super) struct Heartbeat {
    timer: IdleTimer<u64>,
    counts_output: bool,
    /// Counts the checks at which the rank waited for a slow reader. That counts as a sign of life.
    blocked_checks: u64,
}

impl Heartbeat {
    pub fn new(timeout: Duration, counts_output: bool) -> Self {
        Self { timer: IdleTimer::new(timeout), counts_output, blocked_checks: 0 }
    }
}

impl Sensor for Heartbeat {
    fn check(&mut self, rank: &Subject) -> Option<Trip> {
        self.blocked_checks += u64::from(rank.output.blocked.get());
        let count = rank.beats
            + self.blocked_checks
            + if self.counts_output { rank.output.reads.get() } else { 0 };
        self.timer.has_expired(Some(count)).then_some(Trip::Silent(self.timer.timeout))
    }
}
