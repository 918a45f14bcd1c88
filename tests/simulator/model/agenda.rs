//! The simulator's queue of future events, each with its time.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use fastrand::Rng;
use nix::time::ClockId;
use protocol::{DaemonId, RunId};

use super::Happening;
use super::network::Packet;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Channel {
    Link(DaemonId, DaemonId),
    /// From a daemon's link to its node.
    Down(DaemonId),
    Within(DaemonId),
    Client(RunId),
}

pub struct Agenda {
    pub rng: Rng,
    pub now: Instant,
    /// When the process that handles the present event has done so. What it sends leaves then.
    pub ready: Instant,
    /// Until when each machine is busy, if CPU time counts.
    pub busy: Option<HashMap<DaemonId, Instant>>,
    /// The number of links crossed by the chain of messages that led to the current event.
    pub hops: u32,
    start: Instant,
    jitter: Duration,
    entries: BTreeMap<(Instant, u64), (u32, Happening)>,
    added: u64,
    channels: HashMap<Channel, Instant>,
}

impl Agenda {
    pub fn new(rng: Rng, jitter: Duration) -> Self {
        let start = Instant::now();
        Self {
            rng,
            now: start,
            ready: start,
            busy: None,
            hops: 0,
            start,
            jitter,
            entries: BTreeMap::new(),
            added: 0,
            channels: HashMap::new(),
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.now - self.start
    }

    /// This thread's CPU time so far, if CPU time counts.
    pub fn stopwatch(&self) -> Option<Duration> {
        self.busy.as_ref().map(|_| ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap().into())
    }

    /// Keeps a machine busy for the CPU time that was used since `stopwatch` was read.
    pub fn charge(&mut self, machine: DaemonId, stopwatch: Option<Duration>) {
        let used = self.stopwatch().zip(stopwatch).map(|(after, before)| after - before);
        if let (Some(used), Some(busy)) = (used, &mut self.busy) {
            let until = busy.entry(machine).or_insert(self.now);
            *until = self.ready.max(*until) + used;
            self.ready = *until;
        }
    }

    pub fn soon(&mut self) -> Instant {
        self.ready + self.jitter.mul_f64(self.rng.f64())
    }

    pub fn add(&mut self, time: Instant, happening: Happening) {
        self.added += 1;
        let has_crossed = matches!(happening, Happening::Arrival(_, _, Packet::Frame(_)));
        self.entries.insert((time, self.added), (self.hops + u32::from(has_crossed), happening));
    }

    pub fn send(&mut self, channel: Channel, happening: Happening) {
        self.send_at(self.ready, channel, happening);
    }

    pub fn send_at(&mut self, earliest: Instant, channel: Channel, happening: Happening) {
        let due = earliest + (self.soon() - self.ready);
        let due =
            *self.channels.entry(channel).and_modify(|last| *last = due.max(*last)).or_insert(due);
        self.add(due, happening);
    }

    pub fn next(&mut self) -> Option<Happening> {
        let ((time, _), (hops, happening)) = self.entries.pop_first()?;
        (self.now, self.hops) = (self.now.max(time), hops);
        self.ready = self.now;
        Some(happening)
    }
}
