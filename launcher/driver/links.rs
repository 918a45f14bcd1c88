//! The head's end of the tree: it starts daemons, gives each a parent, and carries the head's
//! messages. The head's own node is reached through a queue.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::net::IpAddr;
use std::rc::Rc;

use daemon::driver::{Driver, Launchers};
use daemon::mailbox::Mailbox;
use daemon::node;
use daemon::tree::callback::{Answer, Call, CallbackAddress, Caller};
use daemon::tree::{Branches, Ticket};
use pfexec::{Children, Session, Worker};
use pnet::pif::Interface;
use prm::hosts::Host;
use prm::plm::shell::Shells;
use prm::plm::starter::{self, Starter};
use prm::plm::{Kind, LinkError, Way};
use protocol::{Ascending, DaemonId, Down, News, Order, Problem, RunUp, Up, Warning};
use tokio::task::spawn_local;

use super::shape::Shape;
use crate::head::{ClientEvent, Event, LOCAL, OWNER};
use crate::join;
use crate::setup::DaemonStartup;

/// The three pipes of a remote shell program, and one for a name lookup or an agent.
const FILES_PER_LINK: u64 = 4;

/// What the tasks of [`Links`] have to tell it.
pub enum Notice {
    /// An event that the head gets unchanged.
    Head(Event),
    Below(DaemonId, Ascending),
    /// The host's name has been looked up. It may lead to the launcher's own machine.
    Located(DaemonId, bool),
    Overdue(DaemonId),
    Call(Call),
    /// The scheduler says that the daemon on this host has ended badly.
    Failed(String, LinkError),
}

pub struct Links {
    local: Mailbox<node::Event>,
    branches: Branches,
    shape: Shape,
    startup: DaemonStartup,
    /// The hosts whose daemons have not checked in.
    starting: HashMap<DaemonId, Host>,
    /// Those of them that wait for a parent with room.
    queue: VecDeque<DaemonId>,
    /// Those that a scheduler starts or that join, by name, until they call.
    expected: HashMap<String, DaemonId>,
    callbacks: HashMap<DaemonId, CallbackAddress>,
    /// Set if the nodes join by themselves.
    joining: Option<Rc<join::Listener>>,
    interfaces: Vec<Interface>,
    children: Children,
    session: Session,
    tell: Rc<dyn Fn(Notice)>,
}

impl Links {
    /// Starts the launcher's own node. What `tell` gets must be passed to [`Self::handle`].
    pub fn new(
        worker: &Worker,
        interfaces: Vec<Interface>,
        startup: DaemonStartup,
        tell: impl Fn(Notice) + 'static,
    ) -> (Self, Launchers) {
        let (local, inbox) = Mailbox::new();
        let node = Driver::new(worker, daemon::check_in(interfaces.clone()), local.clone());
        let (launchers, tell) = (node.launchers(), Rc::new(tell));
        let (own, below) = (tell.clone(), tell.clone());
        spawn_local(async move {
            node.run(inbox, |message| own(Notice::Head(Event::Node(LOCAL, message)))).await;
            own(Notice::Head(Event::Closed(LOCAL, LinkError::default())));
        });
        let links = Self {
            local,
            branches: Branches::new(startup.launcher.link_timeout, move |child, message| {
                below(Notice::Below(child, message))
            }),
            shape: Shape::new(startup.launcher.fanout),
            startup,
            starting: HashMap::new(),
            queue: VecDeque::new(),
            expected: HashMap::new(),
            callbacks: HashMap::new(),
            joining: None,
            interfaces,
            children: worker.children.clone(),
            session: worker.session.clone(),
            tell,
        };
        (links, launchers)
    }

    /// From now on no daemon is started. Nodes come to `port`, and call back from there.
    pub fn let_nodes_join(
        &mut self,
        port: join::Port,
        nodes: usize,
    ) -> io::Result<Rc<join::Listener>> {
        let tell = self.tell.clone();
        let listener =
            join::Listener::start(port, nodes - 1 > self.startup.launcher.fanout, move |news| {
                tell(match news {
                    join::News::Call(call) => Notice::Call(call),
                    join::News::Gone(name) => Notice::Failed(name, LinkError::default()),
                    join::News::TurnedAway(text) => {
                        let warning = RunUp::Warning(Warning::TurnedAway(text));
                        Notice::Head(Event::Node(LOCAL, Up::Run(OWNER, warning)))
                    }
                })
            })?;
        Ok(self.joining.insert(listener).clone())
    }

