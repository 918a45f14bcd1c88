//! The head's side of outliving a relay: it finds the daemons below again, and repeats what they missed.
//!
//! 1. A relay is lost, or a link to one. Each daemon below is *detached*: the head keeps its messages back.
//! 2. The head logs in to the hosts of the relay's children, or those daemons call the head.
//! 3. Each of them, and each daemon below it, tells how many messages it has received.
//! 4. The head tells its own count, and both ends send the rest again.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use prm::plm::LinkError;
use protocol::{DaemonId, Down, Order, Up};
use rmaps::RangeSet;

use super::HEAD;
use super::journal::Journal;

/// A detached daemon is given up when this many messages wait for it.
const MAX_WAITING: usize = 1 << 16;
/// How many levels of the tree the head can try, one after the other, while an orphan waits.
const MEETINGS_IN_A_ROW: u32 = 4;

#[derive(Debug)]
struct Member {
    parent: DaemonId,
    socket: String,
    journal: Journal<Rc<Down>>,
    is_welcomed: bool,
    /// Its node has sent its last message.
    is_closing: bool,
    /// While it is detached: when it is given up.
    deadline: Option<Instant>,
    /// While it is detached: why its link has closed, if its parent has outlived that.
    link_error: Option<LinkError>,
}

#[derive(Debug)]
pub(super) struct Recovery {
    timeout: Duration,
    members: BTreeMap<DaemonId, Member>,
    detached: BTreeSet<DaemonId>,
}

impl Recovery {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, members: BTreeMap::new(), detached: BTreeSet::new() }
    }

    pub fn add(&mut self, daemon: DaemonId, parent: DaemonId, socket: String) {
        let journal = Journal::default();
        let member = Member {
            parent,
            socket,
            journal,
            is_welcomed: false,
            is_closing: false,
            deadline: None,
            link_error: None,
        };
        self.members.insert(daemon, member);
    }

    /// Returns the error that was given to [`Self::detach`].
    pub fn remove(&mut self, daemon: DaemonId) -> Option<LinkError> {
        self.detached.remove(&daemon);
        self.members.remove(&daemon)?.link_error
    }

    /// Whether the daemon would keep its ranks after losing its link, and wait for a new parent.
    pub fn would_wait(&self, daemon: DaemonId) -> bool {
        let member = self.members.get(&daemon);
        member.is_some_and(|it| it.parent != HEAD && it.is_welcomed && !it.is_closing)
    }

    pub fn has(&self, daemon: DaemonId) -> bool {
        self.members.contains_key(&daemon)
    }

    pub fn is_detached(&self, daemon: DaemonId) -> bool {
        self.detached.contains(&daemon)
    }

    /// Keeps a message for the daemons among `ids`, or for all.
    pub fn keep(&mut self, ids: Option<&RangeSet>, message: &Down, now: Instant) {
        let (message, all) = (Rc::new(message.clone()), (0..u32::MAX).into());
        for ids in ids.unwrap_or(&all).ranges() {
            for (_, member) in self.members.range_mut(DaemonId(ids.start)..DaemonId(ids.end)) {
                member.is_welcomed |= matches!(*message, Down::Welcome(..));
                if member.is_welcomed {
                    member.journal.keep(message.clone());
                }
                if member.journal.unconfirmed().len() > MAX_WAITING {
                    member.deadline = member.deadline.map(|_| now);
                }
            }
        }
    }

    /// Counts a message from an attached daemon. Returns the order that confirms it, if one is due.
    pub fn count(&mut self, daemon: DaemonId, message: &Up) -> Option<Order> {
        let member = self.members.get_mut(&daemon)?;
        // The daemon does not exit before its last message is confirmed.
        member.is_closing |= matches!(message, Up::Closing);
        let is_due = member.journal.count_one() || member.is_closing;
        is_due.then(|| Order::Received(member.journal.received()))
    }

    pub fn confirm(&mut self, daemon: DaemonId, count: u64) {
        self.members.entry(daemon).and_modify(|member| member.journal.confirm(count));
    }

    /// The daemon was below a relay that is lost, or its own link has closed with `link_error`. Tells
    /// whether it is worth waiting for.
    pub fn detach(
        &mut self,
        daemon: DaemonId,
        link_error: Option<LinkError>,
        now: Instant,
    ) -> bool {
        let Some(member) = self.members.get_mut(&daemon) else { return false };
        (member.deadline, member.link_error) = (Some(now + self.timeout), link_error);
        self.detached.insert(daemon);
        true
    }

    /// The head starts to log in to an orphan's host. If that host is lost too, the daemons below it
    /// must still have time for their own turn. So it gets only a part of the time, but `at_least` this much.
    pub fn begin_meeting(&mut self, daemon: DaemonId, at_least: Duration, now: Instant) {
        if self.detached.iter().any(|it| self.members[it].parent == daemon)
            && let Some(member) = self.members.get_mut(&daemon)
        {
            let limit = now + at_least.max(self.timeout / MEETINGS_IN_A_ROW);
            member.deadline = member.deadline.map(|deadline| deadline.min(limit));
        }
    }

    /// The detached daemons that have no link to a parent, each with the name of its socket.
    pub fn orphans(&self) -> impl Iterator<Item = (DaemonId, &str)> {
        let detached = self.detached.iter().map(|daemon| (*daemon, &self.members[daemon]));
        let orphans = detached.filter(|(_, it)| it.link_error.is_some() || !self.has(it.parent));
        orphans.map(|(daemon, member)| (daemon, member.socket.as_str()))
    }

    /// The daemon has received `count` messages. Returns what it must get now.
    pub fn resume(&mut self, daemon: DaemonId, count: u64, is_child: bool) -> Vec<Order> {
        let member = self.members.get_mut(&daemon).filter(|_| self.detached.remove(&daemon));
        let Some(member) = member else { return Vec::new() };
        member.parent = if is_child { HEAD } else { member.parent };
        (member.deadline, member.link_error) = (None, None);
        member.journal.confirm(count);
        let missed = member.journal.unconfirmed().iter().map(|it| Order::Node(Down::clone(it)));
        [Order::Resume(member.journal.received())].into_iter().chain(missed).collect()
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.detached.iter().filter_map(|daemon| self.members[daemon].deadline).min()
    }

    pub fn overdue(&self, now: Instant) -> Vec<DaemonId> {
        let is_overdue =
            |daemon: &DaemonId| self.members[daemon].deadline.is_some_and(|it| it <= now);
        self.detached.iter().copied().filter(is_overdue).collect()
    }
}
