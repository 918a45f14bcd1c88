//! One node's server: its connections, and the job to which each belongs.

mod job;
mod pmi;
mod pmix;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ffi::OsString;
use std::net::SocketAddrV4;
use std::path::PathBuf;

use bytes::{Bytes, BytesMut};
use rmaps::{JobId, NodeId, Proc, Rank};
use serde::{Deserialize, Serialize};

use self::job::Job;
use crate::{Fence, JobInfo, Malformed, Record, Status, pmi1, ptl};

/// The release whose behaviour the server follows. Clients adapt to it.
const PMIX_VERSION: &str = "4.2.2";

/// A connection to the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Client {
    /// An accepted TCP connection, under any number that the driver never uses again.
    Pmix(u64),
    /// The socket that a rank inherited.
    Pmi(Proc),
}

/// What the server wants done, or wants known.
#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Reply(Client, Bytes),
    /// Close the connection, after the replies so far.
    Drop(Client),
    Abort {
        proc: Proc,
        code: i32,
        message: String,
    },
    /// Remove this when the job ends.
    Register(Cleanup, PathBuf),
    /// All of this node's participants are in the fence.
    Enter(JobId, Fence, Vec<Record>),
    /// A fence needs this rank, which has ended.
    Awaited(Proc),
    /// A rank has started PMI, so the job cannot finish unless all do. No barrier shows that: MPICH 5
    /// has none at its start, and then waits for the others in shared memory.
    NeedsAll(JobId),
    /// Pass this to [`Server::handle_peer`] on another node.
    Tell(JobId, NodeId, PeerMessage),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cleanup {
    File,
    Directory { recursive: bool },
}

/// From the server on one node to that on another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PeerMessage {
    /// Asks for a rank's data as soon as it has committed.
    Fetch { rank: Rank, from: NodeId },
    /// `None` if the rank ended without a commit.
    Fetched { rank: Rank, data: Option<Bytes> },
}

#[derive(Debug, Default)]
struct Connection {
    input: BytesMut,
    /// A PMIx client is anonymous until its hello.
    proc: Option<Proc>,
}

type Actions = VecDeque<Action>;

#[derive(Debug, Default)]
pub struct Server {
    jobs: BTreeMap<JobId, Job>,
    connections: HashMap<Client, Connection>,
    actions: Actions,
}

impl Server {
    pub fn add_job(&mut self, id: JobId, info: JobInfo) {
        self.jobs.insert(id, Job::new(id, info));
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn handle_bytes(&mut self, client: Client, bytes: &[u8]) {
        let mut connection = self.connections.remove(&client).unwrap_or_default();
        connection.input.extend_from_slice(bytes);
        match self.serve(client, &mut connection) {
            Ok(()) => _ = self.connections.insert(client, connection),
            Err(Malformed) => self.actions.push_back(Action::Drop(client)),
        }
    }

    pub fn handle_disconnect(&mut self, client: Client) {
        self.connections.remove(&client);
    }

    /// Whether the client has said which rank it is.
    pub fn knows(&self, client: Client) -> bool {
        self.connections.get(&client).is_some_and(|connection| connection.proc.is_some())
    }

    /// Notes that a rank has ended, and returns the stage that it had reached.
    pub fn handle_exit(&mut self, proc: Proc) -> Stage {
        let job = self.jobs.get_mut(&proc.job);
        job.map_or(Stage::Started, |job| job.handle_exit(proc.rank, &mut self.actions))
    }

    /// All nodes have entered the fence, with these records between them.
    pub fn handle_release(&mut self, job: JobId, fence: &Fence, records: &[Record]) {
        if let Some(job) = self.jobs.get_mut(&job) {
            job.handle_release(fence, records, &mut self.actions);
        }
    }

    /// Ranks have been asked to end, so those that aborted may go on to exit.
    pub fn handle_ending(&mut self) {
        self.actions.extend(self.jobs.values_mut().flat_map(|job| job.held.drain(..)));
    }

    pub fn handle_peer(&mut self, job: JobId, message: PeerMessage) {
        if let Some(job) = self.jobs.get_mut(&job) {
            job.handle_peer(message, &mut self.actions);
        }
    }

    fn serve(&mut self, client: Client, connection: &mut Connection) -> Result<(), Malformed> {
        let input = &mut connection.input;
        let proc = match (client, connection.proc) {
            (Client::Pmi(proc), _) | (_, Some(proc)) => proc,
            (Client::Pmix(_), None) => {
                let Some(hello) = ptl::take_hello(input)? else { return Ok(()) };
                let admitted = self.admit(ptl::Hello::parse(&hello)?);
                let reply = ptl::hello_reply(admitted.err().unwrap_or(Status::Success));
                self.actions.push_back(Action::Reply(client, reply));
                admitted.map_err(|_| Malformed)?
            }
        };
        connection.proc = Some(proc);
        let job = self.jobs.get_mut(&proc.job).ok_or(Malformed)?;
        match client {
            Client::Pmix(_) => {
                while let Some((tag, body)) = ptl::take_request(input)? {
                    job.serve_pmix(
                        proc.rank,
                        pmix::Caller { client, tag },
                        &body,
                        &mut self.actions,
                    );
                }
            }
            Client::Pmi(_) => {
                while let Some(message) = pmi1::take_message(input)? {
                    job.serve_pmi(proc.rank, &message, &mut self.actions)?;
                }
            }
        }
        Ok(())
    }

    fn admit(&mut self, hello: Option<ptl::Hello<'_>>) -> Result<Proc, Status> {
        let hello = hello.ok_or(Status::NotSupported)?;
        let job =
            self.jobs.values_mut().find(|job| job.info.namespace.as_bytes() == hello.namespace);
        let job = job.ok_or(Status::NotFound)?;
        if hello.format != job.info.config.format.as_bytes() {
            return Err(Status::NotSupported);
        }
        let rank = Rank(hello.rank);
        *job.stages.get_mut(&rank).ok_or(Status::NotFound)? = Stage::Initialized;
        Ok(job.proc(rank))
    }
}

/// How far a rank has come in either protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// It has not called on the server. It need not be an MPI program at all.
    Started,
    Initialized,
    Finalized,
}

impl JobInfo {
    /// How all ranks of the node find the server. Without an `address` there is only PMI.
    pub fn shared_variables(&self, address: Option<SocketAddrV4>) -> Vec<(&'static str, OsString)> {
        let mut variables = vec![
            ("PMI_SIZE", self.layout.size().to_string().into()),
            ("PMI_FD", pmi1::DESCRIPTOR.to_string().into()),
            ("PMIX_NAMESPACE", self.namespace.clone().into()),
            ("PMIX_HOSTNAME", self.hosts[self.node.index()].clone().into()),
            ("PMIX_VERSION", PMIX_VERSION.into()),
            ("PMIX_SECURITY_MODE", self.config.security.clone().into()),
            ("PMIX_GDS_MODULE", self.config.store.clone().into()),
            ("PMIX_BFROP_BUFFER_TYPE", "PMIX_BFROP_BUFFER_NON_DESC".into()),
            ("PMIX_SERVER_TMPDIR", self.session.clone().into()),
        ];
        // The suffix of the name selects the format. The value starts with the server's own name.
        let uri =
            |address| ("PMIX_SERVER_URI41", format!("prun.{};tcp4://{address}", self.node).into());
        variables.extend(address.map(uri));
        variables
    }

    pub fn own_variables(rank: Rank) -> [(&'static str, OsString); 2] {
        ["PMI_RANK", "PMIX_RANK"].map(|name| (name, rank.to_string().into()))
    }
}
