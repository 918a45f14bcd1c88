//! A daemon's place in the tree: between its parent, its own node and its children.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use pmix::Report;
use prm::plm::LinkError;
use protocol::{
    DaemonId, Descending, Down, Hello, News, Order, Piece, RunDown, RunId, RunUp, Up, link,
};

use super::HEAD;
use super::branches::{Branches, LinkAction, LinkEvent};
use super::fetches::{Fetches, Letter};
use super::journal::Journal;
use super::merge::{self, Merger};

const MIN_WAIT_FOR_HEAD: Duration = Duration::from_millis(700);

#[derive(Debug)]
pub enum Action {
    Link(LinkAction),
    Parent(Vec<(DaemonId, News)>),
    Node(Down),
    /// The last action. Send what is queued for the parent, and exit.
    Finish,
    /// The last action. Nobody waits for this daemon any more, so it only has to clean up.
    Abandon {
        /// The children were sent a last message, which should reach them first.
        told_children: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Linked,
    /// The link is new, so the head must say which of the node's messages it has.
    Resuming,
    /// There is no parent. The daemon waits for one until this time.
    Orphaned(Instant),
    Ended,
}

#[derive(Debug)]
pub struct Router {
    id: DaemonId,
    parent: DaemonId,
    state: State,
    orphan_timeout: Option<Duration>,
    branches: Branches,
    merger: Merger,
    fetches: Fetches,
    /// It is used only if there is an `orphan_timeout`.
    journal: Journal<Up>,
    /// The children whose links have closed. It is used only if there is an `orphan_timeout`.
    former_children: Vec<(DaemonId, LinkError)>,
    /// The pieces of a message so far.
    pieces: Vec<u8>,
    is_welcomed: bool,
    /// The head has told all daemons to exit.
    is_shutting_down: bool,
    /// Somebody has asked this daemon alone to end.
    is_signalled: bool,
    node_has_ended: bool,
    actions: VecDeque<Action>,
}

impl Router {
    /// `socket` is the name of the socket on which the daemon can be met, if it ever has no parent.
    pub fn new(hello: Hello, socket: String, now: Instant) -> Self {
        let Hello { id, parent, orphan_timeout, subtree } = hello;
        let mut router = Self {
            id,
            parent,
            state: State::Linked,
            orphan_timeout,
            branches: Branches::new(id, orphan_timeout),
            merger: Merger::default(),
            fetches: Fetches::default(),
            journal: Journal::default(),
            former_children: Vec::new(),
            pieces: Vec::new(),
            is_welcomed: false,
            is_shutting_down: false,
            is_signalled: false,
            node_has_ended: false,
            actions: VecDeque::new(),
        };
        if let Some(subtree) = subtree {
            router.merger.expect_check_ins(subtree.hosts.len() + 1);
            router.branches.configure(subtree.config, Some(subtree.login_time));
            router.branches.log_in(subtree.hosts, now);
        }
        if orphan_timeout.is_some() {
            router.merger.add(id, News::Member { parent, socket }, now);
        }
        router
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.branches.actions.pop_front().map(Action::Link).or_else(|| self.actions.pop_front())
    }

    /// When to call [`Self::advance`], if nothing happens before.
    pub fn poll_timeout(&self) -> Option<Instant> {
        match self.state {
            State::Orphaned(until) => Some(until),
            State::Ended => None,
            _ => self.merger.poll_timeout().into_iter().chain(self.branches.poll_timeout()).min(),
        }
    }

    pub fn is_orphaned(&self) -> bool {
        matches!(self.state, State::Orphaned(_))
    }

    /// Does what has become possible or due. It must follow every other call.
    pub fn advance(&mut self, now: Instant) {
        match self.state {
            State::Orphaned(until) if until <= now => return self.abandon(Some(Descending::Quit)),
            State::Orphaned(_) | State::Ended => return self.branches.flush(),
            State::Linked | State::Resuming => {}
        }
        for child in self.branches.take_overdue(now) {
            self.return_group(child, now);
        }
        self.branches.flush();
        // The children of a daemon that has to leave get a new parent.
        let may_leave = self.branches.is_empty() || (self.is_signalled && self.can_recover());
        let is_done = self.node_has_ended && self.journal.unconfirmed().is_empty() && may_leave;
        let is_due = self.merger.poll_timeout().is_some_and(|due| due <= now);
        if is_due || is_done || self.branches.is_empty() {
            self.actions.extend(self.merger.take().map(Action::Parent));
        }
        if is_done {
            self.state = State::Ended;
            self.actions.push_back(Action::Finish);
        }
    }

