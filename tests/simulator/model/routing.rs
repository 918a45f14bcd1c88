//! The real routers of the head and of each daemon, on the simulated links.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use daemon::node;
use daemon::router::{Action, Heard, LinkAction, LinkEvent, Root, Router};
use prm::plm::{Kind, LinkError};
use protocol::{Ascending, DaemonId, Descending, Down, RunDown, link};
use prun_launcher::head::{Event, LOCAL};

use super::agenda::Channel;
use super::machine::Input;
use super::network::{Link, Packet};
use super::{Happening, World};

pub struct Relay {
    router: Router,
    parent: DaemonId,
    timer: Option<Instant>,
}

/// What the parent's end of a link makes of a packet.
fn link_event(packet: &Packet) -> LinkEvent {
    match packet {
        Packet::Opened => LinkEvent::Opened,
        Packet::Frame(frame) => match link::decode(frame).unwrap() {
            Ascending::News(list) => LinkEvent::Received(list),
            other => panic!("no router sends {other:?}"),
        },
        Packet::Closed => LinkEvent::Closed(LinkError::default()),
        Packet::Silence => LinkEvent::Closed(LinkError::new(Kind::Silent, "")),
    }
}

impl World {
    pub(super) fn receive(&mut self, end: DaemonId, link: Link, packet: &Packet) {
        if !self.network.holds(end, link) {
            return;
        }
        match packet {
            _ if end == LOCAL => {
                self.drive_root(|root, now| root.handle_link(link.child, link_event(packet), now))
            }
            _ if end == link.parent => self.drive_router(end, |router, now| {
                router.handle_link(link.child, link_event(packet), now)
            }),
            _ if self.relays.get(&end).is_none_or(|it| it.parent != link.parent) => {
                self.greet(link, packet)
            }
            Packet::Frame(frame) => self.drive_router(end, |router, now| {
                router.handle_parent(link::decode(frame).unwrap(), now)
            }),
            _ => {
                self.network.close(end, link.parent, &mut self.agenda);
                let is_silent = matches!(packet, Packet::Silence);
                self.drive_router(end, |router, now| router.lose_parent(is_silent, now));
            }
        }
    }

    /// The first packet that a login brings to a host.
    fn greet(&mut self, Link { parent, child, .. }: Link, packet: &Packet) {
        let Packet::Frame(frame) = packet else {
            return self.network.close(child, parent, &mut self.agenda);
        };
        let now = self.agenda.now;
        match (
            self.meters.measure(child, || link::decode(frame).unwrap()),
            self.relays.get_mut(&child),
        ) {
            (Descending::Hello(hello), _) => {
                // The head has taken over from a relay whose own login has succeeded after all.
                self.end_process(child, Some(parent));
                let router = self.meters.measure(child, || Router::new(*hello, String::new(), now));
                self.relays.insert(child, Relay { router, parent, timer: None });
                self.boot(child, &self.hosts[&child].clone());
                self.drive_router(child, |_, _| ());
            }
            (Descending::Meet(_), Some(relay)) => {
                let old = std::mem::replace(&mut relay.parent, parent);
                self.network.close(child, old, &mut self.agenda);
                self.ending.new_parents += 1;
                self.drive_router(child, Router::replace_parent);
            }
            _ => self.network.close(child, parent, &mut self.agenda),
        }
    }

    /// Ends a daemon with its ranks, and closes its links. A link from `spared` belongs to its successor.
    pub(super) fn end_process(&mut self, daemon: DaemonId, spared: Option<DaemonId>) {
        let Some(relay) = self.relays.remove(&daemon) else { return };
        self.drive_node(daemon, Input::Other(node::Event::HeadLost));
        for Link { parent, child, .. } in self.network.links_of(daemon) {
            if parent == daemon {
                self.network.close(daemon, child, &mut self.agenda);
            } else if parent == relay.parent && Some(parent) != spared {
                self.network.close(daemon, parent, &mut self.agenda);
            }
        }
    }

