//! The set's side: the jobs that visit it, and their tunnels.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use nix::sys::signal::{Signal::SIGTERM, kill};
use nix::unistd::Pid;
use protocol::{DaemonId, Down, link};
use tokio::sync::mpsc::UnboundedSender;

use super::slots::Slots;
use super::{Call, Charter, Description, Member, Reply, Request};

/// How long a set that is to stop waits for its jobs. That is more than their default grace.
const PATIENCE: Duration = Duration::from_secs(15);

pub struct Server {
    description: Description,
    daemons: Vec<DaemonId>,
    slots: Slots,
    /// A tunnel has a daemon.
    connections: HashMap<u64, (UnboundedSender<Bytes>, Option<DaemonId>)>,
    /// Each with the time at which it came.
    visitors: HashMap<u64, (Pid, Instant)>,
    /// Until when its jobs may take to end, once the set is to stop.
    stopping: Option<Instant>,
}

impl Server {
    pub fn new(Charter { name, allocation }: Charter, members: Vec<(DaemonId, Member)>) -> Self {
        let (daemons, members): (Vec<_>, _) = members.into_iter().unzip();
        Self {
            description: Description { name, allocation, members, running: 0, waiting: Vec::new() },
            slots: Slots::new(daemons.len()),
            daemons,
            connections: HashMap::new(),
            visitors: HashMap::new(),
            stopping: None,
        }
    }

    /// Returns what a daemon must hear of it.
    pub fn handle(&mut self, id: u64, call: Call) -> Option<(DaemonId, Down)> {
        match call {
            Call::Visit(sender, pid) => {
                self.visitors.extend(pid.map(|pid| (id, (pid, Instant::now()))));
                self.connections.insert(id, (sender, None));
                let waiters = self.slots.waiting().filter_map(|job| self.visitors.get(&job));
                let waiters = waiters.map(|(pid, since)| (pid.as_raw() as u32, since.elapsed()));
                self.description.waiting = waiters.collect();
                self.description.running = self.slots.running().count();
                self.send(id, &self.description);
            }
            Call::Tunnel(member, sender) if !self.slots.is_lost(member) => {
                self.connections.insert(id, (sender, Some(self.daemons[member])));
                return self.handle(id, Call::Bytes(Bytes::new()));
            }
            Call::Request(Request::Queue) => self.slots.enqueue(id),
            Call::Request(Request::Pass(version)) => self.slots.pass(id, version),
            Call::Request(Request::Claim(claim)) => {
                _ = self.slots.claim(id, claim).then(|| self.send(id, &Reply::Granted))
            }
            Call::Request(Request::Stop) => {
                self.stopping = Some(Instant::now() + PATIENCE);
                let jobs = self.slots.jobs().filter_map(|job| self.visitors.get(&job));
                jobs.for_each(|&(pid, _)| _ = kill(pid, SIGTERM));
            }
            Call::Tunnel(..) => {}
            Call::Bytes(bytes) => drop(bytes),
            Call::Closed => {
                self.slots.leave(id);
                self.visitors.remove(&id);
                self.connections.remove(&id);
            }
        }
        None
    }

    pub fn lose(&mut self, daemon: DaemonId) {
        self.connections.retain(|_, (_, via)| *via != Some(daemon));
        if let Some(member) = self.daemons.iter().position(|&it| it == daemon) {
            self.slots.lose(member);
            self.description.members[member].slots = 0;
        }
    }

    /// Gives the next job its turn. Returns when to call again, if nothing happens before.
    pub fn advance(&mut self, now: Instant) -> Option<Instant> {
        if let Some((id, turn)) = self.slots.poll_turn(now) {
            self.send(id, &turn);
        }
        self.slots.poll_timeout(now).into_iter().chain(self.stopping).min()
    }

    /// True once, when it was asked to stop and its jobs have ended.
    pub fn has_stopped(&mut self, now: Instant) -> bool {
        self.stopping
            .take_if(|deadline| *deadline <= now || self.slots.jobs().next().is_none())
            .is_some()
    }

    fn send(&self, id: u64, message: &impl serde::Serialize) {
        if let (Ok(frame), Some((sender, _))) = (link::frame(message), self.connections.get(&id)) {
            _ = sender.send(frame.into());
        }
    }
}