    fn can_recover(&self) -> bool {
        self.orphan_timeout.is_some()
    }

    /// Without a `last_message`, the children wait their full time for a new parent.
    fn abandon(&mut self, last_message: Option<Descending>) {
        let last_message = last_message.filter(|_| self.can_recover());
        let told_children = last_message.is_some();
        last_message.into_iter().for_each(|it| self.branches.send_to_children(it));
        if std::mem::replace(&mut self.state, State::Ended) != State::Ended {
            self.actions.push_back(Action::Abandon { told_children });
        }
    }

    /// The link to the parent has closed, or has been silent for too long.
    pub fn lose_parent(&mut self, is_silent: bool, now: Instant) {
        match self.orphan_timeout.filter(|_| self.parent != HEAD && self.is_welcomed) {
            _ if matches!(self.state, State::Orphaned(_) | State::Ended) => {}
            Some(timeout) => self.state = State::Orphaned(now + timeout),
            // If only this node is cut off, the head may still reach its children.
            None if is_silent || self.parent != HEAD => self.abandon(None),
            // The head may have been killed, and then nothing may stay for long. If it lives, it has seen
            // the link close too, and needs one login to reach each child.
            None => {
                let wait = MIN_WAIT_FOR_HEAD + self.branches.slow_login_time();
                self.abandon(Some(Descending::Leaving(wait)))
            }
        }
    }

    /// The head is the parent now. Nothing more may come from the old link.
    pub fn replace_parent(&mut self, now: Instant) {
        self.parent = HEAD;
        self.handle_parent(Descending::Resume, now);
    }

    pub fn handle_parent(&mut self, message: Descending, now: Instant) {
        match message {
            _ if self.state == State::Ended => {}
            Descending::Each(orders) => {
                orders.into_iter().for_each(|(daemon, order)| self.send_down(daemon, order, now))
            }
            Descending::Shared(piece) => self.handle_piece(piece, now),
            Descending::Resume => {
                (self.state, self.pieces) = (State::Resuming, Vec::new());
                self.merger.add(self.id, News::Resume(self.journal.received()), now);
                for (child, error) in &self.former_children {
                    self.merger.add(*child, News::StillClosed(error.clone()), now);
                }
                self.branches.send_to_children(Descending::Resume);
            }
            Descending::Quit => self.abandon(Some(Descending::Quit)),
            Descending::Leaving(wait) => self.state = State::Orphaned(now + wait),
            Descending::Hello(_) | Descending::Meet(_) | Descending::Heartbeat { .. } => {}
        }
    }

    fn handle_piece(&mut self, piece: Piece, now: Instant) {
        self.branches.send_piece(piece.clone());
        self.pieces.extend_from_slice(&piece.bytes);
        if !piece.is_last {
            return;
        }
        let Ok(message) = link::decode::<Down>(&std::mem::take(&mut self.pieces)) else {
            return self.abandon(None);
        };
        let is_for_us = piece.to.as_ref().is_none_or(|ids| ids.contains(self.id.0));
        let receivers = self.branches.among(piece.to.as_ref()).count() + usize::from(is_for_us);
        self.watch(&message, receivers, now);
        if matches!(message, Down::Shutdown) {
            (self.is_shutting_down, self.merger.holds_last_news) = (true, !self.can_recover());
            for child in self.branches.logging_in() {
                self.branches.close(child);
            }
        }
        if is_for_us {
            self.deliver(message, now);
        }
    }

    /// Lets the merger and the fetches see a message that goes down. A leaf needs neither.
    fn watch(&mut self, message: &Down, receivers: usize, now: Instant) {
        if self.branches.is_empty() {
            return;
        }
        self.merger.watch(message, receivers, |it| it == self.id || self.branches.leads_to(it));
        let &Down::Run(run, ref message) = message else { return };
        let letters = match message {
            RunDown::Server(pmix::Order::Peer(message)) => self.fetches.learn(run, message),
            RunDown::Server(pmix::Order::Release(..) | pmix::Order::Forget(_)) => {
                self.fetches.forget(run)
            }
            RunDown::Close | RunDown::Reset => return drop(self.fetches.forget(run)),
            _ => return,
        };
        letters.into_iter().for_each(|letter| self.pass_between_nodes(run, letter, now));
    }

