//! The head's end of the tree. To the head, it looks like one link to each daemon.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use bytes::Bytes;
use prm::hosts::Host;
use prm::plm::{Kind, LinkError};
use protocol::{DaemonId, Down, LoginConfig, News, Order, Piece, Up, link};
use rmaps::RangeSet;

use super::HEAD;
use super::branches::{Branches, LinkAction, LinkEvent};
use super::merge;
use super::recovery::Recovery;

/// A larger message for many daemons travels in pieces, so that all levels of the tree send at once.
const PIECE_SIZE: usize = 64 << 10;

/// What the head must be told about a daemon.
#[derive(Debug)]
pub enum Heard {
    Node(Up),
    /// The login has failed, and is being tried again.
    Refused(LinkError),
    Closed(LinkError),
}

#[derive(Debug)]
pub struct Root {
    branches: Branches,
    /// The hosts whose daemons a login starts.
    hosts: HashMap<DaemonId, Host>,
    /// Those of them that have not checked in.
    starting: HashSet<DaemonId>,
    recovery: Option<Recovery>,
    /// A daemon was lost since the last look for orphans.
    has_lost_daemon: bool,
    heard: VecDeque<(DaemonId, Heard)>,
}

impl Root {
    /// With an `orphan_timeout`, the daemons below a lost relay get this long to link to the head.
    pub fn new(config: LoginConfig, orphan_timeout: Option<Duration>) -> Self {
        let mut branches = Branches::new(HEAD, orphan_timeout);
        branches.configure(config.into(), None);
        Self {
            branches,
            hosts: HashMap::new(),
            starting: HashSet::new(),
            recovery: orphan_timeout.map(Recovery::new),
            has_lost_daemon: false,
            heard: VecDeque::new(),
        }
    }

    /// Orders that were sent since the last call share one message on each link.
    pub fn poll_action(&mut self) -> Option<LinkAction> {
        self.branches.flush();
        self.branches.actions.pop_front()
    }

    pub fn poll_heard(&mut self) -> Option<(DaemonId, Heard)> {
        self.heard.pop_front()
    }

    /// When to call [`Self::handle_timeout`].
    pub fn poll_timeout(&self) -> Option<Instant> {
        let of_recovery = self.recovery.as_ref().and_then(Recovery::poll_timeout);
        of_recovery.into_iter().chain(self.branches.poll_timeout()).min()
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        // A slow host keeps its time, but must not hold up the hosts that were to be below it.
        for child in self.branches.take_overdue(now) {
            self.start_group_apart(child, now);
        }
        for daemon in self.recovery.iter().flat_map(|it| it.overdue(now)).collect::<Vec<_>>() {
            let text = "it was cut off with the daemon that relayed for it, and has not come back";
            self.close(daemon, LinkError::new(Kind::Silent, text), now);
        }
        self.meet_orphans(now);
    }

    /// Starts daemons through a remote shell, in a tree if they are more than the fan-out.
    pub fn log_in(&mut self, hosts: Vec<(DaemonId, Host)>, now: Instant) {
        self.starting.extend(hosts.iter().map(|&(daemon, _)| daemon));
        self.hosts.extend(hosts.iter().cloned());
        self.branches.log_in(hosts, now);
    }

    fn start_group_apart(&mut self, child: DaemonId, now: Instant) {
        let group = self.branches.take_group(child).unwrap_or_default();
        self.branches.log_in_to_group(group, now);
    }

    /// A new daemon has called the head, or an orphan has. [`LinkEvent::Opened`] follows.
    pub fn accept(&mut self, daemon: DaemonId) {
        self.branches.accept(daemon, !self.is_detached(daemon));
    }

    /// Whether the head has lost its way to the daemon, and would take a call from it.
    pub fn awaits_orphan(&self, daemon: DaemonId) -> bool {
        self.is_detached(daemon) && !self.branches.is_child(daemon)
    }

    /// Whether the head has given up a daemon that could have waited for a new parent.
    pub fn has_given_up(&self, daemon: DaemonId) -> bool {
        self.recovery.as_ref().is_some_and(|it| !it.has(daemon))
    }

    fn is_detached(&self, daemon: DaemonId) -> bool {
        self.recovery.as_ref().is_some_and(|it| it.is_detached(daemon))
    }

    pub fn send(&mut self, daemon: DaemonId, message: Down, now: Instant) {
        if let Some(recovery) = &mut self.recovery {
            recovery.keep(Some(&(daemon.0..daemon.0 + 1).into()), &message, now);
        }
        if !self.is_detached(daemon) {
            self.branches.send(daemon, Order::Node(message));
        }
    }

    /// Sends a message to the daemons with these ids, or to all.
    pub fn share(&mut self, to: Option<&RangeSet>, message: &Down, now: Instant) {
        self.recovery.iter_mut().for_each(|recovery| recovery.keep(to, message, now));
        if self.branches.among(to).next().is_none() {
            return;
        }
        let (mut rest, may_flood) = match link::frame(message) {
            Ok(frame) => (Bytes::from(frame), message.may_flood()),
            Err(error) => {
                let receivers = Vec::from_iter(self.branches.among(to).map(|(daemon, _)| daemon));
                for daemon in receivers {
                    self.heard.push_back((daemon, Heard::Closed(LinkError::other(&error))));
                    self.disconnect(daemon, now);
                }
                return;
            }
        };
        while !rest.is_empty() {
            let bytes = rest.split_to(rest.len().min(PIECE_SIZE));
            let piece = Piece { to: to.cloned(), bytes, is_last: rest.is_empty(), may_flood };
            self.branches.send_piece(piece);
        }
    }

