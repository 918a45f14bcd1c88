//! Serving PMIx requests.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytes::Bytes;
use rmaps::{Rank, Seat};

use super::job::{Asker, Job, Waiter};
use super::{Action, Actions, Cleanup, Client, PeerMessage, Stage};
use crate::bfrops::{Packer, WireProc};
use crate::request::{EVERY_RANK, LOCAL_RANKS, Options, Request};
use crate::{Fence, Protocol, Status, ptl};

/// Where the reply to one request goes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Caller {
    pub client: Client,
    pub tag: ptl::Tag,
}

impl Caller {
    fn reply(self, body: &[u8]) -> Action {
        Action::Reply(self.client, ptl::reply(self.tag, body))
    }

    pub fn status(self, status: Status) -> Action {
        self.reply(&Packer::default().one().signed(status as i64).0)
    }
}

impl Job {
    pub fn serve_pmix(&mut self, rank: Rank, caller: Caller, body: &[u8], actions: &mut Actions) {
        // A whole frame that we cannot read most likely holds a type that is not served.
        let status = match Request::parse(body).unwrap_or(Request::NotServed) {
            Request::JobInfo => {
                return actions
                    .push_back(caller.reply(self.packed_info.get_or_init(|| self.info.pack())));
            }
            Request::Abort { code, message } => {
                self.abort(rank, code, message, actions);
                return self.held.push(caller.status(Status::Success));
            }
            Request::Commit(committed) => {
                self.store.own.insert(rank, committed);
                self.answer_askers(rank, actions);
                Status::Success
            }
            Request::Fence { procs, options } => match self.fence_over(&procs) {
                Ok(fence) if fence.includes(rank) => {
                    let waiter = Waiter::Pmix { caller, collect: options.flag("pmix.collect") };
                    return self.enter(fence, rank, waiter, actions);
                }
                Ok(_) => Status::BadParameter,
                Err(status) => status,
            },
            Request::Get { target: (namespace, target), key, options } => {
                match self.info.layout.seat(Rank(target)).filter(|_| self.is_named(namespace)) {
                    Some(seat) => return self.get(seat, key, &options, caller, actions),
                    // The client already has all that we know of the job as a whole.
                    None => Status::NotFound,
                }
            }
            Request::Finalize => {
                self.stages.insert(rank, Stage::Finalized);
                Status::Success
            }
            // The server raises no event, but the same handlers catch those that the client's own
            // library raises. Open MPI 4 and 5 fail in MPI_Init if this is refused.
            Request::RegisterEvents => Status::Success,
            Request::DeregisterEvents => return,
            Request::JobControl(options) => register_cleanup(&options, actions),
            Request::NotServed => Status::NotSupported,
        };
        actions.push_back(caller.status(status));
    }

    fn is_named(&self, namespace: &[u8]) -> bool {
        namespace == self.info.namespace.as_bytes()
    }