    fn send_down(&mut self, daemon: DaemonId, order: Order, now: Instant) {
        if let Order::Node(message) = &order {
            self.watch(message, 1, now);
        }
        match order {
            order if daemon != self.id => {
                let news = self.branches.send(daemon, order);
                self.send_up_all(news, now);
            }
            Order::Node(message) => self.deliver(message, now),
            Order::Drop => self.abandon(self.is_shutting_down.then_some(Descending::Quit)),
            Order::Received(count) => self.journal.confirm(count),
            Order::Resume(count) => {
                self.state = State::Linked;
                self.journal.confirm(count);
                for message in self.journal.unconfirmed() {
                    self.merger.add(self.id, News::Node(message.clone()), now);
                }
            }
        }
    }

    /// The head counts its messages from the welcome on, and sends again what comes while we resume.
    fn deliver(&mut self, message: Down, now: Instant) {
        if self.state != State::Linked {
            return;
        }
        self.is_welcomed |= matches!(message, Down::Welcome(..));
        if self.can_recover() && self.is_welcomed && self.journal.count_one() {
            self.merger.add(self.id, News::Received(self.journal.received()), now);
        }
        self.actions.push_back(Action::Node(message));
    }

    pub fn handle_node(&mut self, message: Up, now: Instant) {
        self.is_signalled |= matches!(message, Up::Signalled(_));
        if self.can_recover() {
            self.journal.keep(message.clone());
        }
        if self.state == State::Linked {
            self.send_up(self.id, News::Node(message), now);
        }
    }

    pub fn end_node(&mut self) {
        self.node_has_ended = true;
    }

    /// A daemon that the head has sent here has called. [`LinkEvent::Opened`] follows.
    pub fn accept(&mut self, child: DaemonId) {
        self.branches.accept(child, true);
    }

    pub fn handle_link(&mut self, child: DaemonId, event: LinkEvent, now: Instant) {
        match event {
            LinkEvent::Opened => self.branches.opened(child, now),
            LinkEvent::Received(list) => {
                for (about, news) in merge::unpack(list) {
                    if self.branches.hear(child, about, &news) {
                        self.send_up(about, news, now);
                    }
                }
            }
            LinkEvent::Refused(error) | LinkEvent::Closed(error) => {
                if !self.return_group(child, now) && self.branches.is_child(child) {
                    self.former_children.extend(self.can_recover().then(|| (child, error.clone())));
                    self.send_up(child, News::Closed(error), now);
                    let below = self.branches.close(child);
                    self.send_up_all(below, now);
                }
            }
        }
    }

    /// Leaves a login to the head, which may have a key or a route that we lack. Tells whether there was one.
    fn return_group(&mut self, child: DaemonId, now: Instant) -> bool {
        let Some(group) = self.branches.take_group(child) else { return false };
        self.branches.close(child);
        self.send_up(child, News::Returned(group.into_iter().map(|it| it.0).collect()), now);
        true
    }

    fn send_up_all(&mut self, list: Vec<(DaemonId, News)>, now: Instant) {
        list.into_iter().for_each(|(about, news)| self.send_up(about, news, now));
    }

    fn send_up(&mut self, about: DaemonId, news: News, now: Instant) {
        match news {
            // With journals, every message of a node must reach the head, where it is counted.
            News::Node(Up::Run(run, RunUp::Server(Report::Tell(to, message))))
                if !self.can_recover() && !self.branches.is_empty() =>
            {
                if let Some(letter) = self.fetches.ask(run, (to, message)) {
                    self.pass_between_nodes(run, letter, now);
                }
            }
            news => self.merger.add(about, news, now),
        }
    }

    fn pass_between_nodes(&mut self, run: RunId, (to, message): Letter, now: Instant) {
        if to == self.id || self.branches.leads_to(to) {
            let message = Down::Run(run, RunDown::Server(pmix::Order::Peer(message)));
            self.send_down(to, Order::Node(message), now);
        } else {
            let message = Up::Run(run, RunUp::Server(Report::Tell(to, message)));
            self.merger.add(self.id, News::Node(message), now);
        }
    }
}
