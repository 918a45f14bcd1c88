//! One node's server: its connections, and the rank behind each.

mod collective;
mod control;
mod data;
mod events;
mod holding;
mod holds;
mod host_requests;
mod job;
mod other_jobs;
mod outbox;
mod pmi;
mod pmix;
mod pulls;
mod resolve;
mod spawn;
#[cfg(test)]
mod tests;
mod tools;
mod topology;
mod tuning;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use rmaps::{JobId, Proc, RangeSet, Rank};
use serde::{Deserialize, Serialize};

use self::collective::Entrant;
use self::events::Events;
use self::host_requests::HostRequests;
use self::job::Job;
use self::outbox::{Call, Outbox, PMIX_REQUEST_COST, Peer};
use self::pulls::Pulls;
pub use self::tools::rendezvous;
use self::topology::Topology;
pub use self::topology::TopologyXml;
use crate::bfrops::Format;
use crate::fence::Fences;
use crate::{Fate, Fence, JobInfo, Malformed, Order, Report, Status, Watch, ptl};

/// A connection to the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Client {
    /// An accepted TCP connection, under any number that the driver never uses again.
    Pmix(u64),
    /// The socket that a rank inherited.
    Pmi(Proc),
}

/// What the server asks its driver to do.
#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Reply(Client, Bytes),
    /// Like a reply, but the client has not asked for it. It may be left out if the client does not read.
    Event(Client, Bytes),
    /// Read the client's next piece of input, once the replies so far are written. The first piece
    /// needs no such permission.
    Read(Client),
    /// Close the connection, after the replies so far.
    Drop(Client),
    /// Make a rank's own directory, before the replies that follow.
    MakeDirectory(PathBuf),
    /// Remove this when the run ends.
    Register(Cleanup, PathBuf),
    /// Answer with [`Server::handle_topology`].
    DescribeTopology,
    Report(Report),
    /// Start a sensor. When it trips, call [`Server::alert`].
    Watch(Proc, Watch),
    /// Stop the rank's sensor with this id, or all that it asked for.
    Unwatch(Proc, Option<Bytes>),
    Heartbeat(Proc),
    /// Each of the job's ranks on this node is held in init or in the program, or has ended.
    Held(JobId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cleanup {
    File,
    Directory { recursive: bool },
}

/// How far a rank has come in any protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stage {
    /// It has not contacted the server. It need not be an MPI program at all.
    Started,
    Initialized,
    Finalized,
}

/// What a rank that has not ended is doing, as far as the server can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Activity {
    InFence,
    /// It waits for another rank's data, or for a published name.
    Waiting,
    Unconnected,
    Running,
    Finalized,
    /// It waits for a debugger, in init or in the program.
    Held,
}

#[derive(Debug, Default)]
struct Connection {
    input: BytesMut,
    /// A PMIx client is anonymous until its hello.
    peer: Option<Peer>,
    pmi: pmi::Session,
}

#[derive(Debug, Default)]
pub struct Server {
    jobs: BTreeMap<JobId, Job>,
    connections: HashMap<Client, Connection>,
    fences: Fences<Entrant>,
    groups: HashMap<Bytes, Arc<[(JobId, RangeSet)]>>,
    host_requests: HostRequests,
    events: Events,
    pulls: Pulls,
    topology: Topology,
    /// The callers of abort. While they wait, they cannot make other ranks fail.
    aborting: Vec<Call>,
    /// The namespace of each connected tool.
    tools: HashMap<Client, String>,
    tools_admitted: u32,
    /// The requests that wait for the head to describe a job.
    deferred: Vec<other_jobs::Deferred>,
    outbox: Outbox,
}

impl Server {
    pub fn add_job(&mut self, info: JobInfo) {
        self.jobs.insert(info.id, Job::new(info));
    }

    pub fn set_endpoints(&mut self, job: JobId, endpoints: Option<Arc<pnet::Endpoints>>) {
        self.jobs.entry(job).and_modify(|job| job.info.endpoints = endpoints);
    }

