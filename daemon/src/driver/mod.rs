//! The node's driver: it turns what happens into events, and actions into system calls.

mod clients;
mod job;
mod prepare;

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Instant;

use bytes::Bytes;
use pfexec::{Children, Session, Worker};
use rmaps::JobId;
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::spawn_local;

use self::clients::Clients;
use self::job::Job;
use crate::iof::output::Outlet;
use crate::mailbox::{Inbox, Mailbox};
use crate::node::{Action, Event, Node};
use crate::protocol::{CheckIn, Up};

pub type Events = Mailbox<Event>;

pub struct Driver {
    children: Children,
    session: Session,
    check_in: CheckIn,
    /// The launcher's standard input, on its own node.
    stdin: Option<OwnedFd>,
    events: Events,
    clients: Clients,
    outlet: Rc<Outlet>,
    prepared: HashMap<JobId, Job>,
    input: Option<UnboundedSender<Bytes>>,
}

impl Driver {
    pub fn new(worker: &Worker, check_in: CheckIn, stdin: Option<OwnedFd>, events: Events) -> Self {
        let (clients, outlet) = (Clients::new(events.clone()), Outlet::new(events.clone()));
        Self {
            children: worker.children.clone(),
            session: worker.session.clone(),
            check_in,
            stdin,
            events,
            clients,
            outlet,
            prepared: HashMap::new(),
            input: None,
        }
    }

    /// Serves the node until the head is done with it, or is lost.
    pub async fn run(mut self, mut inbox: Inbox<Event>, send: impl Fn(Up)) {
        let mut node = Node::new(self.check_in.clone());
        loop {
            while let Some(action) = node.poll_action() {
                match action {
                    Action::Send(message) => send(message),
                    Action::OpenWindow(window) => self.outlet.open(window),
                    Action::Credit(stream, cost) => self.outlet.credit(stream, cost),
                    Action::FindGpus(search) => {
                        send(Up::Gpus(search.run(std::env::vars_os().collect())))
                    }
                    Action::Prepare(plan, node) => self.prepare(plan, node),
                    Action::Forget(job) => self.forget(job),
                    Action::DescribeTopology => self.describe_topology(),
                    Action::Start(job, wiring) => self.start(job, &wiring),
                    Action::Signal(signal) => self.children.signal_ranks(signal),
                    Action::Feed(Some(piece)) => {
                        _ = self.input.as_ref().map(|input| input.send(piece))
                    }
                    Action::Feed(None) => self.input = None,
                    Action::Reply(client, bytes) => self.clients.reply(client, bytes),
                    Action::Drop(client) => self.clients.drop(client),
                    // A full disk here must not end a job that is doing well.
                    Action::Register(kind, path) => _ = self.session.register(kind, &path),
                    Action::Sweep => self.sweep(),
                    Action::Exit => return,
                }
            }
            let event = inbox.next(node.poll_timeout()).await;
            node.handle(event.unwrap_or(Event::Timeout), Instant::now());
        }
    }

    fn describe_topology(&self) {
        let (children, events) = (self.children.clone(), self.events.clone());
        spawn_local(async move {
            let command =
                [std::env::current_exe().unwrap_or_default().into(), rmaps::hwloc::ARGUMENT.into()];
            events.push(Event::Topology(children.ask(&command, |_| true).await.ok()));
        });
    }

    fn sweep(&self) {
        let (children, outlet, events) =
            (self.children.clone(), self.outlet.clone(), self.events.clone());
        spawn_local(async move {
            children.sweep().await;
            outlet.close_when_empty();
            events.push(Event::Swept);
        });
    }
}
