//! The set's side: its socket, and the connections of jobs.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use daemon::link;
use daemon::protocol::{DaemonId, Down};
use nix::sys::signal::{Signal::SIGTERM, kill};
use nix::unistd::Pid;
use rmaps::Object;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::spawn_local;

use super::slots::Slots;
use super::{Description, Error, Member, Opening, READY, Reply, Request};
use crate::control::socket::{self, Address};
use crate::head::{LOCAL, Node};

/// How long a set that is to stop waits for its jobs. That is more than their default grace.
const PATIENCE: Duration = Duration::from_secs(15);
const READ_SIZE: usize = 16 << 10;

/// Something on the connection with a number.
pub enum Call {
    /// Each piece that is sent goes to the connection as it is.
    Visit(UnboundedSender<Bytes>, Option<Pid>),
    Tunnel(usize, UnboundedSender<Bytes>),
    Request(Request),
    Bytes(Bytes),
    Closed,
}

pub struct Server {
    description: Description,
    daemons: Vec<DaemonId>,
    slots: Slots,
    /// A tunnel has a daemon.
    connections: HashMap<u64, (UnboundedSender<Bytes>, Option<DaemonId>)>,
    visitors: HashMap<u64, Pid>,
    /// Until when its jobs may take to end, once the set is to stop.
    stopping: Option<Instant>,
    /// Nobody calls there. It keeps a second set from taking the name.
    _name: UnixListener,
}

impl Server {
    /// Starts to listen, and says so to `prun-ctl`.
    pub fn open(
        name: &str,
        allocation: Option<String>,
        nodes: Vec<Node>,
        address: &Address,
        tell: impl Fn(u64, Call) + Clone + 'static,
    ) -> io::Result<Self> {
        let listener = address.listen()?;
        spawn_local(async move {
            for id in 0.. {
                let (stream, tell) = (socket::accept(&listener).await, tell.clone());
                spawn_local(async move {
                    _ = carry(stream, |call| tell(id, call)).await;
                    tell(id, Call::Closed);
                });
            }
        });
        let name = if name.is_empty() { address.pid.to_string() } else { name.into() };
        let claimed =
            socket::claim_name(&name).map_err(|_| io::Error::other(Error::Taken(name.clone())))?;
        writeln!(io::stdout(), "{READY}{name}")?;
        let member = |Node { daemon, listed, topology, .. }: &Node| Member {
            slots: listed.host.slots.stated().unwrap_or(topology.count(Object::Core)),
            host: listed.host.clone(),
            topology: topology.clone(),
            is_launchers: *daemon == LOCAL,
        };
        Ok(Self {
            description: Description {
                name,
                allocation,
                members: nodes.iter().map(member).collect(),
                running: 0,
                waiting: 0,
            },
            daemons: nodes.iter().map(|node| node.daemon).collect(),
            slots: Slots::new(nodes.len()),
            connections: HashMap::new(),
            visitors: HashMap::new(),
            stopping: None,
            _name: claimed,
        })
    }

    /// Returns what a daemon must hear of it.
    pub fn handle(&mut self, id: u64, call: Call) -> Option<(DaemonId, Down)> {
        match call {
            Call::Visit(sender, pid) => {
                self.visitors.extend(pid.map(|pid| (id, pid)));
                self.connections.insert(id, (sender, None));
                (self.description.running, self.description.waiting) = self.slots.counts();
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
                let jobs = self.visitors.iter().filter(|(id, _)| self.slots.knows(**id));
                jobs.for_each(|(_, &pid)| _ = kill(pid, SIGTERM));
            }
            Call::Tunnel(..) => {}
            Call::Bytes(bytes) => {
                return Some((self.connections.get(&id)?.1?, Down::Tunnel(id, Some(bytes))));
            }
            Call::Closed => {
                self.slots.leave(id);
                self.visitors.remove(&id);
                return Some((self.connections.remove(&id)?.1?, Down::Tunnel(id, None)));
            }
        }
        None
    }

    /// From a job's daemon.
    pub fn pass_up(&mut self, id: u64, bytes: Option<Bytes>) -> Option<(DaemonId, Down)> {
        let Some(bytes) = bytes else { return self.handle(id, Call::Closed) };
        _ = self.connections.get(&id)?.0.send(bytes);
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
            .take_if(|deadline| *deadline <= now || self.slots.counts() == (0, 0))
            .is_some()
    }

    fn send(&self, id: u64, message: &impl serde::Serialize) {
        let mut frame = Vec::new();
        if let (Ok(()), Some((sender, _))) =
            (link::encode(message, &mut frame), self.connections.get(&id))
        {
            _ = sender.send(frame.into());
        }
    }
}

async fn carry(stream: UnixStream, tell: impl Fn(Call)) -> io::Result<()> {
    let pid = stream.peer_cred()?.pid().filter(|&it| it > 0).map(Pid::from_raw);
    let (mut reader, mut writer) = stream.into_split();
    let (sender, mut pieces) = mpsc::unbounded_channel::<Bytes>();
    let receive = async {
        match link::receive_one(&mut reader).await? {
            Some(Opening::Tunnel(member)) => tell(Call::Tunnel(member, sender)),
            _ => {
                tell(Call::Visit(sender, pid));
                return link::receive(reader, |request| tell(Call::Request(request))).await;
            }
        }
        let mut buffer = BytesMut::with_capacity(READ_SIZE);
        while reader.read_buf(&mut buffer).await? > 0 {
            tell(Call::Bytes(Bytes::copy_from_slice(&buffer)));
            buffer.clear();
        }
        Ok(())
    };
    let send = async {
        while let Some(piece) = pieces.recv().await {
            writer.write_all(&piece).await?;
        }
        Ok(())
    };
    tokio::select! {
        received = receive => received,
        sent = send => sent,
    }
}