    pub fn connect(&mut self, hosts: Vec<(DaemonId, Host)>) {
        let fanout = self.startup.launcher.fanout;
        let ((open, limit), links) = (pfexec::open_files_and_limit(), hosts.len().min(fanout));
        let needed = open + (links as u64 + 1) * FILES_PER_LINK;
        if needed > limit {
            let problem =
                Problem::OpenFiles { who: format!("links to {links} hosts"), needed, limit };
            return (self.tell)(Notice::Head(Event::Client(OWNER, ClientEvent::Failed(problem))));
        }
        match (&self.joining, &self.startup.launcher.way) {
            (Some(listener), _) => {
                let daemons = HashSet::<_>::from_iter(hosts.iter().map(|&(daemon, _)| daemon));
                self.expected.retain(|_, daemon| !daemons.contains(daemon));
                self.expected.extend(daemons.into_iter().map(|it| (listener.invite(it), it)));
            }
            (None, Way::Shells(shells)) => {
                let own: Rc<[IpAddr]> = self.interfaces.iter().map(|it| it.address).collect();
                for (daemon, host) in hosts.iter().cloned() {
                    let (shells, own) = (shells.clone(), own.clone());
                    self.notify(async move {
                        Notice::Located(daemon, shells.leads_here(&host, &own).await)
                    });
                }
            }
            (None, Way::Starter(starter)) => self.ask_scheduler(starter.clone(), &hosts),
        }
        self.starting.extend(hosts);
    }

    fn ask_scheduler(&mut self, starter: Rc<dyn Starter>, hosts: &[(DaemonId, Host)]) {
        self.expected.extend(hosts.iter().map(|(daemon, host)| (host.name.clone(), *daemon)));
        let names: Vec<_> = hosts.iter().map(|(_, host)| host.name.clone()).collect();
        let (calls, failures) = (self.tell.clone(), self.tell.clone());
        let DaemonStartup { launcher, policy, places, .. } = &self.startup;
        let callback =
            CallbackAddress::open(&self.interfaces, policy, move |call| calls(Notice::Call(call)));
        let (relays, policy, places) =
            (names.len() > launcher.fanout, policy.clone(), places.clone());
        let container = launcher.container.clone();
        let ticket = callback
            .and_then(|callback| Ticket { callback, relays, policy, places, container }.to_text());
        let fail = move |host: &str, error| failures(Notice::Failed(host.into(), error));
        let on_failure = Rc::new({
            let fail = fail.clone();
            move |host: &str, output: &str| fail(host, LinkError::from_start(output))
        });
        let (children, session) = (self.children.clone(), self.session.clone());
        spawn_local(async move {
            let started: io::Result<()> = async {
                starter::start(&*starter, &names, &ticket?, (&children, &session), on_failure).await
            }
            .await;
            if let Err(error) = started {
                names.iter().for_each(|name| fail(name, LinkError::new(Kind::Explained, &error)));
            }
        });
    }

    /// Returns what the head must hear of it.
    pub fn handle(&mut self, notice: Notice) -> Vec<Event> {
        let events = match notice {
            Notice::Head(event) => vec![event],
            Notice::Below(child, message) => {
                let news = self.branches.hear(child, message);
                news.into_iter().filter_map(|(daemon, news)| self.hear(daemon, news)).collect()
            }
            Notice::Located(daemon, true) if self.startup.launcher.container.is_some() => {
                self.start_container_here(daemon);
                Vec::new()
            }
            Notice::Located(daemon, true) => {
                Vec::from_iter(self.starting.remove(&daemon).map(|_| Event::IsLocal(daemon)))
            }
            Notice::Located(daemon, false) => {
                self.queue.push_back(daemon);
                Vec::new()
            }
            Notice::Overdue(daemon) => {
                self.take_over(daemon);
                Vec::new()
            }
            Notice::Call(call) => {
                self.answer(call);
                Vec::new()
            }
            // Once a daemon has a link, that tells of its end, and in order with its messages.
            Notice::Failed(host, error) => {
                let daemon =
                    self.expected.remove(&host).filter(|daemon| self.starting.contains_key(daemon));
                Vec::from_iter(daemon.map(|daemon| Event::Closed(daemon, error)))
            }
        };
        self.start_queued();
        events
    }

    fn hear(&mut self, daemon: DaemonId, news: News) -> Option<Event> {
        match news {
            News::Node(message) => {
                let is_new =
                    matches!(message, Up::CheckIn(_)) && self.starting.remove(&daemon).is_some();
                if is_new && self.shells().is_some() {
                    self.shape.offer(daemon);
                }
                Some(Event::Node(daemon, message))
            }
            // The relay may lack a key or a route that the head has.
            News::Refused(_) | News::Closed(_) if self.take_over(daemon) => None,
            News::Refused(error) => Some(Event::Refused(daemon, error)),
            News::Heartbeat { .. } | News::Log(_) => None,
            News::Closed(error) => {
                self.starting.remove(&daemon);
                self.shape.remove(daemon);
                Some(Event::Closed(daemon, error))
            }
        }
    }