    /// This node's ranks that have not ended, and the fences that some of them are in.
    pub fn activities(&self) -> (Vec<(Proc, Activity)>, Vec<Fence>) {
        let (fences, entrants) = self.fences.open();
        let askers = self.jobs.values().flat_map(Job::waiting).chain(self.host_requests.waiting());
        let askers = HashSet::<Proc>::from_iter(askers);
        let living = self.jobs.values().flat_map(|job| {
            job.stages
                .iter()
                .filter(|(rank, _)| !job.ended.contains(rank))
                .map(|(&rank, &stage)| (job.proc(rank), stage))
        });
        let is_held = |proc: Proc| {
            self.jobs[&proc.job].holding.as_ref().is_some_and(|it| it.holds(proc.rank))
        };
        let activity = |proc, stage| match stage {
            _ if is_held(proc) => Activity::Held,
            _ if entrants.contains(&proc) => Activity::InFence,
            _ if askers.contains(&proc) => Activity::Waiting,
            Stage::Started => Activity::Unconnected,
            Stage::Initialized => Activity::Running,
            Stage::Finalized => Activity::Finalized,
        };
        (living.map(|(proc, stage)| (proc, activity(proc, stage))).collect(), fences)
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.outbox.actions.pop_front()
    }

    /// When to call [`Self::handle_timeout`].
    pub fn poll_timeout(&self) -> Option<Instant> {
        let held = self.jobs.values().filter_map(|job| job.held.as_ref()).map(|(_, until)| until);
        let late = self.jobs.values().filter_map(|job| job.holding.as_ref()?.late_at.as_ref());
        self.outbox.deadlines.values().chain(held).chain(late).min().copied()
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        for job in self.jobs.values_mut() {
            job.release_commits(now, &mut self.outbox);
            job.check_late(now, &mut self.outbox);
        }
        for (call, _) in
            Vec::from_iter(self.outbox.deadlines.extract_if(|_, deadline| *deadline <= now))
        {
            match self.fences.withdraw(|entrant| entrant.is(call)) {
                Some(fence) => self.outbox.report(Report::Withdraw(fence)),
                None => {
                    self.jobs.values_mut().for_each(|job| job.forget_asker(call));
                    self.deferred.retain(|it| it.call != call);
                    self.host_requests.abandon(call, &mut self.outbox);
                    self.outbox.status(call, Status::Timeout);
                }
            }
        }
    }

    /// Serves all whole requests in a piece of input. Keep the pieces small: the limit on a client's
    /// open requests is checked only between them.
    pub fn handle_bytes(&mut self, client: Client, bytes: &[u8], now: Instant) {
        let mut connection = self.connections.remove(&client).unwrap_or_default();
        connection.input.extend_from_slice(bytes);
        let served = match client {
            Client::Pmix(_) => self.read_pmix(client, &mut connection, now),
            Client::Pmi(proc) => self.read_pmi(proc, &mut connection.input, &mut connection.pmi),
        };
        match served {
            Ok(()) => {
                self.connections.insert(client, connection);
                self.outbox.read_on(client);
            }
            Err(Malformed) => self.outbox.actions.push_back(Action::Drop(client)),
        }
    }

    pub fn handle_disconnect(&mut self, client: Client) {
        self.connections.remove(&client);
        self.tools.remove(&client);
        self.outbox.forget(client);
        self.events.forget(client);
        self.pulls.remove(client, None, &mut self.outbox);
    }

    /// Whether the client has said which rank it is.
    pub fn knows(&self, client: Client) -> bool {
        self.connections.get(&client).is_some_and(|connection| connection.peer.is_some())
    }

    /// Notes that a rank of this node has ended, and returns the stage that it had reached.
    pub fn handle_exit(&mut self, proc: Proc) -> Stage {
        let Some(job) = self.jobs.get_mut(&proc.job) else { return Stage::Started };
        job.ended.insert(proc.rank);
        job.check_hold_of_ended(proc.rank, &mut self.outbox);
        job.answer_askers(proc.rank, &mut self.outbox);
        if self.fences.waits_for(proc) {
            self.outbox.report(Report::Awaited(proc));
        }
        job.stages.get(&proc.rank).copied().unwrap_or(Stage::Started)
    }

    /// Ranks have been asked to end, so those that aborted may go on to exit. Held ranks stay held.
    pub fn handle_ending(&mut self) {
        self.jobs.values_mut().flat_map(|job| &mut job.holding).for_each(|it| it.settle());
        self.aborting.drain(..).for_each(|call| self.outbox.status(call, Status::Success));
    }

