//! A daemon's event loop. It connects its [`Router`] to the parent, the children and the node.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use pfexec::{Signal, Signals, Worker};
use prm::plm::shell::Channel;
use prm::plm::{Launcher, Way, starter};
use protocol::{Ascending, DaemonId, Descending, Hello, Order, Subtree, Up};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::callback::{Answer, Call, CallbackAddress, Caller};
use super::child_links::{ChildLinks, Delivery, Logins};
use super::heartbeat::Limit;
use super::orphan;
use super::parent_link::{ParentEvent, ParentLink, Shared};
use super::uplink::Uplink;
use crate::driver::{Driver, OwnCommand};
use crate::mailbox::{Inbox, Mailbox};
use crate::node::{Event, Events};
use crate::router::{Action, HEAD, LinkAction, LinkEvent, Router};

/// How long to wait for the first heartbeat, which tells the real limit.
const FIRST_HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long children that could wait for a new parent have to get the last message.
const QUIT_TIMEOUT: Duration = Duration::from_secs(1);

/// How far a daemon's work has come.
#[derive(Default)]
pub struct Service {
    /// The node has shut down in order, so it has no ranks.
    pub is_done: Cell<bool>,
    /// The last signal that asked the daemon to end.
    pub signal: Cell<Option<Signal>>,
}

enum Work {
    /// With the number of the link, since a daemon may get a new parent.
    Above(u32, ParentEvent),
    Below(Delivery),
    Call(Call),
    Node(Up),
    NodeDone,
    /// The link to the head, or `None` if the head has given this daemon up.
    NewParent(Option<Channel>),
}

pub struct Relay<'a> {
    worker: &'a Worker,
    work: Mailbox<Work>,
    inbox: Inbox<Work>,
    shared: Rc<Shared>,
    parent: ParentLink,
    /// How many parents the daemon has had before.
    parent_number: u32,
    /// Why the last link to a parent has ended.
    link_result: io::Result<()>,
    children: ChildLinks,
    /// Where the head listens, if a scheduler has started the daemon.
    head: Option<CallbackAddress>,
}

impl<'a> Relay<'a> {
    /// Serves until the node and all below it are done. Returns early if the parent or the guard is
    /// lost, since there is then only cleaning up to do.
    pub async fn serve(worker: &'a Worker, mut signals: Signals, uplink: Uplink) -> io::Result<()> {
        Self::serve_with(worker, &mut signals, uplink, None, &Rc::default()).await
    }

    /// Like [`Self::serve`], for a process that goes on afterwards. `service` tells how the work ended.
    pub async fn serve_with(
        worker: &'a Worker,
        signals: &mut Signals,
        uplink: Uplink,
        own_command: Option<OwnCommand>,
        service: &Rc<Service>,
    ) -> io::Result<()> {
        let check_in = crate::check_in::check_in(pnet::pif::interfaces());
        let (work, inbox) = Mailbox::new();
        let (is_tcp, head, calls) = (uplink.is_tcp(), uplink.head(), work.clone());
        let signal_to_end = async {
            while service.signal.get().is_none()
                && let Ok(signal) = signals.next().await
            {
                service.signal.set(signal.asks_to_end().then_some(signal));
            }
        };
        let (channel, earlier_error) = tokio::select! {
            opened = uplink.open(&check_in.interfaces, move |call| calls.push(Work::Call(call))) => opened?,
            () = signal_to_end => return Ok(()),
        };
        let shared = Rc::new(Shared::new(Limit::new(FIRST_HEARTBEAT_TIMEOUT), earlier_error));
        let (above, below) = (work.clone(), work.clone());
        let relay = Self {
            parent: ParentLink::start(channel, is_tcp, shared.clone(), move |event| {
                above.push(Work::Above(0, event))
            }),
            children: ChildLinks::new(shared.limit.clone(), move |it| below.push(Work::Below(it))),
            shared: shared.clone(),
            parent_number: 0,
            link_result: Ok(()),
            worker,
            work,
            inbox,
            head,
        };

        let (node, events) = Mailbox::new();
        let pass_signals = async {
            while let Ok(signal) = signals.next().await {
                log::debug!("the daemon got {signal}");
                if signal.asks_to_end() {
                    service.signal.set(Some(signal));
                    node.push(Event::Report(Up::Signalled(signal)));
                } else if [Signal::TSTP, Signal::CONT].contains(&signal) {
                    // Slurm sends TSTP before it suspends the step, and CONT when it resumes it.
                    shared.set_stopping(signal == Signal::TSTP);
                } else if is_tcp && starter::is_signalled_without_launcher() {
                    node.push(Event::Report(Up::Warned(signal)));
                }
            }
        };
        let driver = Driver::new(worker, check_in, node.clone());
        own_command.into_iter().for_each(|own| driver.use_own_command(own));
        tokio::select! {
            result = relay.start(driver, (&node, events), service.clone()) => result,
            () = pass_signals => Ok(()),
        }
    }

    /// Waits for the parent's first message, which tells what this daemon is for.
    async fn start(
        mut self,
        driver: Driver,
        (node, events): (&Events, Inbox<Event>),
        service: Rc<Service>,
    ) -> io::Result<()> {
        let mut early_calls = Vec::new();
        let hello = loop {
            match self.inbox.next(None).await {
                Some(Work::Above(_, ParentEvent::Received(Descending::Hello(hello)))) => {
                    break hello;
                }
                Some(Work::Above(_, ParentEvent::Received(Descending::Meet(socket)))) => {
                    return self.join_to_orphan(&socket).await;
                }
                Some(Work::Above(_, event)) => return outcome(event),
                other => early_calls.extend(other),
            }
        };
        early_calls.into_iter().for_each(|call| self.work.push(call));
        let work = self.work.clone();
        spawn_local(async move {
            driver.run(events, |message| work.push(Work::Node(message))).await;
            service.is_done.set(true);
            work.push(Work::NodeDone);
        });
        self.run(*hello, node).await
    }

