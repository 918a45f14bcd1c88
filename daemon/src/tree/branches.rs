//! The links from one process to its children, and the way to each daemon below them.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use pfexec::Children;
use prm::hosts::Host;
use prm::plm::shell::{Channel, LastWords, Shells, Started};
use prm::plm::{Kind, LinkError};
use protocol::{Ascending, DaemonId, Descending, Down, News, Order, Up, link};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::{JoinHandle, spawn_local};

use super::listen::{self, ListenOptions};
use super::pulse::{Limit, Watchdog};

/// Hands on what came over the link to a child. It must reach [`Branches::hear`], in order.
type Deliver = Rc<dyn Fn(DaemonId, Ascending)>;

pub struct Branches {
    links: HashMap<DaemonId, (UnboundedSender<Descending>, JoinHandle<()>)>,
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
        self.add_link(child, async move {
            let on_retry = |error| deliver(child, Ascending(None, News::Refused(error)));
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

    fn add_link(
        &mut self,
        child: DaemonId,
        channel: impl Future<Output = Result<Channel, LinkError>> + 'static,
    ) {
        let (sender, outgoing) = mpsc::unbounded_channel();
        let (deliver, limits, pulses) =
            (self.deliver.clone(), self.limit.subscribe(), sender.clone());
        let task = spawn_local(async move {
            let error = match channel.await {
                Ok(channel) => {
                    let watchdog = Watchdog::default();
                    let receive = |message| {
                        watchdog.hear();
                        match message {
                            Ascending(_, News::Pulse { is_stopping }) => {
                                watchdog.is_excused.set(is_stopping)
                            }
                            message => deliver(child, message),
                        }
                    };
                    let words = tokio::select! {
                        biased;
                        words = watchdog.watch(limits, |limit| _ = pulses.send(Descending::Pulse(limit))) => words,
                        words = carry(channel, outgoing, receive) => words,
                    };
                    LinkError::other(words)
                }
                Err(error) => error,
            };
            deliver(child, Ascending(None, News::Closed(error)));
        });
        self.routes.insert(child, child);
        self.links.insert(child, (sender, task));
    }

    /// Closes the link to a child. Returns the news of those that could only be reached through it.
    pub fn cut(&mut self, child: DaemonId) -> Vec<(DaemonId, News)> {
        let Some((_, task)) = self.links.remove(&child) else { return Vec::new() };
        task.abort();
        let below =
            self.routes.extract_if(|_, via| *via == child).filter(|&(daemon, _)| daemon != child);
        let error =
            LinkError::new(Kind::RelayLost, "it was cut off with the daemon that relayed for it");
        below.map(|(daemon, _)| (daemon, News::Closed(error.clone()))).collect()
    }

    /// Opens an envelope from `child`, and returns whom the news is about.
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
        if let Some((&child, (sender, _))) =
            self.routes.get(&daemon).and_then(|via| self.links.get_key_value(via))
        {
            _ = sender.send(Descending::To((daemon != child).then_some(daemon), order));
        }
    }

    pub fn broadcast(&self, message: &Down) {
        self.links
            .values()
            .for_each(|(sender, _)| _ = sender.send(Descending::All(message.clone())));
    }
}

/// Carries messages both ways, and returns the link's last words.
async fn carry(
    channel: Channel,
    outgoing: UnboundedReceiver<Descending>,
    deliver: impl FnMut(Ascending),
) -> String {
    let Channel { reader, writer, last_words } = channel;
    // What a daemon sent before it stopped listening still counts, so only receiving ends the link.
    let sending = async {
        _ = link::send(writer, outgoing).await;
        std::future::pending().await
    };
    let received = tokio::select! {
        received = link::receive(reader, deliver) => received,
        never = sending => never,
    };
    match received {
        Ok(()) => LastWords::read(last_words).await,
        Err(error) => error.to_string(),
    }
}
