//! The node's state machine: between the head above, and the ranks and their server below.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use pfexec::{Exit, Leftover, Signal};
use pmix::{Cleanup, Client, JobInfo, Server};
use rmaps::{JobId, NodeId, Proc};

use crate::plan::Plan;
use crate::protocol::{CheckIn, DaemonId, Down, Problem, Stream, Up, Warning, Window};

/// How long the children that ranks left behind may go on writing.
const DRAIN: Duration = Duration::from_millis(250);
/// How long a connection may stay anonymous. A real client on a crowded node can be slow.
const HELLO_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub enum Event {
    Head(Down),
    HeadLost,
    Prepared(JobId, Result<(Box<JobInfo>, Vec<Warning>), Problem>),
    /// A rank runs. An [`Event::StreamClosed`] follows for each of its two streams.
    Started,
    Exited(Proc, Exit),
    StreamClosed,
    Connected(Client),
    Received(Client, Bytes),
    Disconnected(Client),
    Swept,
    /// Something that only the head cares about. It keeps its place among the other events.
    Report(Up),
    Timeout,
}

#[derive(Debug)]
pub enum Action {
    Send(Up),
    OpenWindow(Window),
    Credit(Stream, u32),
    /// Answer with [`Event::Prepared`].
    Prepare(Arc<Plan>, NodeId),
    /// Start the job's ranks, if it has any here.
    Start(JobId),
    Signal(Signal),
    Feed(Option<Bytes>),
    Reply(Client, Bytes),
    Drop(Client),
    Register(Leftover, PathBuf),
    /// Kill all that ranks started, close their streams once empty, and answer [`Event::Swept`].
    Sweep,
    Exit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Serving,
    Draining {
        until: Instant,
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
    open_streams: usize,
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
            open_streams: 0,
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
            Phase::Serving => self.newcomers.front().map(|&(deadline, _)| deadline),
            Phase::Draining { until } => Some(until),
            _ => None,
        }
    }

    pub fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Head(message) => self.handle_head(message, now),
            Event::HeadLost => self.enter(Phase::Done, Action::Exit),
            Event::Prepared(job, result) => {
                let result = result.map(|(info, warnings)| {
                    self.server.add_job(job, *info);
                    warnings
                });
                self.send(Up::Prepared(job, result));
            }
            Event::Started => self.open_streams += 2,
            Event::Exited(proc, exit) => {
                // The exit goes first: it may be why others now wait in vain.
                let stage = self.server.handle_exit(proc);
                self.send(Up::Exited(proc, exit, stage));
            }
            Event::StreamClosed => self.open_streams -= 1,
            Event::Connected(client) => self.newcomers.push_back((now + HELLO_PATIENCE, client)),
            Event::Received(client, bytes) => self.server.handle_bytes(client, &bytes),
            Event::Disconnected(client) => self.server.handle_disconnect(client),
            Event::Swept if self.phase == Phase::Sweeping => self.phase = Phase::Flushing,
            Event::Swept => {}
            Event::Report(message) => self.send(message),
            Event::Timeout => self.drop_silent_newcomers(now),
        }
        while let Some(action) = self.server.poll_action() {
            self.actions.push_back(from_server(action));
        }
        self.advance(now);
    }

    fn handle_head(&mut self, message: Down, now: Instant) {
        let action = match message {
            Down::Welcome(id, window) => {
                self.id = Some(id);
                Action::OpenWindow(window)
            }
            Down::Prepare(plan) => match self.id.and_then(|id| plan.node_of(id)) {
                Some(node) => Action::Prepare(plan, node),
                None => return,
            },
            Down::Start(job) => Action::Start(job),
            Down::Signal(signal) => {
                if signal.asks_to_end() {
                    self.server.handle_ending();
                }
                Action::Signal(signal)
            }
            Down::Input(piece) => Action::Feed(piece),
            Down::Credit(stream, cost) => Action::Credit(stream, cost),
            Down::Release(job, fence, records) => {
                return self.server.handle_release(job, &fence, &records);
            }
            Down::Peer(job, message) => return self.server.handle_peer(job, message),
            Down::Finish if self.phase != Phase::Serving => return,
            Down::Finish => return self.phase = Phase::Draining { until: now + DRAIN },
        };
        self.actions.push_back(action);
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
            Phase::Draining { until } if self.open_streams == 0 || until <= now => {
                self.enter(Phase::Sweeping, Action::Sweep)
            }
            Phase::Flushing if self.open_streams == 0 => {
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

fn from_server(action: pmix::Action) -> Action {
    use pmix::Action as Server;
    match action {
        Server::Reply(client, bytes) => Action::Reply(client, bytes),
        Server::Drop(client) => Action::Drop(client),
        Server::Register(Cleanup::File, path) => Action::Register(Leftover::File, path),
        Server::Register(Cleanup::Directory { recursive: false }, path) => {
            Action::Register(Leftover::Directory, path)
        }
        Server::Register(Cleanup::Directory { recursive: true }, path) => {
            Action::Register(Leftover::Tree, path)
        }
        Server::Abort { proc, code, message } => Action::Send(Up::Aborted { proc, code, message }),
        Server::Enter(job, fence, records) => Action::Send(Up::Enter(job, fence, records)),
        Server::Awaited(proc) => Action::Send(Up::Awaited(proc)),
        Server::NeedsAll(job) => Action::Send(Up::NeedsAll(job)),
        Server::Tell(job, node, message) => Action::Send(Up::Tell(job, node, message)),
    }
}
