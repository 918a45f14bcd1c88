//! The simulated tree of links. It is filled level by level, and its messages have the real encoding.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use protocol::{Ascending, DaemonId, Descending, News, Order, link};
use prun_launcher::head::LOCAL;

use super::Happening;
use super::agenda::{Agenda, Channel};

#[derive(Clone)]
pub struct Packet {
    pub frame: Bytes,
    /// A message from the head is decoded once for all nodes, so that thousands of nodes fit into
    /// one process.
    pub down: Option<Rc<Descending>>,
    pub sender: DaemonId,
}

impl Packet {
    pub fn down(message: &Descending) -> Self {
        let frame = encoded(message);
        Self { down: Some(Rc::new(link::decode(&frame).unwrap())), frame, sender: LOCAL }
    }

    pub fn up(sender: DaemonId, message: &Ascending) -> Self {
        Self { frame: encoded(message), down: None, sender }
    }
}

fn encoded(message: &impl serde::Serialize) -> Bytes {
    link::frame(message).unwrap().into()
}

/// The traffic on one process's links, in both directions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub messages: u64,
    pub bytes: u64,
}

#[derive(Default)]
pub struct Network {
    latency: Duration,
    /// The time for one byte to leave or to enter a host, in nanoseconds.
    byte_time: f64,
    /// The largest random delay that is added to each event.
    pub jitter: Duration,
    fanout: u64,
    linked: BTreeSet<DaemonId>,
    cut: BTreeSet<DaemonId>,
    /// Until when each host is busy sending, and receiving.
    busy: HashMap<DaemonId, [Instant; 2]>,
    traffic: HashMap<DaemonId, Traffic>,
}

impl Network {
    pub fn new(latency: Duration, gigabits: f64, jitter: Duration) -> Self {
        Self { latency, byte_time: 8.0 / gigabits, jitter, ..Self::default() }
    }

    pub(super) fn with_fanout(self, fanout: usize) -> Self {
        Self { fanout: fanout.min(u32::MAX as usize) as u64, ..self }
    }

    pub(super) fn parent(&self, daemon: DaemonId) -> DaemonId {
        DaemonId((u64::from(daemon.0.saturating_sub(1)) / self.fanout) as u32)
    }

    pub(super) fn children(&self, daemon: DaemonId) -> Vec<DaemonId> {
        let first = (u64::from(daemon.0) * self.fanout + 1).min(u32::MAX.into()) as u32;
        self.linked
            .range(DaemonId(first)..)
            .copied()
            .take_while(|&it| self.parent(it) == daemon)
            .collect()
    }

    /// The child of `place` whose subtree contains `daemon`.
    pub(super) fn towards(&self, place: DaemonId, daemon: DaemonId) -> DaemonId {
        if self.parent(daemon) == place { daemon } else { self.towards(place, self.parent(daemon)) }
    }

    /// Starting a daemon takes no time here. The order to a relay, and the first heartbeat, are counted.
    pub(super) fn link(&mut self, daemon: DaemonId, adoption: impl Fn() -> Order) {
        self.linked.insert(daemon);
        let parent = self.parent(daemon);
        for frame in [
            encoded(&Descending::Heartbeat { limit: Duration::from_secs(30), wants_log: false }),
            encoded(&Ascending(None, News::Heartbeat { is_stopping: false })),
        ] {
            self.count([parent, daemon], frame.len());
        }
        for relay in Vec::from_iter(
            std::iter::successors(Some(parent), |&it| Some(self.parent(it)))
                .take_while(|&it| it != LOCAL),
        ) {
            self.count(
                [self.parent(relay), relay],
                encoded(&Descending::To((relay != parent).then_some(parent), adoption())).len(),
            );
        }
    }

    pub(super) fn cut(&mut self, daemon: DaemonId) {
        self.linked.remove(&daemon);
        self.cut.insert(daemon);
    }

    pub(super) fn is_cut(&self, daemon: DaemonId) -> bool {
        self.cut.contains(&daemon)
    }

    pub(super) fn carry(
        &mut self,
        from: DaemonId,
        to: DaemonId,
        packet: Packet,
        agenda: &mut Agenda,
    ) {
        let mut time = agenda.now;
        // The launcher's own node has no link.
        if from != to {
            if !self.linked.contains(&from.max(to)) {
                return;
            }
            self.count([from, to], packet.frame.len());
            let took = Duration::from_nanos((packet.frame.len() as f64 * self.byte_time) as u64);
            for (side, host) in [from, to].into_iter().enumerate() {
                let busy = &mut self.busy.entry(host).or_insert([agenda.now; 2])[side];
                time = time.max(*busy) + took;
                *busy = time;
            }
            time += self.latency;
        }
        agenda.send_at(time, Channel::Link(from, to), Happening::Arrival(to, packet));
    }

    fn count(&mut self, ends: [DaemonId; 2], bytes: usize) {
        for end in ends {
            let traffic = self.traffic.entry(end).or_default();
            *traffic =
                Traffic { messages: traffic.messages + 1, bytes: traffic.bytes + bytes as u64 };
        }
    }

    pub(super) fn traffic(&self, place: DaemonId) -> Traffic {
        self.traffic.get(&place).copied().unwrap_or_default()
    }
}
