//! A limit on the resident memory of a rank with its children.

use std::sync::{Arc, OnceLock};

use mca::{Component, Param};
use pmix::Monitor;
use protocol::Trip;

use super::sensor::{Measurement, ReadSettings, Reading, Sensor, Subject};
use crate::pstat::Processes;

pub(super) static COMPONENT: Component<ReadSettings> =
    Component::<ReadSettings>::new("memory", "A limit for each rank", |settings| {
        Ok(Some(settings.get(&LIMIT)?.value).filter(|&limit| limit > 0).map(Monitor::Memory))
    })
    .with(&[&LIMIT.declaration]);

static LIMIT: Param<u64> = Param::new(
    "psensor_memory_limit",
    "0",
    "The most resident bytes of a rank with its children, as in 2g; 0 turns the sensor off",
);

pub(super) struct Limit {
    bytes: u64,
    is_exceeded: Reading<bool>,
}

impl Limit {
    pub fn new(bytes: u64) -> Self {
        Self { bytes, is_exceeded: Reading::default() }
    }
}

impl Sensor for Limit {
    fn measure(&self, rank: &Subject, processes: &Arc<OnceLock<Processes>>) -> Option<Measurement> {
        let (pid, limit, processes) = (rank.pid, self.bytes, processes.clone());
        Some(self.is_exceeded.update(move || {
            let processes = processes.get_or_init(Processes::sample);
            // The first is cheap, but counts a page once for each process that shares it.
            processes.memory(pid) > limit && processes.own_memory(pid) > limit
        }))
    }

    fn check(&mut self, _: &Subject) -> Option<Trip> {
        self.is_exceeded.get()?.then_some(Trip::TooLarge(self.bytes))
    }
}
