//! The links from the head or a relay to its children. They carry out a router's [`LinkAction`]s.

use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use pfexec::Children;
use prm::hosts::Host;
use prm::plm::shell::{Channel, Shells, Started, StderrTail};
use prm::plm::{Kind, LinkError};
use protocol::{Ascending, DaemonId, Descending, Order, link};
use tokio::task::{JoinHandle, spawn_local};

use super::heartbeat::{Limit, Watchdog};
use super::listen::{self, ListenOptions};
use super::queue::{Outgoing, Queue, frame};
use crate::debug_log;
use crate::router::{LinkAction, LinkEvent};

/// A link is cut when this much of what ranks broadcast waits for it. See [`protocol::Down::may_flood`].
const MAX_BACKLOG_MIB: usize = 256;
/// How long a link that we close has for its last messages.
const CLOSE_DELAY: Duration = Duration::from_millis(200);

/// What has happened on a link. It must reach [`ChildLinks::check`], in order.
pub struct Delivery {
    child: DaemonId,
    /// It tells the link from an earlier one to the same child.
    serial: u64,
    event: LinkEvent,
}

struct Link {
    serial: u64,
    queue: Queue,
    task: JoinHandle<()>,
}

/// What a process needs in order to log in to other hosts.
pub struct Logins {
    /// They are shared by all logins, so that the limit on their number holds.
    pub shells: Rc<Shells>,
    pub settings: mca::Settings,
    pub children: Children,
}

pub struct ChildLinks {
    links: HashMap<DaemonId, Link>,
    last_serial: u64,
    /// Without them, every login fails.
    pub logins: Option<Rc<Logins>>,
    deliver: Rc<dyn Fn(Delivery)>,
    limit: Limit,
}

impl ChildLinks {
    /// A link that is silent for longer than `limit` counts as cut.
    pub fn new(limit: Limit, deliver: impl Fn(Delivery) + 'static) -> Self {
        Self {
            links: HashMap::new(),
            last_serial: 0,
            logins: None,
            deliver: Rc::new(deliver),
            limit,
        }
    }

    /// `None` if the link has been closed since.
    pub fn check(&self, delivery: Delivery) -> Option<(DaemonId, LinkEvent)> {
        let Delivery { child, serial, event } = delivery;
        self.links.get(&child).filter(|link| link.serial == serial).map(|_| (child, event))
    }

    pub fn act(&mut self, action: LinkAction) {
        match action {
            LinkAction::LogIn(child, host) => {
                let logins = self.logins.clone();
                self.add(child, async move |report| log_in(child, &host, logins, report).await);
            }
            LinkAction::Send(children, message) => self.send(&children, &message),
            LinkAction::Close(child) => {
                log::debug!("daemon {child}: closing the link");
                if let Some(Link { task, .. }) = self.links.remove(&child) {
                    spawn_local(async move {
                        tokio::time::sleep(CLOSE_DELAY).await;
                        task.abort();
                    });
                }
            }
        }
    }

    fn send(&self, children: &[DaemonId], message: &Descending) {
        let (frame, may_flood) = (frame(message), may_flood(message));
        for (&child, link) in children.iter().filter_map(|child| self.links.get_key_value(child)) {
            if !may_flood {
                link.queue.push(frame.clone());
            } else if !link.queue.offer(frame.clone()) {
                let text = format!(
                    "ranks send events or signals faster than its link takes them, and {MAX_BACKLOG_MIB} MiB are waiting"
                );
                let event = LinkEvent::Closed(LinkError::other(text));
                (self.deliver)(Delivery { child, serial: link.serial, event });
            }
        }
    }

    /// Adds a child that is running already.
    pub fn attach(
        &mut self,
        child: DaemonId,
        channel: impl Future<Output = Result<Channel, String>> + 'static,
    ) {
        self.add(child, async |_| channel.await.map_err(LinkError::other));
    }

