//! The children of the head or of a relay, and which of them leads to each daemon below.
//!
//! A list of hosts is cut into at most as many groups as the fan-out. We log in to the first host of
//! each group, and that daemon does the same with the rest. So neighbours in the list stay close in
//! the tree, and the tree's shape does not depend on how long logins take.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use prm::hosts::Host;
use prm::plm::{Kind, LinkError};
use protocol::{DaemonId, Descending, Hello, LoginConfig, News, Order, Piece, Subtree, Up};
use rmaps::RangeSet;

/// A login is overdue after [`LoginConfig::take_over`] and this many times the time of a good one.
const LOGIN_TIME_FACTOR: u32 = 3;

pub(super) type Group = Vec<(DaemonId, Host)>;

#[derive(Debug)]
pub enum LinkAction {
    LogIn(DaemonId, Host),
    /// Encode the message once, and send it to each of these children.
    Send(Vec<DaemonId>, Descending),
    /// Stop the login, or close the link after what was sent. No event may follow.
    Close(DaemonId),
}

#[derive(Debug)]
pub enum LinkEvent {
    Opened,
    /// The login has failed, and is being tried again.
    Refused(LinkError),
    Received(Vec<(DaemonId, News)>),
    /// The link has closed, or could not be made.
    Closed(LinkError),
}

#[derive(Debug)]
enum Child {
    /// With the hosts that are to be below it.
    LoggingIn(Instant, Group),
    /// A new daemon that has called us.
    Calling,
    /// A daemon whose parent was lost. If we log in, we meet it on the socket of this name.
    Returning(Option<String>),
    Open,
}

#[derive(Debug)]
pub(super) struct Branches {
    own: DaemonId,
    orphan_timeout: Option<Duration>,
    config: Option<Arc<LoginConfig>>,
    /// How long a good login takes, once that is known.
    login_time: Option<Duration>,
    /// When the logins that are still under way are overdue.
    login_deadline: Option<Instant>,
    children: BTreeMap<DaemonId, Child>,
    /// The child that leads to each daemon. A child leads to itself.
    routes: BTreeMap<DaemonId, DaemonId>,
    /// The orders for each child's link that wait for [`Self::flush`].
    unsent: BTreeMap<DaemonId, Vec<(DaemonId, Order)>>,
    /// The children that get the remaining pieces of a message.
    receivers: Option<Vec<DaemonId>>,
    pub actions: VecDeque<LinkAction>,
}

