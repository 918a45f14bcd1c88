//! The head's ways to its nodes: a queue to its own, and a link to each of the others.

use std::collections::HashMap;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use daemon::mailbox::Mailbox;
use daemon::protocol::{CheckIn, DaemonId, Down};
use daemon::{link, node};
use pfexec::{Children, Worker};
use prm::hosts::Host;
use prm::plm::{self, Channel, Launcher};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::{JoinHandle, spawn_local};

use super::Events;
use crate::head::{Event, LOCAL};

pub struct Links {
    local: Mailbox<node::Event>,
    remote: HashMap<DaemonId, (UnboundedSender<Down>, JoinHandle<()>)>,
    connector: Rc<Connector>,
}

struct Connector {
    launcher: Launcher,
    children: Children,
    own_addresses: Vec<IpAddr>,
    events: Events,
}

impl Links {
    /// Starts the launcher's own node.
    pub fn new(worker: &Worker, stdin: OwnedFd, launcher: Launcher, events: Events) -> Self {
        let check_in = CheckIn::gather();
        let own_addresses = check_in.interfaces.iter().map(|interface| interface.address).collect();
        let connector = Connector {
            launcher,
            children: worker.children.clone(),
            own_addresses,
            events: events.clone(),
        };
        let (local, inbox) = Mailbox::new();
        let node = daemon::driver::Driver::new(worker, check_in, Some(stdin), local.clone());
        spawn_local(async move {
            node.run(inbox, |message| events.push(Event::Node(LOCAL, message))).await;
            events.push(Event::Closed(LOCAL, String::new()));
        });
        Self { local, remote: HashMap::new(), connector: Rc::new(connector) }
    }

    pub fn connect(&mut self, daemon: DaemonId, host: Host) {
        let (sender, outgoing) = mpsc::unbounded_channel();
        let connector = self.connector.clone();
        let task = spawn_local(async move {
            connector.events.push(connector.serve(daemon, &host, outgoing).await)
        });
        self.remote.insert(daemon, (sender, task));
    }

    pub fn disconnect(&mut self, daemon: DaemonId) {
        if daemon == LOCAL {
            self.local.push(node::Event::HeadLost);
        } else if let Some((_, task)) = self.remote.remove(&daemon) {
            task.abort();
        }
    }

    pub fn send(&self, daemon: DaemonId, message: Down) {
        if daemon == LOCAL {
            self.local.push(node::Event::Head(message));
        } else if let Some((sender, _)) = self.remote.get(&daemon) {
            _ = sender.send(message);
        }
    }

    pub fn broadcast(&self, message: &Down) {
        self.remote.keys().chain([&LOCAL]).for_each(|&daemon| self.send(daemon, message.clone()));
    }
}

impl Connector {
    /// Starts a daemon and carries its messages. Returns how that ended.
    async fn serve(
        &self,
        daemon: DaemonId,
        host: &Host,
        outgoing: UnboundedReceiver<Down>,
    ) -> Event {
        if plm::leads_here(host, &self.own_addresses).await {
            return Event::IsLocal(daemon);
        }
        let on_retry =
            |error: &plm::Error| self.events.push(Event::Refused(daemon, error.to_string()));
        let Channel { reader, writer, last_words } =
            match self.launcher.start(host, &self.children, on_retry).await {
                Ok(channel) => channel,
                Err(error) => return Event::Closed(daemon, error.to_string()),
            };
        // What a daemon sent before it stopped listening still counts, so only receiving ends the link.
        let sending = async {
            _ = link::send(writer, outgoing).await;
            std::future::pending().await
        };
        let received = tokio::select! {
            received = link::receive(reader, |message| self.events.push(Event::Node(daemon, message))) => received,
            never = sending => never,
        };
        match received {
            Ok(()) => Event::Closed(daemon, last_words.read().await),
            Err(error) => Event::Closed(daemon, error.to_string()),
        }
    }
}
