//! A daemon's place in the tree: its node, the link to its parent, and its own children.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use pfexec::{Children, Signal, Signals, Worker};
use prm::plm::shell::{Channel, Shells};
use prm::plm::{Launcher, Way, starter};
use protocol::{Ascending, CheckIn, DaemonId, Descending, News, Order, Up, link};
use tokio::task::spawn_local;

use super::branches::Branches;
use super::callback::{Answer, Call, CallbackAddress, Caller};
use super::heartbeat::Watchdog;
use super::listen;
use super::queue::Queue;
use super::ticket::Ticket;
use crate::debug_log;
use crate::driver::{Driver, OwnCommand};
use crate::mailbox::{Inbox, Mailbox};
use crate::node::{Event, Events};

/// How long to wait for the first heartbeat, which tells the real limit.
const FIRST_HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(60);

/// Lines of the debug log are dropped while this many bytes of them wait for the parent.
const MAX_LOG_BACKLOG: usize = 1 << 20;

/// How a daemon gets the link to its parent.
pub enum Uplink {
    /// A remote shell started it, and its standard streams are the link.
    Given(Channel),
    /// A scheduler started it on the host of this name.
    Call(String, Box<Ticket>),
    /// A remote shell started it, but cannot carry the link. The daemon listens on a TCP port.
    Listen(pnet::LinkPolicy),
}

/// How far a daemon's work has come.
#[derive(Default)]
pub struct Service {
    /// The node has shut down in order, so it has no ranks.
    pub is_done: Cell<bool>,
    /// The last signal that asked the daemon to end.
    pub signal: Cell<Option<Signal>>,
}

enum Work {
    Above(Descending),
    Below(DaemonId, Ascending),
    Call(Call),
    NodeDone,
}

pub struct Relay {
    node: Events,
    up: Queue<Ascending>,
    branches: Branches,
    children: Children,
    /// Shared by all logins, so that the limit on their number holds.
    shells: Option<Rc<Shells>>,
}

impl Relay {
    /// Serves until the node and all below it are done. Returns early if the parent or the guard is
    /// lost, since there is then only cleaning up to do.
    pub async fn serve(worker: &Worker, mut signals: Signals, uplink: Uplink) -> io::Result<()> {
        Self::serve_with(worker, &mut signals, uplink, None, &Rc::default()).await
    }

    /// Like [`Self::serve`], for a process that goes on afterwards. `service` tells how the work ended.
    pub async fn serve_with(
        worker: &Worker,
        signals: &mut Signals,
        uplink: Uplink,
        own_command: Option<OwnCommand>,
        service: &Rc<Service>,
    ) -> io::Result<()> {
        let check_in = crate::check_in::check_in(pnet::pif::interfaces());
        let (work, inbox) = Mailbox::new();
        let is_tcp = !matches!(uplink, Uplink::Given(_));
        let signal_to_end = async {
            while service.signal.get().is_none()
                && let Ok(signal) = signals.next().await
            {
                service.signal.set(signal.asks_to_end().then_some(signal));
            }
        };
        let (Channel { reader, writer, .. }, earlier_error) = tokio::select! {
            channel = connect(uplink, &check_in, work.clone()) => channel?,
            () = signal_to_end => return Ok(()),
        };

        let (node, events) = Mailbox::new();
        let (up, outgoing) = Queue::new(MAX_LOG_BACKLOG);
        let driver = Driver::new(worker, check_in, node.clone());
        own_command.into_iter().for_each(|own| driver.use_own_command(own));
        let (node_up, done, below) = (up.clone(), work.clone(), work.clone());
        let node_service = service.clone();
        spawn_local(async move {
            driver.run(events, |message| node_up.push(Ascending(None, News::Node(message)))).await;
            node_service.is_done.set(true);
            done.push(Work::NodeDone);
        });
        let branches = Branches::new(FIRST_HEARTBEAT_TIMEOUT, move |child, message| {
            below.push(Work::Below(child, message))
        });
        let (limit, watchdog, answers) =
            (branches.limit.clone(), Watchdog::default(), up.downgrade());
        let mut unstarted_log = Some((up.downgrade(), earlier_error));
        let is_stopping = Cell::new(false);
        let answer = || {
            if let Some(up) = answers() {
                up.push(Ascending(None, News::Heartbeat { is_stopping: is_stopping.get() }));
            }
        };
        let receive = |message| {
            watchdog.hear();
            let Descending::Heartbeat { limit: new, wants_log } = message else {
                return work.push(Work::Above(message));
            };
            if let Some((up, earlier_error)) = unstarted_log.take_if(|_| wants_log) {
                start_log(up, earlier_error);
                // Children that have called already get a heartbeat now, and start their logs too.
                limit.send_replace(new);
            }
            limit.send_if_modified(|old| std::mem::replace(old, new) != new);
            answer();
        };
        spawn_local(
            Self {
                node: node.clone(),
                up,
                branches,
                children: worker.children.clone(),
                shells: None,
            }
            .run(inbox),
        );

        let pass_signals = async {
            while let Ok(signal) = signals.next().await {
                log::debug!("the daemon got {signal}");
                if signal.asks_to_end() {
                    service.signal.set(Some(signal));
                    node.push(Event::Report(Up::Signalled(signal)));
                } else if [Signal::TSTP, Signal::CONT].contains(&signal) {
                    // Slurm sends TSTP before it suspends the step, and CONT when it resumes it.
                    is_stopping.set(signal == Signal::TSTP);
                    answer();
                } else if is_tcp && starter::is_signalled_without_launcher() {
                    node.push(Event::Report(Up::Warned(signal)));
                }
            }
        };
        let sending = async {
            link::send(writer, outgoing).await?;
            // Closing TCP first could reset it, and lose what is still on its way.
            if is_tcp { std::future::pending().await } else { Ok(()) }
        };
        tokio::select! {
            sent = sending => sent,
            received = link::receive(reader, receive) => received,
            silence = watchdog.watch(limit.subscribe(), |_| ()) => {
                Err(io::Error::other(format!("the daemon lost its link to the launcher: {silence}")))
            }
            () = pass_signals => Ok(()),
        }
    }

