//! The node's state machine: between the head above, and the ranks and their server below.

mod finishers;
mod interface;

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use pmix::{Activity, Client, Server};
use rmaps::JobId;

use self::finishers::Finishers;
pub use self::interface::{Action, Event};
use crate::protocol::{CheckIn, DaemonId, Down, Up, Warning};

/// How long the children that ranks left behind may go on writing, as `tee` does. Time spent
/// waiting for the head's reader does not count, so the bytes for each stream are capped too.
const DRAIN: Duration = Duration::from_millis(250);
const DRAIN_BYTES: usize = 2 << 20;
/// How long a connection may stay anonymous. A real client on a crowded node can be slow.
const HELLO_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Serving,
    Draining {
        until: Instant,
        bytes: usize,
    },
    Sweeping,
    /// Only output is left, for as long as the head's reader takes.
    Flushing,
    Done,
}

#[derive(Debug)]
pub struct Node {
    phase: Phase,
    id: Option<DaemonId>,
    server: Server,
    open_streams: BTreeMap<JobId, usize>,
    finishers: Finishers,
    /// Pieces of output that the head has not written yet, and since when there have been any.
    unwritten: usize,
    waiting_since: Option<Instant>,
    /// Connections, each with the time by which it must have said hello.
    newcomers: VecDeque<(Instant, Client)>,
    actions: VecDeque<Action>,
}