    /// Gives a daemon up. The head hears no more of it.
    pub fn disconnect(&mut self, daemon: DaemonId, now: Instant) {
        self.starting.remove(&daemon);
        self.start_group_apart(daemon, now);
        self.has_lost_daemon = true;
        self.recovery.iter_mut().for_each(|recovery| _ = recovery.remove(daemon));
        let below = self.branches.send(daemon, Order::Drop);
        below.into_iter().for_each(|(about, news)| self.hear(about, news, now));
        self.meet_orphans(now);
    }

    pub fn handle_link(&mut self, child: DaemonId, event: LinkEvent, now: Instant) {
        match event {
            _ if !self.branches.is_child(child) => {}
            LinkEvent::Opened => self.branches.opened(child, now),
            LinkEvent::Refused(_) if self.is_detached(child) => {}
            LinkEvent::Refused(error) => self.heard.push_back((child, Heard::Refused(error))),
            LinkEvent::Received(list) => {
                for (about, news) in merge::unpack(list) {
                    if self.branches.hear(child, about, &news) {
                        self.hear(about, news, now);
                    }
                }
            }
            LinkEvent::Closed(error) => {
                self.start_group_apart(child, now);
                self.close(child, error, now);
            }
        }
        self.meet_orphans(now);
    }

    fn hear(&mut self, about: DaemonId, news: News, now: Instant) {
        let is_detached = self.is_detached(about);
        match (news, &mut self.recovery) {
            // The node sends it again when it has resumed.
            (News::Node(_), _) if is_detached => {}
            (News::Node(message), recovery) => {
                if let Some(order) = recovery.as_mut().and_then(|it| it.count(about, &message)) {
                    self.branches.send(about, order);
                }
                if matches!(message, Up::CheckIn(_)) {
                    self.starting.remove(&about);
                }
                self.heard.push_back((about, Heard::Node(message)));
            }
            (News::Returned(others), _) => self.take_over([about].into_iter().chain(others), now),
            (News::StillClosed(error), _) if is_detached => {
                self.hear(about, News::Closed(error), now)
            }
            (News::Closed(_), _) if self.starting.contains(&about) => self.take_over([about], now),
            (News::Closed(error), recovery) => {
                let is_awaited = recovery.as_mut().is_some_and(|recovery| match error.kind {
                    Kind::RelayLost => recovery.detach(about, None, now),
                    Kind::Silent => false,
                    // A login shows whether only the link has ended. A daemon that can call asks by itself.
                    _ => {
                        self.hosts.contains_key(&about)
                            && recovery.would_wait(about)
                            && recovery.detach(about, Some(error.clone()), now)
                    }
                });
                self.has_lost_daemon = true;
                if !is_awaited {
                    self.close(about, error, now);
                }
            }
            (News::Member { parent, socket }, Some(recovery)) => {
                recovery.add(about, parent, socket)
            }
            (News::Received(count), Some(recovery)) => recovery.confirm(about, count),
            (News::Resume(count), Some(recovery)) => {
                for order in recovery.resume(about, count, self.branches.is_child(about)) {
                    self.branches.send(about, order);
                }
            }
            _ => {}
        }
    }

    /// Logs in where a relay could not. The first of the hosts relays for the others.
    fn take_over(&mut self, daemons: impl IntoIterator<Item = DaemonId>, now: Instant) {
        let wanted = daemons.into_iter().filter(|daemon| self.starting.contains(daemon));
        let group = wanted.map(|daemon| (daemon, self.hosts[&daemon].clone())).collect();
        self.branches.log_in_to_group(group, now);
    }

    fn close(&mut self, daemon: DaemonId, mut error: LinkError, now: Instant) {
        self.starting.remove(&daemon);
        self.has_lost_daemon = true;
        if let Some(recovery) = &mut self.recovery {
            // If a login has succeeded and has not found the daemon, that daemon has ended.
            let is_gone = self.branches.is_open(daemon) && error.kind != Kind::Silent;
            let may_keep_ranks = recovery.would_wait(daemon) && !is_gone;
            error = recovery.remove(daemon).unwrap_or(error);
            if may_keep_ranks {
                error.kind = Kind::Silent;
            }
        }
        self.heard.push_back((daemon, Heard::Closed(error)));
        for (about, news) in self.branches.close(daemon) {
            self.hear(about, news, now);
        }
    }

    /// Logs in to the hosts of orphans. Those that no login has started call the head by themselves.
    fn meet_orphans(&mut self, now: Instant) {
        let recovery = self.recovery.as_mut().filter(|_| std::mem::take(&mut self.has_lost_daemon));
        let Some(recovery) = recovery else { return };
        let orphans = recovery.orphans().filter(|&(daemon, _)| !self.branches.is_child(daemon));
        for (daemon, socket) in Vec::from_iter(orphans.map(|(it, socket)| (it, socket.to_owned())))
        {
            if let Some(host) = self.hosts.get(&daemon) {
                recovery.begin_meeting(
                    daemon,
                    self.branches.login_limit().unwrap_or_default(),
                    now,
                );
                self.branches.meet(daemon, host.clone(), socket);
            }
        }
    }
}
