//! A rank that must keep giving signs of life.

use std::cell::LazyCell;
use std::time::Duration;

use mca::{Component, Param};
use pmix::Monitor;

use super::{Sensor, Stillness, Subject, Trip, Wish};
use crate::pstat::Processes;

pub(super) static COMPONENT: Component<Wish> =
    Component::<Wish>::new("heartbeat", "PMIx heartbeats, or output", |settings| {
        let patience = settings.get(&TIMEOUT)?.value;
        Ok((!patience.is_zero()).then_some(Monitor::Heartbeat { patience, counts_output: true }))
    })
    .with(&[&TIMEOUT.declaration]);

static TIMEOUT: Param<Duration> = Param::new(
    "psensor_heartbeat_timeout",
    "0",
    "For how many seconds a rank may send neither a heartbeat nor output, or 0 for any time",
);

pub(super) struct Heartbeat {
    signs: Stillness<u64>,
    counts_output: bool,
}

impl Heartbeat {
    pub fn new(patience: Duration, counts_output: bool) -> Self {
        Self { signs: Stillness::new(patience), counts_output }
    }
}

impl Sensor for Heartbeat {
    fn check(&mut self, rank: &Subject, _: &LazyCell<Processes>) -> Option<Trip> {
        let signs = rank.beats + if self.counts_output { rank.writes } else { 0 };
        self.signs.is_too_long(signs).then_some(Trip::Silent(self.signs.patience))
    }
}