    fn fence_over(&self, procs: &[WireProc<'_>]) -> Result<Fence, Status> {
        if !procs.iter().all(|(namespace, _)| self.is_named(namespace)) {
            return Err(Status::NotFound);
        }
        let size = self.info.layout.size();
        let mut listed: Vec<u32> = procs.iter().map(|&(_, rank)| rank).collect();
        listed.sort_unstable();
        listed.dedup();
        let mut ranks = Vec::new();
        for rank in listed {
            match rank {
                EVERY_RANK => return Ok(Fence { protocol: Protocol::Pmix, ranks: None }),
                _ if LOCAL_RANKS.contains(&rank) => ranks.extend(self.stages.keys()),
                _ if rank < size => ranks.push(Rank(rank)),
                _ => return Err(Status::BadParameter),
            }
        }
        ranks.sort_unstable();
        ranks.dedup();
        Ok(Fence {
            protocol: Protocol::Pmix,
            ranks: (ranks.len() < size as usize).then(|| ranks.into()),
        })
    }

    fn get(
        &mut self,
        target: Seat,
        key: &[u8],
        options: &Options<'_>,
        caller: Caller,
        actions: &mut Actions,
    ) {
        let is_local = target.node == self.info.node;
        let known = match is_local {
            true => self.store.own.get(&target.rank).map(|committed| &committed.local),
            false => self.store.copy_with(target.rank, key),
        };
        // Reserved keys are the launcher's to give, so there is no commit to wait for.
        let waits = !(key.starts_with(b"pmix") || options.flag("pmix.immediate"));
        if known.is_some() || !waits || self.ended.contains(&target.rank) {
            return actions.push_back(self.data_reply(caller, target, known));
        }
        let askers = self.askers.entry(target.rank).or_default();
        if !is_local && askers.is_empty() {
            let fetch = PeerMessage::Fetch { rank: target.rank, from: self.info.node };
            actions.push_back(Action::Tell(self.id, target.node, fetch));
        }
        askers.push(Asker::Rank(caller));
    }

    /// All that we have on a rank. The client looks for its key there, and may not find it.
    fn data_reply(&self, caller: Caller, target: Seat, data: Option<&Bytes>) -> Action {
        let mut blob = Packer::default();
        blob.one().string(self.info.namespace.as_bytes()).unsigned(target.rank.0);
        blob.key_values(&self.info.place(target)).raw(data.map_or(&[], |data| data));
        caller.reply(&Packer::default().one().signed(Status::Success as i64).one().bytes(&blob.0).0)
    }

    /// Answers those who wait for a rank's data, now that it is here or will never come.
    pub fn answer_askers(&mut self, rank: Rank, actions: &mut Actions) {
        let (Some(askers), Some(seat)) = (self.askers.remove(&rank), self.info.layout.seat(rank))
        else {
            return;
        };
        let own = self.store.own.get(&rank);
        for asker in askers {
            actions.push_back(match asker {
                Asker::Rank(caller) => self.data_reply(
                    caller,
                    seat,
                    own.map(|own| &own.local).or(self.store.copies.get(&rank)),
                ),
                Asker::Node(node) => Action::Tell(
                    self.id,
                    node,
                    PeerMessage::Fetched { rank, data: own.map(|own| own.remote.clone()) },
                ),
            });
        }
    }

    pub fn handle_peer(&mut self, message: PeerMessage, actions: &mut Actions) {
        match message {
            PeerMessage::Fetch { rank, from } => {
                self.askers.entry(rank).or_default().push(Asker::Node(from));
                if self.store.own.contains_key(&rank) || self.ended.contains(&rank) {
                    self.answer_askers(rank, actions);
                }
            }
            PeerMessage::Fetched { rank, data } => {
                self.store.copies.extend(data.map(|data| (rank, data)));
                self.answer_askers(rank, actions);
            }
        }
    }
}

/// The one kind of job control that is served. Open MPI registers its shared memory this way.
fn register_cleanup(options: &Options<'_>, actions: &mut Actions) -> Status {
    // Each of these spares something. Ignoring one would remove more than was asked.
    let spares =
        options.flag("pmix.clnup.empty") || options.list("pmix.clnup.ignore").next().is_some();
    let spares = spares || options.flag("pmix.clnup.lvtop");
    let directory = Cleanup::Directory { recursive: options.flag("pmix.clnup.recurse") };
    let files = options.list("pmix.reg.cleanup").map(|path| (Cleanup::File, path));
    let directories = options.list("pmix.reg.cleanupdir").map(|path| (directory, path));
    let paths: Vec<_> = files
        .chain(directories)
        .map(|(kind, path)| (kind, Path::new(OsStr::from_bytes(path))))
        .collect();
    if paths.is_empty() || (spares && paths.iter().any(|&(kind, _)| kind == directory)) {
        return Status::NotSupported;
    }
    // We do not know the client's directory.
    if paths.iter().any(|(_, path)| path.is_relative()) {
        return Status::BadParameter;
    }
    actions.extend(paths.into_iter().map(|(kind, path)| Action::Register(kind, path.to_owned())));
    Status::Success
}
