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
    excused: u64,
}

impl Heartbeat {
    pub fn new(patience: Duration, counts_output: bool) -> Self {
        Self { signs: Stillness::new(patience), counts_output, excused: 0 }
    }
}

impl Sensor for Heartbeat {
    fn check(&mut self, rank: &Subject, _: &LazyCell<Processes>) -> Option<Trip> {
        self.excused += u64::from(rank.output.held_up.get());
        let signs = rank.beats
            + self.excused
            + if self.counts_output { rank.output.reads.get() } else { 0 };
        self.signs.is_too_long(signs).then_some(Trip::Silent(self.signs.patience))
    }
}