impl Node {
    pub fn new(check_in: CheckIn) -> Self {
        Self {
            phase: Phase::Serving,
            id: None,
            server: Server::default(),
            open_streams: BTreeMap::new(),
            finishers: Finishers::default(),
            unwritten: 0,
            waiting_since: None,
            newcomers: VecDeque::new(),
            actions: [Action::Send(Up::CheckIn(check_in))].into(),
        }
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When to deliver [`Event::Timeout`], if nothing comes before.
    pub fn poll_timeout(&self) -> Option<Instant> {
        match self.phase {
            Phase::Serving => self
                .newcomers
                .front()
                .map(|&(deadline, _)| deadline)
                .into_iter()
                .chain(self.server.poll_timeout())
                .chain(self.finishers.due)
                .min(),
            Phase::Draining { until, .. } if self.unwritten == 0 => Some(until),
            _ => None,
        }
    }

    pub fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Head(message) => self.handle_head(message, now),
            Event::HeadLost => self.enter(Phase::Done, Action::Exit),
            Event::Prepared(job, result) => {
                let result = result.map(|(info, readiness)| {
                    self.server.add_job(*info);
                    readiness
                });
                self.send(Up::Prepared(job, result));
            }
            Event::Started(job) => {
                *self.open_streams.entry(job).or_default() += 2;
                self.finishers.count_start();
            }
            Event::Exited(proc, exit) => {
                // The exit goes first: it may be why others now wait in vain.
                let stage = self.server.handle_exit(proc);
                self.actions
                    .extend(self.finishers.count_end(proc, exit, stage, now).map(Action::Send));
            }
            Event::StreamClosed(job) => match self.open_streams.get_mut(&job) {
                Some(count @ 2..) => *count -= 1,
                _ => {
                    self.open_streams.remove(&job);
                    self.actions
                        .extend((job != JobId::FIRST).then_some(Action::Send(Up::Drained(job))));
                }
            },
            Event::Topology(xml) => self.server.handle_topology(xml),
            Event::Connected(client) => self.newcomers.push_back((now + HELLO_PATIENCE, client)),
            Event::Received(client, bytes) => self.server.handle_bytes(client, &bytes, now),
            Event::Disconnected(client) => self.server.handle_disconnect(client),
            Event::Swept if self.phase == Phase::Sweeping => self.phase = Phase::Flushing,
            Event::Swept => {}
            Event::Isolated(proc) => {
                // A rank that has connected may run what it likes beside its MPI program.
                let (living, _) = self.server.activities();
                if living.iter().all(|&it| it.0 != proc || it.1 == Activity::Unconnected) {
                    self.send(Up::Warning(Warning::Isolated));
                }
            }
            Event::Alert(proc, code) => self.server.alert(proc, code),
            Event::Report(message) => {
                if let Up::Output(output) = &message {
                    self.count_output(output.bytes.len(), now);
                }
                self.send(message);
            }
            Event::Timeout => self.drop_silent_newcomers(now),
        }
        if self.finishers.due.is_some_and(|due| due <= now) {
            self.actions.extend(self.finishers.take().map(Action::Send));
        }
        self.server.handle_timeout(now);
        while let Some(action) = self.server.poll_action() {
            self.actions.push_back(action.into());
        }
        self.advance(now);
    }

    fn handle_head(&mut self, message: Down, now: Instant) {
        let action = match message {
            Down::Welcome(id, window) => {
                self.id = Some(id);
                Action::OpenWindow(window)
            }
            Down::Prepare(plan) => match self.id.map(|id| (id, plan.node_of(id))) {
                Some((_, Some(node))) => Action::Prepare(plan, node),
                // Our ranks may connect to it, or ask about it.
                Some((id, None)) => return self.server.add_job(plan.job_info(id)),
                None => return,
            },
            Down::FindGpus(search) => Action::FindGpus(search),
            Down::Start(job, wiring) => {
                self.server.set_endpoints(job, wiring.endpoints.clone());
                Action::Start(job, wiring)
            }
            Down::SignalSome(job, ranks, signal) => Action::SignalSome(job, ranks, signal),
            Down::Inspect { serial, wants_stacks } => {
                let (ranks, fences) = self.server.activities();
                Action::Inspect { serial, wants_stacks, ranks, fences }
            }
            Down::Tunnel(id, bytes) => Action::Tunnel(id, bytes),
            Down::Signal(signal) => {
                if signal.asks_to_end() {
                    self.server.handle_ending();
                }
                Action::Signal(signal)
            }
            Down::Input(piece) => Action::Feed(piece),
            Down::Credit(stream, cost) => {
                self.count_credit(now);
                Action::Credit(stream, cost)
            }
            Down::Server(order) => {
                if let pmix::Order::Forget(job) = order {
                    self.actions.push_back(Action::Forget(job));
                }
                return self.server.handle_order(order);
            }
            Down::Finish if self.phase != Phase::Serving => return,
            Down::Finish => {
                self.waiting_since = self.waiting_since.and(Some(now));
                return self.phase = Phase::Draining {
                    until: now + DRAIN,
                    bytes: DRAIN_BYTES * self.open_streams.values().sum::<usize>(),
                };
            }
        };
        self.actions.push_back(action);
    }

    fn count_output(&mut self, length: usize, now: Instant) {
        self.unwritten += 1;
        self.waiting_since.get_or_insert(now);
        if let Phase::Draining { bytes, .. } = &mut self.phase {
            *bytes = bytes.saturating_sub(length);
        }
    }

    fn count_credit(&mut self, now: Instant) {
        self.unwritten -= 1;
        let waited = self.waiting_since.take_if(|_| self.unwritten == 0).map(|since| now - since);
        if let (Phase::Draining { until, .. }, Some(waited)) = (&mut self.phase, waited) {
            *until += waited;
        }
    }

    fn drop_silent_newcomers(&mut self, now: Instant) {
        while let Some(&(_, client)) =
            self.newcomers.front().filter(|(deadline, _)| *deadline <= now)
        {
            self.newcomers.pop_front();
            if !self.server.knows(client) {
                self.actions.push_back(Action::Drop(client));
            }
        }
    }

    fn advance(&mut self, now: Instant) {
        match self.phase {
            Phase::Draining { until, bytes }
                if self.open_streams.is_empty()
                    || bytes == 0
                    || (self.unwritten == 0 && until <= now) =>
            {
                self.enter(Phase::Sweeping, Action::Sweep)
            }
            Phase::Flushing if self.open_streams.is_empty() => {
                self.send(Up::Farewell);
                self.enter(Phase::Done, Action::Exit);
            }
            _ => {}
        }
    }

    fn enter(&mut self, phase: Phase, action: Action) {
        self.phase = phase;
        self.actions.push_back(action);
    }

    fn send(&mut self, message: Up) {
        self.actions.push_back(Action::Send(message));
    }
}
