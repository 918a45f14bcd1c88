//! The node's driver: it turns what happens into events, and actions into system calls.

mod clients;
mod isolated;
mod job;
mod observe;
mod prepare;
mod rank;
mod tools;
mod tunnels;

use std::collections::HashMap;
use std::fs;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Instant;

use bytes::Bytes;
use pfexec::{Children, Session, Worker};
use pmix::{Report, TopologyXml};
use rmaps::JobId;
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::spawn_local;

use self::clients::Clients;
use self::job::Job;
use self::tunnels::Tunnels;
use crate::iof::output::Outlet;
use crate::mailbox::{Inbox, Mailbox};
use crate::node::{Action, Event, Node};
use crate::protocol::{CheckIn, Up};
use crate::psensor::{MAX_SENSORS, Sensors};
use crate::pstat::oom::OomKills;

pub type Events = Mailbox<Event>;

pub struct Driver {
    children: Children,
    session: Session,
    pid: u32,
    check_in: CheckIn,
    /// The launcher's standard input, on its own node.
    stdin: Option<OwnedFd>,
    events: Events,
    clients: Clients,
    outlet: Rc<Outlet>,
    prepared: HashMap<JobId, Job>,
    input: Option<UnboundedSender<Bytes>>,
    sensors: Sensors,
    oom_kills: OomKills,
    tunnels: Tunnels,
}

impl Driver {
    pub fn new(worker: &Worker, check_in: CheckIn, stdin: Option<OwnedFd>, events: Events) -> Self {
        let (clients, outlet) = (Clients::new(events.clone()), Outlet::new(events.clone()));
        Self {
            children: worker.children.clone(),
            session: worker.session.clone(),
            pid: worker.pid(),
            tunnels: Tunnels::new(worker, events.clone()),
            check_in,
            stdin,
            events,
            clients,
            outlet,
            prepared: HashMap::new(),
            input: None,
            sensors: Sensors::default(),
            oom_kills: OomKills::default(),
        }
    }

    /// Serves the node until the head is done with it, or is lost.
    pub async fn run(mut self, mut inbox: Inbox<Event>, send: impl Fn(Up)) {
        let send = |m: Up| {
            log::debug!("TEMP up {:.12}", format!("{m:?}"));
            send(m)
        };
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
                    Action::Start(job, wiring) => self.start(job, &wiring).await,
                    Action::Signal(signal) => self.signal(signal),
                    Action::SignalSome(job, ranks, signal) => self.signal_some(job, &ranks, signal),
                    Action::Inspect { serial, wants_stacks, ranks, fences } => {
                        self.inspect(serial, wants_stacks, ranks, fences)
                    }
                    Action::Watch(proc, _) if self.sensors.is_full(proc) => send(Up::Server(
                        Report::Refused(format!("more than {MAX_SENSORS} sensors")),
                    )),
                    Action::Watch(proc, watch) => self.sensors.watch(proc, watch, true),
                    Action::Unwatch(proc, id) => self.sensors.unwatch(proc, id),
                    Action::Heartbeat(proc) => self.sensors.count_beat(proc),
                    Action::Tunnel(id, bytes) => self.tunnels.pass(id, bytes),
                    Action::Feed(Some(piece)) => {
                        _ = self.input.as_ref().map(|input| input.send(piece))
                    }
                    Action::Feed(None) => self.input = None,
                    Action::Reply(client, bytes) => self.clients.reply(client, bytes),
                    Action::Notify(client, bytes) => self.clients.notify(client, bytes),
                    Action::Read(client) => self.clients.read(client),
                    Action::Drop(client) => self.clients.drop(client),
                    Action::MakeDirectory(path) => _ = std::fs::create_dir(path),
                    Action::Register(kind, path) => self.session.register(kind, &path),
                    Action::Sweep => self.sweep(),
                    Action::Exit => return,
                }
            }
            let deadline = node.poll_timeout().into_iter().chain(self.sensors.due()).min();
            let (event, now) =
                (inbox.next(deadline).await.unwrap_or(Event::Timeout), Instant::now());
            log::debug!("TEMP {:.13}", format!("{event:?}"));
            for event in self.observe(&event, now).into_iter().chain([event]) {
                node.handle(event, now);
            }
        }
    }

    fn describe_topology(&self) {
        let (children, events) = (self.children.clone(), self.events.clone());
        let file = self.session.path().join("topology.xml");
        spawn_local(async move {
            let command = [prm::plm::OWN_BINARY.into(), rmaps::hwloc::ARGUMENT.into()];
            let text = children.ask(&command, |_| true).await;
            let xml =
                text.and_then(|text| fs::write(&file, &text).map(|()| TopologyXml { text, file }));
            events.push(Event::Topology(xml.ok()));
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