    pub(super) fn drive_root(&mut self, work: impl FnOnce(&mut Root, Instant)) {
        if self.ending.status.is_some() {
            return;
        }
        let stopwatch = self.agenda.stopwatch();
        let heard = self.meters.measure(LOCAL, || {
            work(&mut self.root, self.agenda.now);
            Vec::from_iter(std::iter::from_fn(|| self.root.poll_heard()))
        });
        self.agenda.charge(LOCAL, stopwatch);
        self.drive_head(heard.into_iter().map(|(daemon, heard)| match heard {
            Heard::Node(message) => Event::Node(daemon, message),
            Heard::Refused(error) => Event::Refused(daemon, error),
            Heard::Closed(error) => Event::Closed(daemon, error),
        }));
    }

    /// Carries out what the head's router has to send.
    pub(super) fn flush_root(&mut self) {
        while let Some(action) = self.meters.measure(LOCAL, || self.root.poll_action()) {
            self.act_on_link(LOCAL, action);
        }
        let due = self.root.poll_timeout();
        if let Some(due) = due.filter(|&due| self.root_timer.replace(due) != Some(due)) {
            self.agenda.add(due, Happening::RouterTimeout(LOCAL));
        }
    }

    pub(super) fn drive_router(
        &mut self,
        daemon: DaemonId,
        work: impl FnOnce(&mut Router, Instant),
    ) {
        let (Some(relay), now) = (self.relays.get_mut(&daemon), self.agenda.now) else { return };
        let (Relay { router, parent, timer }, stopwatch) = (relay, self.agenda.stopwatch());
        let actions = self.meters.measure(daemon, || {
            work(router, now);
            router.advance(now);
            Vec::from_iter(std::iter::from_fn(|| router.poll_action()))
        });
        self.agenda.charge(daemon, stopwatch);
        timer.take_if(|due| *due <= now);
        if let Some(due) = router.poll_timeout().filter(|&due| timer.replace(due) != Some(due)) {
            self.agenda.add(due, Happening::RouterTimeout(daemon));
        }
        let (parent, mut actions) = (*parent, actions.into_iter());
        for action in &mut actions {
            match action {
                Action::Link(action) => self.act_on_link(daemon, action),
                Action::Parent(list) => self.send(daemon, &[parent], Ascending::News(list)),
                Action::Node(message) => self.deliver(daemon, message),
                Action::Finish | Action::Abandon { .. } => self.end_process(daemon, None),
            }
        }
        self.meters.measure(daemon, || drop(actions));
    }

    fn act_on_link(&mut self, parent: DaemonId, action: LinkAction) {
        match action {
            LinkAction::LogIn(_, host) if Some(&host.name) == self.silent.as_ref() => {}
            LinkAction::LogIn(child, host) => {
                self.hosts.insert(child, host.name.clone());
                self.meters.measure(parent, || drop(host));
                self.network.log_in(parent, child, &mut self.agenda);
            }
            LinkAction::Send(children, message) => {
                self.send(parent, &children, message);
                self.meters.measure(parent, || drop(children));
            }
            LinkAction::Close(child) => self.network.close(parent, child, &mut self.agenda),
        }
    }

    fn send(&mut self, from: DaemonId, receivers: &[DaemonId], message: impl serde::Serialize) {
        let stopwatch = self.agenda.stopwatch();
        let frame = Bytes::from(link::frame(&message).unwrap());
        self.meters.measure(from, || drop(message));
        self.agenda.charge(from, stopwatch);
        for &to in receivers {
            self.network.carry(from, to, Packet::Frame(frame.clone()), &mut self.agenda);
        }
    }

    pub(super) fn deliver(&mut self, daemon: DaemonId, mut message: Down) {
        // Each node has decoded a copy of its own. It keeps the head's in place of that, so that
        // thousands of nodes fit into one process.
        if let (Down::Run(_, message), false) = (&mut message, self.meters.watches(daemon)) {
            match (message, &self.shared) {
                (RunDown::Prepare(own), (Some(plan), _)) if own.namespace == plan.namespace => {
                    *own = Arc::clone(plan)
                }
                (RunDown::Start(_, own), (_, Some(wire_up))) if own.endpoints.is_some() => {
                    *own = Arc::clone(wire_up)
                }
                _ => {}
            }
        }
        let input = Input::Other(node::Event::Head(message));
        self.agenda.send(Channel::Down(daemon), Happening::Node(daemon, input));
    }
}