impl Branches {
    pub fn new(own: DaemonId, orphan_timeout: Option<Duration>) -> Self {
        Self {
            own,
            orphan_timeout,
            config: None,
            login_time: None,
            login_deadline: None,
            children: BTreeMap::new(),
            routes: BTreeMap::new(),
            unsent: BTreeMap::new(),
            receivers: None,
            actions: VecDeque::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.children.is_empty()
    }

    pub fn is_child(&self, daemon: DaemonId) -> bool {
        self.children.contains_key(&daemon)
    }

    pub fn leads_to(&self, daemon: DaemonId) -> bool {
        self.routes.contains_key(&daemon)
    }

    /// The daemons below us that are among `ids`, each with the child that leads to it.
    pub fn among(&self, ids: Option<&RangeSet>) -> impl Iterator<Item = (DaemonId, DaemonId)> {
        let ranges =
            ids.into_iter().flat_map(RangeSet::ranges).chain(ids.is_none().then_some(0..u32::MAX));
        let routes =
            ranges.flat_map(|ids| self.routes.range(DaemonId(ids.start)..DaemonId(ids.end)));
        routes.map(|(&daemon, &child)| (daemon, child))
    }

    pub fn configure(&mut self, config: Arc<LoginConfig>, login_time: Option<Duration>) {
        (self.config, self.login_time) = (Some(config), login_time);
    }

    pub fn log_in(&mut self, hosts: Group, now: Instant) {
        let groups = hosts.len().min(self.config.as_ref().map_or(usize::MAX, |it| it.fanout));
        let mut rest = hosts.into_iter();
        for groups_left in (1..=groups).rev() {
            let size = rest.len().div_ceil(groups_left);
            self.log_in_to_group(rest.by_ref().take(size).collect(), now);
        }
    }

    /// Logs in to the first host, even if that makes more children than the fan-out.
    pub fn log_in_to_group(&mut self, mut group: Group, now: Instant) {
        let Some(&(child, _)) = group.first() else { return };
        self.routes.extend(group.iter().map(|&(daemon, _)| (daemon, child)));
        self.actions.push_back(LinkAction::LogIn(child, group.remove(0).1));
        self.children.insert(child, Child::LoggingIn(now, group));
        self.extend_login_deadline(now);
    }

    /// A good login takes less than this. It is zero if no login has been seen.
    pub fn slow_login_time(&self) -> Duration {
        self.login_time.unwrap_or_default() * LOGIN_TIME_FACTOR
    }

    /// After how long a login is overdue. `None` until a good one has been seen.
    pub fn login_limit(&self) -> Option<Duration> {
        self.login_time.and(self.config.as_ref()).map(|it| it.take_over + self.slow_login_time())
    }

    fn extend_login_deadline(&mut self, now: Instant) {
        self.login_deadline = self.login_limit().map(|limit| now + limit);
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.login_deadline
    }

    /// The children whose logins are overdue.
    pub fn take_overdue(&mut self, now: Instant) -> Vec<DaemonId> {
        match self.login_deadline.take_if(|due| *due <= now) {
            Some(_) => self.logging_in(),
            None => Vec::new(),
        }
    }

    pub fn logging_in(&self) -> Vec<DaemonId> {
        let children = self.children.iter().filter(|(_, it)| matches!(it, Child::LoggingIn(..)));
        children.map(|(&child, _)| child).collect()
    }

    /// Takes away the hosts that were to be below a child. `None` unless we are logging in to it.
    pub fn take_group(&mut self, child: DaemonId) -> Option<Group> {
        let Some(Child::LoggingIn(_, group)) = self.children.get_mut(&child) else { return None };
        group.iter().for_each(|(daemon, _)| _ = self.routes.remove(daemon));
        Some(std::mem::take(group))
    }

    /// A daemon has called us. [`LinkEvent::Opened`] follows.
    pub fn accept(&mut self, child: DaemonId, is_new: bool) {
        self.routes.insert(child, child);
        self.children.insert(child, if is_new { Child::Calling } else { Child::Returning(None) });
    }

    /// Logs in to the host of a daemon that waits for a new parent.
    pub fn meet(&mut self, child: DaemonId, host: Host, socket: String) {
        self.routes.insert(child, child);
        self.children.insert(child, Child::Returning(Some(socket)));
        self.actions.push_back(LinkAction::LogIn(child, host));
    }

    pub fn opened(&mut self, child: DaemonId, now: Instant) {
        let Some(state) = self.children.get_mut(&child) else { return };
        let subtree = match std::mem::replace(state, Child::Open) {
            Child::LoggingIn(since, hosts) => {
                let login_time = now.saturating_duration_since(since);
                self.login_time = self.login_time.max(Some(login_time));
                self.extend_login_deadline(now);
                let config = self.config.clone().filter(|_| !hosts.is_empty());
                config.map(|config| Subtree { hosts, config, login_time })
            }
            Child::Calling => None,
            Child::Returning(Some(socket)) => {
                return self.push(vec![child], Descending::Meet(socket));
            }
            Child::Returning(None) | Child::Open => return,
        };
        let hello =
            Hello { id: child, parent: self.own, orphan_timeout: self.orphan_timeout, subtree };
        self.push(vec![child], Descending::Hello(hello.into()));
    }

    /// Closes the link to a child. Returns a `Closed` for each daemon that was below it.
    pub fn close(&mut self, child: DaemonId) -> Vec<(DaemonId, News)> {
        self.flush();
        if self.children.remove(&child).is_none() {
            return Vec::new();
        }
        // When a launch ends early, the head gives up one host after the other. None may be logged in to.
        let is_login = |action: &_| matches!(action, LinkAction::LogIn(it, _) if *it == child);
        match self.actions.iter().rposition(is_login) {
            Some(index) => _ = self.actions.remove(index),
            None => self.actions.push_back(LinkAction::Close(child)),
        }
        let below = self.routes.extract_if(.., |_, via| *via == child).map(|(daemon, _)| daemon);
        let error =
            LinkError::new(Kind::RelayLost, "it was cut off with the daemon that relayed for it");
        below.filter(|&it| it != child).map(|it| (it, News::Closed(error.clone()))).collect()
    }

    /// Learns routes from what has come over a child's link, and tells whether the news counts.
    pub fn hear(&mut self, child: DaemonId, about: DaemonId, news: &News) -> bool {
        // A daemon that was given up, or started anew, may still be heard on its old route.
        if !self.is_child(child) || self.routes.get(&about).is_some_and(|&via| via != child) {
            return false;
        }
        match news {
            News::Node(Up::CheckIn(_)) | News::Member { .. } | News::Resume(_) => {
                self.routes.insert(about, child);
            }
            News::Closed(_) => _ = self.routes.remove(&about),
            News::Returned(others) => {
                others.iter().chain([&about]).for_each(|it| _ = self.routes.remove(it))
            }
            _ => {}
        }
        true
    }

    /// Queues an order. Returns the news that follows if it drops one of our own children.
    pub fn send(&mut self, daemon: DaemonId, order: Order) -> Vec<(DaemonId, News)> {
        let is_dropped = matches!(order, Order::Drop);
        match self.routes.get(&daemon).filter(|child| self.is_open(**child)) {
            Some(&child) => self.unsent.entry(child).or_default().push((daemon, order)),
            None => log::debug!("daemon {daemon}: there is no link, so a message is dropped"),
        }
        if !is_dropped {
            return Vec::new();
        }
        self.routes.remove(&daemon);
        self.close(daemon)
    }

    pub fn is_open(&self, child: DaemonId) -> bool {
        matches!(self.children.get(&child), Some(Child::Open))
    }

    /// Sends the queued orders, as one message on each link.
    pub fn flush(&mut self) {
        for (child, orders) in std::mem::take(&mut self.unsent) {
            self.actions.push_back(LinkAction::Send(vec![child], Descending::Each(orders)));
        }
    }

    /// A link that opens between two pieces of a message gets neither.
    pub fn send_piece(&mut self, piece: Piece) {
        let mut receivers = self.receivers.take().unwrap_or_else(|| match &piece.to {
            Some(ids) => Vec::from_iter(BTreeSet::from_iter(self.among(Some(ids)).map(|it| it.1))),
            None => self.children.keys().copied().collect(),
        });
        receivers.retain(|&child| self.is_open(child));
        self.receivers = (!piece.is_last).then(|| receivers.clone());
        self.push(receivers, Descending::Shared(piece));
    }

    /// For a message about the link itself. A message in pieces ends here.
    pub fn send_to_children(&mut self, message: Descending) {
        self.receivers = None;
        let children = self.children.keys().copied().filter(|&child| self.is_open(child));
        self.push(children.collect(), message);
    }

    fn push(&mut self, children: Vec<DaemonId>, message: Descending) {
        self.flush();
        self.actions.extend((!children.is_empty()).then(|| LinkAction::Send(children, message)));
    }
}