    pub fn handle_order(&mut self, order: Order, now: Instant) {
        match order {
            Order::Release(fence, result) => self.release(&fence, result),
            Order::Peer(message) => self.handle_peer(message),
            Order::Answer(id, answer) => self.host_requests.answer(id, answer, &mut self.outbox),
            Order::Introduced(namespace) => self.resume_deferred(&namespace, now),
            Order::Event(event) => {
                self.raise(&event);
                self.host_requests.confirm(&event, &mut self.outbox);
            }
            Order::Ended(proc, fate) => {
                let Some(job) = self.jobs.get_mut(&proc.job) else { return };
                self.events.ended(job, proc.rank, fate, &mut self.outbox);
                if let Fate::Failed(_) = fate {
                    job.lost.insert(proc.rank);
                    job.check_held(&mut self.outbox);
                    job.answer_askers(proc.rank, &mut self.outbox);
                    self.fail_fences(|fence| fence.includes(proc));
                }
            }
            Order::Forget(id) => {
                let Some(mut job) = self.jobs.remove(&id) else { return };
                job.dismiss_askers(&mut self.outbox);
                self.events.job_ended(&job, &mut self.outbox);
                self.groups.retain(|_, members| members.iter().all(|&(member, _)| member != id));
                self.host_requests.forget(id);
                self.fail_fences(|fence| fence.spans(id));
            }
            Order::ReadyForDebugger(id) => self
                .jobs
                .get(&id)
                .into_iter()
                .for_each(|it| self.events.ready(it, &mut self.outbox)),
            Order::Output(proc, channel, bytes) => {
                self.pulls.deliver(proc, channel, &bytes, &mut self.outbox)
            }
            Order::OutputComplete(id) => self.pulls.complete(id, &mut self.outbox),
        }
    }

    fn read_pmix(
        &mut self,
        client: Client,
        connection: &mut Connection,
        now: Instant,
    ) -> Result<(), Malformed> {
        let peer = match connection.peer {
            Some(peer) => peer,
            None => {
                let Some(hello) = ptl::take_hello(&mut connection.input)? else { return Ok(()) };
                let admitted = match ptl::Hello::parse(&hello)? {
                    Some(hello) if hello.is_tool => self.admit_tool(client, &hello),
                    Some(hello) => self
                        .admit(client, &hello)
                        .map(|peer| (peer, ptl::hello_reply(Status::Success))),
                    None => Err(Status::NotSupported),
                };
                self.outbox.send(
                    client,
                    admitted.clone().map_or_else(ptl::hello_reply, |(_, reply)| reply),
                );
                *connection.peer.insert(admitted.map_err(|_| Malformed)?.0)
            }
        };
        while let Some((tag, body)) = ptl::take_request(&mut connection.input)? {
            if tag.is_request() {
                let cost = self.outbox.charge(client, body.len() + PMIX_REQUEST_COST);
                self.serve_pmix(Call { peer, tag, cost }, &body, now);
            } else if tag == ptl::Tag::HEARTBEAT {
                self.outbox.actions.push_back(Action::Heartbeat(peer.proc));
            }
        }
        Ok(())
    }

    fn admit(&mut self, client: Client, hello: &ptl::Hello<'_>) -> Result<Peer, Status> {
        let (namespace, rank) = hello.name.ok_or(Status::NotFound)?;
        let proc = Proc { job: self.job_named(namespace)?.info.id, rank: Rank(rank) };
        let job = self.jobs.get_mut(&proc.job).ok_or(Status::NotFound)?;
        let stage = job.stages.get_mut(&proc.rank).ok_or(Status::NotFound)?;
        let refused =
            match Format::named(hello.format).filter(|it| job.info.config.formats.contains(it)) {
                _ if hello.is_described => "fully described buffers".to_owned(),
                None => format!("the format {}", hello.format.escape_ascii()),
                Some(format) => {
                    *stage = Stage::Initialized;
                    return Ok(Peer { client, proc, format, version: hello.version });
                }
            };
        self.outbox.report(Report::UnservedProtocol(proc, refused));
        Err(Status::NotSupported)
    }

    fn job_named(&self, namespace: &[u8]) -> Result<&Job, Status> {
        self.jobs
            .values()
            .find(|job| job.info.namespace.as_bytes() == namespace)
            .ok_or(Status::NotFound)
    }
}