    async fn run(mut self, hello: Hello, node: &Events) -> io::Result<()> {
        let (id, can_recover) = (hello.id, hello.orphan_timeout.is_some());
        // The session's name has a random part, so nobody can take this one first.
        let socket = format!("prun-daemon/{}", self.worker.session.name());
        if can_recover && self.head.is_none() {
            let (socket, work) = (socket.clone(), self.work.clone());
            spawn_local(async move {
                match orphan::accept(&socket).await {
                    Ok(channel) => work.push(Work::NewParent(Some(channel))),
                    Err(error) => log::debug!("cannot listen for a new parent: {error}"),
                }
            });
        }
        self.children.logins = hello.subtree.as_ref().and_then(|it| self.logins(it));
        let mut router = Router::new(hello, socket, Instant::now());
        loop {
            while let Some(action) = router.poll_action() {
                match action {
                    Action::Link(action) => self.children.act(action),
                    Action::Parent(list) => self.parent.send(&Ascending::News(list)),
                    Action::Node(message) => node.push(Event::Head(message)),
                    Action::Finish => {
                        self.parent.finish().await;
                        return Ok(());
                    }
                    Action::Abandon { told_children } => {
                        if told_children {
                            _ = timeout(QUIT_TIMEOUT, self.children.wait_for_all()).await;
                        }
                        return self.link_result;
                    }
                }
            }
            if let Some(work) = self.inbox.next(router.poll_timeout()).await {
                self.handle(work, id, &mut router);
            }
            router.advance(Instant::now());
        }
    }

    fn handle(&mut self, work: Work, id: DaemonId, router: &mut Router) {
        let now = Instant::now();
        match work {
            Work::Above(number, _) if number != self.parent_number => {}
            Work::Above(_, event) => {
                let had_parent = !router.is_orphaned();
                match event {
                    ParentEvent::Received(message) => router.handle_parent(message, now),
                    event => {
                        router.lose_parent(matches!(event, ParentEvent::Silent(_)), now);
                        self.link_result = outcome(event);
                    }
                }
                if let Some(head) = self.head.clone().filter(|_| had_parent && router.is_orphaned())
                {
                    let work = self.work.clone();
                    spawn_local(async move {
                        work.push(Work::NewParent(orphan::call(&head, id).await))
                    });
                }
            }
            Work::NewParent(Some(channel)) => {
                self.parent_number += 1;
                let (number, work) = (self.parent_number, self.work.clone());
                let report = move |event| work.push(Work::Above(number, event));
                self.parent = ParentLink::start(channel, true, self.shared.clone(), report);
                log::debug!("the launcher is the daemon's parent now");
                router.replace_parent(now);
            }
            Work::NewParent(None) => {
                router.handle_parent(Descending::Each(vec![(id, Order::Drop)]), now)
            }
            Work::Below(delivery) => {
                if let Some((child, event)) = self.children.check(delivery) {
                    router.handle_link(child, event, now);
                }
            }
            Work::Call(call) => {
                if let Caller::Sent(child) = call.caller {
                    router.accept(child);
                    self.children.attach(child, call.answer(Answer::Stay));
                }
            }
            Work::Node(message) => router.handle_node(message, now),
            Work::NodeDone => router.end_node(),
        }
    }

    fn logins(&self, Subtree { config, .. }: &Subtree) -> Option<Rc<Logins>> {
        let launcher = Launcher::select(&config.settings, None, None);
        let launcher = launcher.inspect_err(|error| log::debug!("cannot log in to hosts: {error}"));
        let Way::Shells(shells) = launcher.ok()?.way else { return None };
        let (settings, children) = (config.settings.clone(), self.worker.children.clone());
        Some(Logins { shells, settings, children }.into())
    }

    /// Carries all messages between our parent and the older daemon that listens on `socket`.
    async fn join_to_orphan(mut self, socket: &str) -> io::Result<()> {
        let channel = orphan::connect(socket).await;
        let channel = channel.map_err(|_| io::Error::other("its daemon has ended"))?;
        // There is only one child, so any id will do.
        self.children.attach(HEAD, async { Ok(channel) });
        while let Some(work) = self.inbox.next(None).await {
            match work {
                Work::Above(_, ParentEvent::Received(message)) => {
                    self.children.act(LinkAction::Send(vec![HEAD], message))
                }
                Work::Above(_, event) => return outcome(event),
                Work::Below(delivery) => match self.children.check(delivery) {
                    Some((_, LinkEvent::Received(list))) => {
                        self.parent.send(&Ascending::News(list))
                    }
                    Some((_, LinkEvent::Closed(_))) => break,
                    _ => {}
                },
                _ => {}
            }
        }
        self.parent.finish().await;
        Ok(())
    }
}

/// What the end of the link to the parent means for the daemon's exit.
fn outcome(event: ParentEvent) -> io::Result<()> {
    match event {
        ParentEvent::Closed(result) => result,
        ParentEvent::Silent(text) => {
            Err(io::Error::other(format!("the daemon lost its link to the launcher: {text}")))
        }
        ParentEvent::Received(_) => Ok(()),
    }
}