    fn start_container_here(&mut self, daemon: DaemonId) {
        let container = self.startup.launcher.container.clone();
        let Some(container) = container.filter(|_| self.starting.contains_key(&daemon)) else {
            return;
        };
        let (places, processes) =
            (self.startup.places.clone(), (self.children.clone(), self.session.clone()));
        self.shape.take_over(daemon);
        self.branches.add_link(daemon, daemon::container::start_here(container, places, processes));
    }

    /// `None` unless daemons are started through remote shells.
    fn shells(&self) -> Option<Rc<Shells>> {
        match (&self.joining, &self.startup.launcher.way) {
            (None, Way::Shells(shells)) => Some(shells.clone()),
            _ => None,
        }
    }

    fn start_queued(&mut self) {
        while let Some(&daemon) = self.queue.front() {
            if let Some((host, shells)) = self.starting.get(&daemon).cloned().zip(self.shells()) {
                match self.shape.place(daemon) {
                    None => return,
                    Some(LOCAL) => self.branches.log_in(
                        daemon,
                        host,
                        (shells, &self.startup.settings),
                        self.children.clone(),
                    ),
                    Some(relay) => {
                        self.branches.send(
                            relay,
                            Order::Adopt(daemon, Box::new((host, self.startup.settings.clone()))),
                        );
                        let overdue = tokio::time::sleep(self.startup.launcher.take_over);
                        self.notify(async move {
                            overdue.await;
                            Notice::Overdue(daemon)
                        });
                    }
                }
            }
            self.queue.pop_front();
        }
    }

    /// Logs in to a host that was left to a relay, and tells whether it was one.
    fn take_over(&mut self, daemon: DaemonId) -> bool {
        let host = self.starting.get(&daemon).filter(|_| self.shape.is_relayed(daemon));
        let Some((host, shells)) = host.zip(self.shells()) else { return false };
        if let Some(relay) = self.shape.take_over(daemon) {
            self.branches.send(relay, Order::Drop(daemon));
        }
        self.branches.log_in(
            daemon,
            host.clone(),
            (shells, &self.startup.settings),
            self.children.clone(),
        );
        true
    }

    /// A call that we do not expect is hung up on.
    fn answer(&mut self, call: Call) {
        let (daemon, callback) = match &call.caller {
            Caller::New(name, callback) => {
                (self.expected.get(name).copied(), Some(callback.clone()))
            }
            Caller::Sent(daemon) => (Some(*daemon), None),
        };
        let Some(daemon) = daemon.filter(|daemon| self.starting.contains_key(daemon)) else {
            return;
        };
        let parent = callback.as_ref().and_then(|_| self.shape.place(daemon));
        match parent.and_then(|parent| self.callbacks.get(&parent)) {
            Some(parent) => _ = spawn_local(call.answer(Answer::Go(daemon, parent.clone()))),
            None => {
                self.shape.take_over(daemon);
                self.branches.attach(daemon, call.answer(Answer::Stay));
            }
        }
        if let Some(callback) = callback.flatten() {
            self.callbacks.insert(daemon, callback);
            self.shape.offer(daemon);
        }
    }

    pub fn disconnect(&mut self, daemon: DaemonId) {
        self.starting.remove(&daemon);
        self.joining.iter().for_each(|listener| listener.withdraw(daemon));
        match self.shape.remove(daemon) {
            _ if daemon == LOCAL => self.local.push(node::Event::HeadLost),
            Some(LOCAL) => {
                for (below, news) in self.branches.cut(daemon) {
                    self.hear(below, news)
                        .into_iter()
                        .for_each(|event| (self.tell)(Notice::Head(event)));
                }
            }
            Some(relay) => self.branches.send(relay, Order::Drop(daemon)),
            None => {}
        }
    }

    pub fn send(&self, daemon: DaemonId, message: Down) {
        match daemon {
            LOCAL => self.local.push(node::Event::Head(message)),
            _ => self.branches.send(daemon, Order::Node(message)),
        }
    }

    pub fn broadcast(&self, message: Down) {
        self.branches.broadcast(&message);
        self.send(LOCAL, message);
    }

    fn notify(&self, notice: impl Future<Output = Notice> + 'static) {
        let tell = self.tell.clone();
        spawn_local(async move { tell(notice.await) });
    }
}