    async fn run(mut self, mut inbox: Inbox<Work>) {
        let mut node_is_done = false;
        while !(node_is_done && self.branches.is_empty())
            && let Some(work) = inbox.next(None).await
        {
            match work {
                Work::Above(Descending::All(message)) => {
                    self.branches.broadcast(&message);
                    self.node.push(Event::Head(message));
                }
                Work::Above(Descending::To(Some(daemon), order)) => {
                    self.branches.send(daemon, order)
                }
                Work::Above(Descending::To(None, order)) => self.obey(order),
                Work::Above(Descending::Heartbeat { .. }) => {}
                Work::Below(child, message) => {
                    let news = self.branches.hear(child, message);
                    self.report(news);
                }
                Work::Call(call) => {
                    if let Caller::Sent(child) = call.caller {
                        self.branches.attach(child, call.answer(Answer::Stay));
                    }
                }
                Work::NodeDone => node_is_done = true,
            }
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Node(message) => self.node.push(Event::Head(message)),
            Order::Adopt(child, details) => {
                let (host, settings) = *details;
                if self.shells.is_none() {
                    match Launcher::select(&settings, None, None).map(|it| it.way) {
                        Ok(Way::Shells(shells)) => self.shells = Some(shells),
                        Ok(Way::Starter(_)) => {}
                        Err(error) => log::debug!("daemon {child}: cannot log in: {error}"),
                    }
                }
                match self.shells.clone() {
                    Some(shells) => self.branches.log_in(
                        child,
                        host,
                        (shells, &settings),
                        self.children.clone(),
                    ),
                    None => self.report(vec![(child, News::Closed(Default::default()))]),
                }
            }
            Order::Drop(child) => {
                let news = self.branches.cut(child);
                self.report(news);
            }
        }
    }

    fn report(&self, news: Vec<(DaemonId, News)>) {
        news.into_iter().for_each(|(daemon, news)| self.up.push(Ascending(Some(daemon), news)));
    }
}

fn start_log(
    up: impl Fn() -> Option<Queue<Ascending>> + Send + Sync + 'static,
    earlier_error: Option<io::Error>,
) {
    debug_log::start(move |line| {
        let size = line.len();
        up().is_some_and(|up| up.offer(Ascending(None, News::Log(line)), size))
    });
    log::debug!("the daemon runs as process {}", std::process::id());
    if let Some(error) = earlier_error {
        log::debug!("while the daemon joined the tree: {error}");
    }
}

/// The head answers a first call with a place in the tree. If that parent cannot be reached, the
/// head takes the daemon itself. An error that was overcome is returned too, for the log.
async fn connect(
    uplink: Uplink,
    check_in: &CheckIn,
    work: Mailbox<Work>,
) -> io::Result<(Channel, Option<io::Error>)> {
    let (name, ticket) = match uplink {
        Uplink::Given(channel) => return Ok((channel, None)),
        Uplink::Listen(policy) => {
            return Ok((listen::accept(&check_in.interfaces, &policy).await?, None));
        }
        Uplink::Call(name, ticket) => (name, ticket),
    };
    let callback = ticket.relays.then(|| {
        CallbackAddress::open(&check_in.interfaces, &ticket.policy, move |call| {
            work.push(Work::Call(call))
        })
    });
    let (callback, error) =
        callback.transpose().map_or_else(|error| (None, Some(error)), |it| (it, None));
    let (id, parent) = match ticket.callback.call(&Caller::New(name, callback)).await? {
        (Answer::Stay, channel) => return Ok((channel, error)),
        (Answer::Go(id, parent), _) => (id, parent),
    };
    match parent.call(&Caller::Sent(id)).await {
        Ok((_, channel)) => Ok((channel, error)),
        Err(error) => Ok((ticket.callback.call(&Caller::Sent(id)).await?.1, Some(error))),
    }
}
