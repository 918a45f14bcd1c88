//! The head's end of the tree: it starts daemons, gives each a parent, and carries the head's
//! messages. The head's own node is reached through a queue.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Instant;

use daemon::driver::{Driver, Launchers};
use daemon::mailbox::Mailbox;
use daemon::router::{Heard, Root};
use daemon::tree::callback::{Answer, Call, CallbackAddress, Caller};
use daemon::tree::{ChildLinks, Delivery, Limit, Logins, Ticket};
use daemon::{container, node};
use pfexec::{Children, Session, Worker};
use pnet::pif::Interface;
use prm::hosts::Host;
use prm::plm::starter::{self, Starter};
use prm::plm::{Kind, LinkError, Way};
use protocol::{DaemonId, Down, Problem, RunUp, Up, Warning};
use rmaps::RangeSet;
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
    Below(Delivery),
    /// The host's name has been looked up. It may lead to the launcher's own machine.
    Located(DaemonId, bool),
    Call(Call),
    /// The scheduler says that the daemon on this host has ended badly.
    Failed(String, LinkError),
}

pub struct Links {
    local: Mailbox<node::Event>,
    root: Root,
    child_links: ChildLinks,
    shape: Shape,
    startup: DaemonStartup,
    /// The hosts whose daemons have not checked in.
    starting: HashMap<DaemonId, Host>,
    /// How many of their names are being looked up, and those that have turned out to be other machines.
    lookups: usize,
    remote: Vec<DaemonId>,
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
        let limit = Limit::new(startup.launcher.link_timeout);
        let links = Self {
            local,
            root: startup.router(),
            child_links: ChildLinks::new(limit, move |delivery| below(Notice::Below(delivery))),
            shape: Shape::new(startup.tree.fanout),
            startup,
            starting: HashMap::new(),
            lookups: 0,
            remote: Vec::new(),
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
            join::Listener::start(port, nodes - 1 > self.startup.tree.fanout, move |news| {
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
        let fanout = self.startup.tree.fanout;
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
                let (settings, children) = (self.startup.settings.clone(), self.children.clone());
                self.child_links.logins =
                    Some(Logins { shells: shells.clone(), settings, children }.into());
                self.lookups = hosts.len();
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
        let DaemonStartup { launcher, tree, policy, places, .. } = &self.startup;
        let callback =
            CallbackAddress::open(&self.interfaces, policy, move |call| calls(Notice::Call(call)));
        let (relays, policy, places) = (names.len() > tree.fanout, policy.clone(), places.clone());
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

    /// Returns an event that the head must get. More may follow from [`Self::poll_event`].
    pub fn handle(&mut self, notice: Notice) -> Option<Event> {
        match notice {
            Notice::Head(event) => return Some(event),
            Notice::Below(delivery) => {
                let (child, event) = self.child_links.check(delivery)?;
                self.root.handle_link(child, event, Instant::now());
            }
            Notice::Located(daemon, is_local) => {
                self.lookups -= 1;
                self.remote.extend((!is_local).then_some(daemon));
                self.log_in();
                if is_local {
                    return self.start_here(daemon);
                }
            }
            Notice::Call(call) => self.answer(call),
            // Once a daemon has a link, that tells of its end, and in order with its messages.
            Notice::Failed(host, error) => {
                let daemon =
                    self.expected.remove(&host).filter(|it| self.starting.contains_key(it));
                return Some(Event::Closed(daemon?, error));
            }
        }
        None
    }

    /// The launcher's own node needs no daemon, unless its ranks run in a container.
    fn start_here(&mut self, daemon: DaemonId) -> Option<Event> {
        let Some(container) = self.startup.launcher.container.clone() else {
            return self.starting.remove(&daemon).map(|_| Event::IsLocal(daemon));
        };
        if self.starting.contains_key(&daemon) {
            let processes = (self.children.clone(), self.session.clone());
            let channel = container::start_here(container, self.startup.places.clone(), processes);
            self.root.accept(daemon);
            self.child_links.add(daemon, async |_| channel.await);
        }
        None
    }

    /// A tree is laid out once all its hosts are known. Without relays, each login starts at once.
    fn log_in(&mut self) {
        if self.lookups == 0 || !self.startup.tree.has_relays() {
            self.remote.sort_unstable();
            let with_host = |daemon| Some((daemon, self.starting.get(&daemon)?.clone()));
            self.root.log_in(self.remote.drain(..).filter_map(with_host).collect(), Instant::now());
        }
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        let (daemon, heard) = self.root.poll_heard()?;
        if matches!(heard, Heard::Node(Up::CheckIn(_)) | Heard::Closed(_)) {
            self.starting.remove(&daemon);
        }
        Some(match heard {
            Heard::Node(message) => Event::Node(daemon, message),
            Heard::Refused(error) => Event::Refused(daemon, error),
            Heard::Closed(error) => {
                self.shape.remove(daemon);
                Event::Closed(daemon, error)
            }
        })
    }

    /// When to call [`Self::check_deadlines`], if nothing happens before.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.root.poll_timeout()
    }

    pub fn check_deadlines(&mut self) {
        if self.root.poll_timeout().is_some_and(|due| due <= Instant::now()) {
            self.root.handle_timeout(Instant::now());
        }
    }

    /// Puts all that was sent since the last call on the links.
    pub fn flush(&mut self) {
        while let Some(action) = self.root.poll_action() {
            self.child_links.act(action);
        }
    }

    /// A call that we do not expect is hung up on.
    fn answer(&mut self, call: Call) {
        let (daemon, callback) = match &call.caller {
            Caller::New(name, callback) => {
                (self.expected.get(name).copied(), Some(callback.clone()))
            }
            Caller::Sent(daemon) => (Some(*daemon), None),
        };
        let Some(daemon) = daemon else { return };
        if !self.starting.contains_key(&daemon) && !self.root.awaits_orphan(daemon) {
            if self.root.has_given_up(daemon) {
                spawn_local(call.answer(Answer::Leave));
            }
            return;
        }
        let parent = callback.as_ref().and_then(|_| self.shape.place(daemon));
        match parent.and_then(|parent| self.callbacks.get(&parent)) {
            Some(parent) => _ = spawn_local(call.answer(Answer::Go(daemon, parent.clone()))),
            None => {
                self.shape.take_over(daemon);
                self.root.accept(daemon);
                self.child_links.attach(daemon, call.answer(Answer::Stay));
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
        self.shape.remove(daemon);
        match daemon {
            LOCAL => self.local.push(node::Event::HeadLost),
            _ => self.root.disconnect(daemon, Instant::now()),
        }
    }

    pub fn send(&mut self, daemon: DaemonId, message: Down) {
        match daemon {
            LOCAL => self.local.push(node::Event::Head(message)),
            _ => self.root.send(daemon, message, Instant::now()),
        }
    }

    /// Sends a message to the daemons with these ids, or to all.
    pub fn share(&mut self, to: Option<&RangeSet>, message: Down) {
        self.root.share(to, &message, Instant::now());
        if to.is_none_or(|ids| ids.contains(LOCAL.0)) {
            self.send(LOCAL, message);
        }
    }

    fn notify(&self, notice: impl Future<Output = Notice> + 'static) {
        let tell = self.tell.clone();
        spawn_local(async move { tell(notice.await) });
    }
}
