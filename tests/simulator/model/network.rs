//! The simulated links between processes. They carry the real frames, and take time to do so.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use bytes::Bytes;
use protocol::{Ascending, DaemonId, Descending, link};

use super::agenda::{Agenda, Channel};
use super::{Happening, LINK_TIMEOUT};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Link {
    pub parent: DaemonId,
    pub child: DaemonId,
    /// It tells two links between the same processes apart.
    serial: u64,
}

impl Link {
    fn other_end(self, end: DaemonId) -> DaemonId {
        if end == self.parent { self.child } else { self.parent }
    }
}

/// What one end of a link gets.
pub enum Packet {
    /// The login has succeeded.
    Opened,
    Frame(Bytes),
    Closed,
    /// Nothing has come for the link time-out.
    Silence,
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
    last_serial: u64,
    /// By a process and its peer: the link whose end that process holds.
    ends: BTreeMap<(DaemonId, DaemonId), Link>,
    cut: BTreeSet<DaemonId>,
    /// Until when each host is busy sending, and receiving.
    busy: HashMap<DaemonId, [Instant; 2]>,
    traffic: HashMap<DaemonId, Traffic>,
}

impl Network {
    pub fn new(latency: Duration, gigabits: f64, jitter: Duration) -> Self {
        Self { latency, byte_time: 8.0 / gigabits, jitter, ..Self::default() }
    }

    /// A login takes no time here. It never ends if either host is cut off. The first heartbeat is counted.
    pub(super) fn log_in(&mut self, parent: DaemonId, child: DaemonId, agenda: &mut Agenda) {
        if self.is_cut(parent) || self.is_cut(child) {
            return;
        }
        self.last_serial += 1;
        let link = Link { parent, child, serial: self.last_serial };
        self.ends.extend([((parent, child), link), ((child, parent), link)]);
        for frame in [
            link::frame(&Descending::Heartbeat { limit: LINK_TIMEOUT, wants_log: false }),
            link::frame(&Ascending::Heartbeat { is_stopping: false }),
        ] {
            self.count([parent, child], frame.unwrap().len());
        }
        agenda.send(Channel::Link(child, parent), Happening::Arrival(parent, link, Packet::Opened));
    }

    pub(super) fn holds(&self, end: DaemonId, link: Link) -> bool {
        self.ends.get(&(end, link.other_end(end))) == Some(&link)
    }

    pub(super) fn links_of(&self, end: DaemonId) -> Vec<Link> {
        let held = self.ends.range((end, DaemonId(0))..=(end, DaemonId(u32::MAX)));
        held.map(|(_, &link)| link).collect()
    }

    /// The peer learns of it after all that was sent before.
    pub(super) fn close(&mut self, end: DaemonId, peer: DaemonId, agenda: &mut Agenda) {
        self.carry(end, peer, Packet::Closed, agenda);
        // A host that is cut off hears no more heartbeats from now on, even if it did so far.
        if let Some(link) = self.ends.remove(&(end, peer)).filter(|_| self.is_cut(peer)) {
            agenda.add(agenda.now + LINK_TIMEOUT, Happening::Arrival(peer, link, Packet::Silence));
        }
    }

    pub(super) fn close_all(&mut self, end: DaemonId, agenda: &mut Agenda) {
        self.links_of(end)
            .into_iter()
            .for_each(|link| self.close(end, link.other_end(end), agenda));
    }

    /// Cuts a host off. Its peers notice after the link time-out. The host itself notices the loss of its
    /// parent `later` than that.
    pub(super) fn cut(&mut self, host: DaemonId, later: Duration, agenda: &mut Agenda) {
        self.cut.insert(host);
        let links = self.ends.values().filter(|link| [link.parent, link.child].contains(&host));
        for &link in BTreeSet::from_iter(links) {
            let later = if link.child == host { later } else { Duration::ZERO };
            for (end, delay) in [(link.parent, LINK_TIMEOUT), (link.child, LINK_TIMEOUT + later)] {
                agenda.add(agenda.now + delay, Happening::Arrival(end, link, Packet::Silence));
            }
        }
    }

    pub(super) fn is_cut(&self, host: DaemonId) -> bool {
        self.cut.contains(&host)
    }

    pub(super) fn carry(
        &mut self,
        from: DaemonId,
        to: DaemonId,
        packet: Packet,
        agenda: &mut Agenda,
    ) {
        let link = self.ends.get(&(from, to)).filter(|_| !self.is_cut(from) && !self.is_cut(to));
        let Some(&link) = link else { return };
        let mut time = agenda.ready;
        if let Packet::Frame(frame) = &packet {
            self.count([from, to], frame.len());
            let took = Duration::from_nanos((frame.len() as f64 * self.byte_time) as u64);
            for (side, host) in [from, to].into_iter().enumerate() {
                let busy = &mut self.busy.entry(host).or_insert([agenda.now; 2])[side];
                time = time.max(*busy) + took;
                *busy = time;
            }
        }
        let arrival = Happening::Arrival(to, link, packet);
        agenda.send_at(time + self.latency, Channel::Link(from, to), arrival);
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
