//! The links from one process to its children, and the way to each daemon below them.

use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use pfexec::Children;
use prm::hosts::Host;
use prm::plm::shell::{Channel, Shells, Started, StderrTail};
use prm::plm::{Kind, LinkError};
use protocol::{Ascending, DaemonId, Descending, Down, News, Order, RunDown, Up, link};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::{JoinHandle, spawn_local};

use super::heartbeat::{Limit, Watchdog};
use super::listen::{self, ListenOptions};
use super::queue::{Queue, Queued};
use crate::debug_log;

/// A link is cut when this much of what ranks broadcast waits for it. See [`unbounded_size`].
const MAX_BACKLOG_MIB: usize = 256;

/// Hands on what came over the link to a child. It must reach [`Branches::hear`], in order.
type Deliver = Rc<dyn Fn(DaemonId, Ascending)>;

pub struct Branches {
    links: HashMap<DaemonId, (Queue<Descending>, JoinHandle<()>)>,
    /// The child that leads to each daemon, learnt from its check-in. A child leads to itself.
    routes: HashMap<DaemonId, DaemonId>,
    deliver: Deliver,
    pub(super) limit: Limit,
}

impl Branches {
    /// A link that is silent for `limit` counts as cut.
    pub fn new(limit: Duration, deliver: impl Fn(DaemonId, Ascending) + 'static) -> Self {
        Self {
            links: HashMap::new(),
            routes: HashMap::new(),
            deliver: Rc::new(deliver),
            limit: Limit::new(limit),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    /// Starts a child through a remote shell.
    pub fn log_in(
        &mut self,
        child: DaemonId,
        host: Host,
        (shells, settings): (Rc<Shells>, &mca::Settings),
        children: Children,
    ) {
        let (deliver, options) = (self.deliver.clone(), ListenOptions::word(settings));
        log::debug!("daemon {child}: logging in to {}", host.name);
        self.add_link(child, async move {
            let on_retry = |error| {
                log::debug!("daemon {child}: trying again after: {error}");
                deliver(child, Ascending(None, News::Refused(error)))
            };
            let options = options.map_err(LinkError::other)?;
            match shells.start(&host, &options, &children, on_retry).await? {
                Started::Linked(channel) => Ok(channel),
                Started::Listening(address, shell) => listen::connect(child, &address, shell).await,
            }
        });
    }

    /// Adds a child that is running already.
    pub fn attach(
        &mut self,
        child: DaemonId,
        channel: impl Future<Output = Result<Channel, String>> + 'static,
    ) {
        self.add_link(child, async { channel.await.map_err(LinkError::other) });
    }

    pub fn add_link(
        &mut self,
        child: DaemonId,
        channel: impl Future<Output = Result<Channel, LinkError>> + 'static,
    ) {
        let (sender, outgoing) = Queue::new(MAX_BACKLOG_MIB << 20);
        let (deliver, limits, heartbeats) =
            (self.deliver.clone(), self.limit.subscribe(), sender.clone());
        let task = spawn_local(async move {
            let error = match channel.await {
                Ok(channel) => {
                    log::debug!("daemon {child}: the link is open");
                    let watchdog = Watchdog::default();
                    let beat = |limit| {
                        heartbeats
                            .push(Descending::Heartbeat { limit, wants_log: debug_log::is_on() })
                    };
                    let receive = |message| {
                        watchdog.hear();
                        match message {
                            Ascending(_, News::Heartbeat { is_stopping }) => {
                                watchdog.is_suspended.set(is_stopping)
                            }
                            Ascending(_, News::Log(line)) => debug_log::pass_on(line),
                            message => deliver(child, message),
                        }
                    };
                    let words = tokio::select! {
                        biased;
                        words = watchdog.watch(limits, beat) => words,
                        words = carry(child, channel, outgoing, receive) => words,
                    };
                    LinkError::new(
                        if watchdog.is_silent() { Kind::Silent } else { Kind::Other },
                        words,
                    )
                }
                Err(error) => error,
            };
            log::debug!("daemon {child}: the link has ended: {error:?}");
            deliver(child, Ascending(None, News::Closed(error)));
        });
        self.routes.insert(child, child);
        self.links.insert(child, (sender, task));
    }

    /// Closes the link to a child. Returns a `Closed` for each daemon that was below it.
    pub fn cut(&mut self, child: DaemonId) -> Vec<(DaemonId, News)> {
        let Some((_, task)) = self.links.remove(&child) else { return Vec::new() };
        log::debug!("daemon {child}: closing the link");
        task.abort();
        let below =
            self.routes.extract_if(|_, via| *via == child).filter(|&(daemon, _)| daemon != child);
        let error =
            LinkError::new(Kind::RelayLost, "it was cut off with the daemon that relayed for it");
        below.map(|(daemon, _)| (daemon, News::Closed(error.clone()))).collect()
    }

    /// Unwraps a message from `child`. Returns each piece of news with the daemon that it is about.
    pub fn hear(
        &mut self,
        child: DaemonId,
        Ascending(about, news): Ascending,
    ) -> Vec<(DaemonId, News)> {
        let daemon = about.unwrap_or(child);
        // A daemon that was given up, or started anew, may still be heard on its old route.
        if !self.links.contains_key(&child)
            || self.routes.get(&daemon).is_some_and(|&via| via != child)
        {
            return Vec::new();
        }
        let mut others = Vec::new();
        match news {
            News::Node(Up::CheckIn(_)) => _ = self.routes.insert(daemon, child),
            News::Closed(_) if daemon == child => others = self.cut(child),
            News::Closed(_) => _ = self.routes.remove(&daemon),
            _ => {}
        }
        [(daemon, news)].into_iter().chain(others).collect()
    }

    pub fn send(&self, daemon: DaemonId, order: Order) {
        match self.routes.get(&daemon) {
            Some(&child) => {
                self.push(child, Descending::To((daemon != child).then_some(daemon), order))
            }
            None => log::debug!("daemon {daemon}: there is no link, so a message is dropped"),
        }
    }

    pub fn broadcast(&self, message: &Down) {
        self.links.keys().for_each(|&child| self.push(child, Descending::All(message.clone())));
    }

    fn push(&self, child: DaemonId, message: Descending) {
        let Some((queue, _)) = self.links.get(&child) else { return };
        let Some(size) = unbounded_size(&message) else { return queue.push(message) };
        if !queue.offer(message, size) {
            let text = format!(
                "ranks send events or signals faster than its link takes them, and {MAX_BACKLOG_MIB} MiB are waiting"
            );
            (self.deliver)(child, Ascending(None, News::Closed(LinkError::other(text))));
        }
    }
}

/// The size of a message that a rank can cause again and again without waiting for this link.
fn unbounded_size(message: &Descending) -> Option<usize> {
    let (Descending::All(message) | Descending::To(_, Order::Node(message))) = message else {
        return None;
    };
    match message {
        Down::Run(_, RunDown::Server(pmix::Order::Event(event))) => Some(event.size()),
        Down::Run(_, RunDown::SignalSome(..)) => Some(0),
        _ => None,
    }
}

/// Carries messages both ways. Returns what is known about why the link has ended.
async fn carry(
    child: DaemonId,
    channel: Channel,
    outgoing: UnboundedReceiver<Queued<Descending>>,
    deliver: impl FnMut(Ascending),
) -> String {
    let Channel { reader, writer, stderr_tail } = channel;
    let mut failure = None;
    // What a daemon sent before it stopped listening still counts, so only receiving ends the link.
    let sending = async {
        if let Err(error) = link::send(writer, outgoing).await {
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