    /// Adds the child whose link `open` makes. It may report events meanwhile.
    pub fn add(
        &mut self,
        child: DaemonId,
        open: impl AsyncFnOnce(&dyn Fn(LinkEvent)) -> Result<Channel, LinkError> + 'static,
    ) {
        self.last_serial += 1;
        let (queue, outgoing) = Queue::new(MAX_BACKLOG_MIB << 20);
        let (serial, deliver, limit, heartbeats) =
            (self.last_serial, self.deliver.clone(), self.limit.clone(), queue.clone());
        let task = spawn_local(async move {
            let report = |event| deliver(Delivery { child, serial, event });
            let error = match open(&report).await {
                Ok(channel) => serve(child, channel, (heartbeats, outgoing), &limit, &report).await,
                Err(error) => error,
            };
            log::debug!("daemon {child}: the link has ended: {error:?}");
            report(LinkEvent::Closed(error));
        });
        if let Some(old) = self.links.insert(child, Link { serial, queue, task }) {
            old.task.abort();
        }
    }

    /// Waits until each child has closed its link.
    pub async fn wait_for_all(&mut self) {
        for (_, link) in self.links.drain() {
            _ = link.task.await;
        }
    }
}

fn may_flood(message: &Descending) -> bool {
    match message {
        Descending::Shared(piece) => piece.may_flood,
        Descending::Each(orders) => {
            orders.iter().all(|(_, order)| matches!(order, Order::Node(it) if it.may_flood()))
        }
        _ => false,
    }
}

async fn log_in(
    child: DaemonId,
    host: &Host,
    logins: Option<Rc<Logins>>,
    report: &dyn Fn(LinkEvent),
) -> Result<Channel, LinkError> {
    log::debug!("daemon {child}: logging in to {}", host.name);
    let Logins { shells, settings, children } = &*logins.ok_or_else(LinkError::default)?;
    let on_retry = |error| {
        log::debug!("daemon {child}: trying again after: {error}");
        report(LinkEvent::Refused(error))
    };
    let options = ListenOptions::word(settings).map_err(LinkError::other)?;
    match shells.start(host, &options, children, on_retry).await? {
        Started::Linked(channel) => Ok(channel),
        Started::Listening(address, shell) => listen::connect(child, &address, shell).await,
    }
}

/// Serves an open link, and returns why it has ended.
async fn serve(
    child: DaemonId,
    channel: Channel,
    (queue, outgoing): (Queue, Outgoing),
    limit: &Limit,
    report: &dyn Fn(LinkEvent),
) -> LinkError {
    log::debug!("daemon {child}: the link is open");
    report(LinkEvent::Opened);
    // The router's greeting then shares one write with the first heartbeat.
    tokio::task::yield_now().await;
    let watchdog = Watchdog::default();
    let beat =
        |limit| queue.push(frame(&Descending::Heartbeat { limit, wants_log: debug_log::is_on() }));
    let receive = |message| {
        watchdog.hear();
        match message {
            Ascending::Heartbeat { is_stopping } => watchdog.is_suspended.set(is_stopping),
            Ascending::Log(line) => debug_log::pass_on(line),
            Ascending::News(list) => report(LinkEvent::Received(list)),
        }
    };
    let words = tokio::select! {
        biased;
        words = watchdog.watch(limit.subscribe(), beat) => words,
        words = carry(child, channel, outgoing, receive) => words,
    };
    LinkError::new(if watchdog.is_silent() { Kind::Silent } else { Kind::Other }, words)
}

/// Carries messages both ways. Returns what is known about why the link has ended.
async fn carry(
    child: DaemonId,
    channel: Channel,
    outgoing: Outgoing,
    deliver: impl FnMut(Ascending),
) -> String {
    let Channel { reader, writer, stderr_tail } = channel;
    let mut failure = None;
    // What a daemon sent before it stopped listening still counts, so only receiving ends the link.
    let sending = async {
        if let Err(error) = outgoing.write_to(writer).await {
            log::debug!("daemon {child}: cannot write to the link: {error}");
            failure = Some(error);
        }
        std::future::pending().await
    };
    let received = tokio::select! {
        received = link::receive(reader, deliver) => received,
        never = sending => never,
    };
    // A broken pipe only says that the daemon has gone. Its standard error says why.
    let failure = failure.filter(|it| it.kind() != io::ErrorKind::BrokenPipe);
    let errors = [failure, received.err()].into_iter().flatten().map(|it| it.to_string());
    let words = Some(StderrTail::read(stderr_tail).await).filter(|it| !it.is_empty());
    Vec::from_iter(words.into_iter().chain(errors)).join("; ")
}
