//! A limit on the resident memory of a rank with its children.

use std::cell::LazyCell;

use mca::{Component, Param};
use pmix::Monitor;

use super::{Sensor, Subject, Trip, Wish};
use crate::pstat::Processes;

pub(super) static COMPONENT: Component<Wish> =
    Component::<Wish>::new("memory", "A limit for each rank", |settings| {
        Ok(Some(settings.get(&LIMIT)?.value).filter(|&limit| limit > 0).map(Monitor::Memory))
    })
    .with(&[&LIMIT.declaration]);

static LIMIT: Param<u64> = Param::new(
    "psensor_memory_limit",
    "0",
    "The most resident bytes of a rank with its children, as in 2g, or 0 for any",
);

pub(super) struct Limit(pub u64);

impl Sensor for Limit {
    fn check(&mut self, rank: &Subject, processes: &LazyCell<Processes>) -> Option<Trip> {
        // The first is cheap, and counts what forked processes share once for each.
        (processes.memory(rank.pid) > self.0 && processes.own_memory(rank.pid) > self.0)
            .then_some(Trip::TooLarge(self.0))
    }
}
