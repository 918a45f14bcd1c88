//! Getting what a rank has committed, from this node or another, and what is known of a job.

use bytes::Bytes;
use rmaps::{Proc, Rank, RankLocation};

use super::job::Job;
use super::outbox::{Asker, Call, Caller, Outbox, about};
use super::{Server, resolve, topology};
use crate::bfrops::{Format, Info, Infos, Unpacker, Value, WireProc, code, info};
use crate::fence::Record;
use crate::request::EVERY_RANK;
use crate::{FenceData, PeerMessage, Report, Status, Wanted};

const CONTEXT_KEY: &str = "pmix.grp.ctxid";
/// The flag of an attribute that tells values of one key apart.
const QUALIFIER: u32 = 8;

impl Server {
    pub(super) fn get(
        &mut self,
        call: Call,
        (namespace, rank): WireProc,
        key: &[u8],
        options: &Infos,
    ) -> Result<(), Status> {
        let is_own_job =
            self.job_named(&namespace).is_ok_and(|it| it.info.id == call.peer.proc.job);
        if rank >= EVERY_RANK && is_own_job && resolve::KEYS.contains(&key) {
            return self.get_nodes(call, &namespace);
        }
        if rank == EVERY_RANK {
            return self.get_of_job(call, &namespace, key);
        }
        let (job, location, outbox) = self.location(&namespace, rank)?;
        if let Some(context) = options.number(CONTEXT_KEY) {
            return job.get_brought(call, location, context, outbox);
        }
        let wants_newest = options.flag("pmix.get.refresh");
        let is_known = job.store.has(location.rank, key) && !wants_newest;
        // The caller may count on a fence that has not collected the data after all.
        let is_uncollected = job.store.is_on_demand && !job.store.has(location.rank, b"");
        let is_immediate = options.flag("pmix.immediate");
        // Reserved keys come from the launcher, so there is no commit to wait for.
        let cannot_wait = key.starts_with(b"pmix")
            || (is_immediate && !is_uncollected)
            || job.proc(location.rank) == call.peer.proc;
        // Without a time-out a later commit is not waited for. Open MPI asks for keys that never come.
        let waits_for_key = outbox.deadlines.contains_key(&call) && !job.store.is_open_mpis;
        match is_known || cannot_wait {
            true => job.answer(Asker::Get(call), Wanted::default(), location, outbox),
            false => {
                let key =
                    Bytes::copy_from_slice(if wants_newest && !waits_for_key { b"" } else { key });
                job.wait_for(
                    location,
                    Asker::Get(call),
                    Wanted { key, waits_for_key, is_immediate },
                    outbox,
                )
            }
        }
        Ok(())
    }

    pub(super) fn refresh(
        &mut self,
        call: Call,
        (namespace, rank): WireProc,
    ) -> Result<(), Status> {
        let (job, location, outbox) = self.location(&namespace, rank)?;
        job.wait_for(location, Asker::Refresh(call), Wanted::default(), outbox);
        Ok(())
    }

    fn location(
        &mut self,
        namespace: &[u8],
        rank: u32,
    ) -> Result<(&mut Job, RankLocation, &mut Outbox), Status> {
        let found = self.resolve(namespace, rank).ok().and_then(|mut members| {
            let (id, ranks) = members.pop()?;
            let job = self.jobs.get_mut(&id)?;
            Some((job.info.layout.location(Rank(ranks.iter().next()?))?, job))
        });
        found.map(|(location, job)| (job, location, &mut self.outbox)).ok_or(Status::NotFound)
    }

    fn get_of_job(&mut self, call: Call, namespace: &[u8], key: &[u8]) -> Result<(), Status> {
        let job = &self.job_named(namespace)?.info;
        if job.id != call.peer.proc.job {
            let (namespace, (whole, ranks)) = (job.namespace.clone(), job.describe());
            let all = [(EVERY_RANK, whole)]
                .into_iter()
                .chain(ranks.into_iter().map(|(rank, keys)| (rank.0, keys)));
            self.outbox.reply(call, |reply| {
                all.fold(reply.status(Status::Success), |reply, (rank, keys)| {
                    about(reply, &namespace, rank, &keys, &[])
                })
            });
            return Ok(());
        }
        // The client already has all else that we know of its own job as a whole.
        if key != topology::PMIX_KEY.as_bytes() {
            return Err(Status::NotFound);
        }
        self.tell_topology(Caller::Pmix(call));
        Ok(())
    }

    pub(super) fn handle_peer(&mut self, message: PeerMessage) {
        let (PeerMessage::Fetch { proc, .. } | PeerMessage::Fetched(proc, ..)) = message;
        // A job that is forgotten here is forgotten by the asker too.
        let Some(job) = self.jobs.get_mut(&proc.job) else { return };
        match (message, job.info.layout.location(proc.rank)) {
            (PeerMessage::Fetch { from, wanted, .. }, Some(location)) => {
                job.wait_for(location, Asker::Node(from), wanted, &mut self.outbox)
            }
            (PeerMessage::Fetched(_, wanted, contribution), Some(_)) => {
                if let Some(Record::Committed(_, data)) =
                    contribution.and_then(|it| it.open().pop())
                {
                    job.store.copies.insert(proc.rank, data);
                }
                job.answer_those(proc.rank, |_, it| *it == wanted, &mut self.outbox);
            }
            (_, None) => {}
        }
    }
}

impl Job {
    /// Answers once the rank has committed what is wanted, or has ended.
    fn wait_for(
        &mut self,
        location: RankLocation,
        asker: Asker,
        wanted: Wanted,
        outbox: &mut Outbox,
    ) {
        let (rank, is_here) = (location.rank, self.stages.contains_key(&location.rank));
        if (is_here && (wanted.is_immediate || self.store.has(rank, wanted.awaited_key())))
            || self.ended.contains(&rank)
            || self.lost.contains(&rank)
        {
            return self.answer(asker, wanted, location, outbox);
        }
        let (proc, askers) = (self.proc(rank), self.askers.entry(rank).or_default());
        if !is_here && askers.iter().all(|(_, it)| *it != wanted) {
            let fetch = PeerMessage::Fetch { proc, from: self.info.here.0, wanted: wanted.clone() };
            outbox.report(Report::Tell(self.info.daemons[location.node.index()], fetch));
        }
        let entry = (asker, wanted);
        askers.extend((!askers.contains(&entry)).then_some(entry));
    }

    /// Answers all who wait for the rank, since no more of its data will come.
    pub fn answer_askers(&mut self, rank: Rank, outbox: &mut Outbox) {
        self.answer_those(rank, |_, _| true, outbox);
    }

    /// Answers those for whom `is_due` holds.
    pub fn answer_those(
        &mut self,
        rank: Rank,
        is_due: impl Fn(&Self, &Wanted) -> bool,
        outbox: &mut Outbox,
    ) {
        let (Some(askers), Some(location)) =
            (self.askers.remove(&rank), self.info.layout.location(rank))
        else {
            return;
        };
        let (due, rest): (Vec<_>, Vec<_>) =
            askers.into_iter().partition(|(_, wanted)| is_due(self, wanted));
        self.askers.extend((!rest.is_empty()).then_some((rank, rest)));
        due.into_iter().for_each(|(asker, wanted)| self.answer(asker, wanted, location, outbox));
    }

    pub fn dismiss_askers(&mut self, outbox: &mut Outbox) {
        Vec::from_iter(self.askers.keys().copied())
            .into_iter()
            .for_each(|rank| self.answer_askers(rank, outbox));
    }

    /// This node's ranks that wait for the data of one of this job's.
    pub fn waiting(&self) -> impl Iterator<Item = Proc> {
        let in_pmix = self.askers.values().flatten().filter_map(|(asker, _)| match asker {
            Asker::Get(call) | Asker::Refresh(call) => Some(call.peer.proc),
            Asker::Node(..) => None,
        });
        in_pmix.chain(self.pmi.waiting.iter().map(|(_, call)| call.proc))
    }

    pub fn forget_asker(&mut self, call: Call) {
        self.askers
            .values_mut()
            .for_each(|askers| askers.retain(|(it, _)| *it != Asker::Get(call)));
    }

    /// Replies with all that we have on a rank. The client looks for its key there, and may not find it.
    fn answer(
        &mut self,
        asker: Asker,
        wanted: Wanted,
        location: RankLocation,
        outbox: &mut Outbox,
    ) {
        let neighbours = if let Asker::Get(call) = asker {
            self.neighbours_for(call, location)
        } else {
            Vec::new()
        };
        let (proc, own) = (self.proc(location.rank), self.store.own.get(&location.rank));
        let data = |call: Call, rank: Rank| {
            let data =
                self.store.own.get(&rank).map(|own| &own.local).or(self.store.copies.get(&rank));
            data.and_then(|data| Format::V41.translate(data.clone(), call.peer.format).ok())
                .unwrap_or_default()
        };
        match asker {
            Asker::Get(call) => outbox.reply(call, |reply| {
                let namespace = &self.info.namespace;
                about(
                    reply.status(Status::Success),
                    namespace,
                    location.rank.0,
                    &self.info.place(location),
                    &data(call, location.rank),
                );
                neighbours.iter().fold(reply, |reply, &rank| {
                    about(reply, namespace, rank.0, &[], &data(call, rank))
                })
            }),
            Asker::Refresh(call) => outbox
                .reply(call, |reply| reply.status(Status::Success).raw(&data(call, location.rank))),
            Asker::Node(daemon) => {
                let contribution = own.and_then(|own| {
                    FenceData::new(
                        &[Record::Committed(proc, own.remote.clone())],
                        self.info.config.compressor,
                    )
                });
                outbox
                    .report(Report::Tell(daemon, PeerMessage::Fetched(proc, wanted, contribution)));
            }
        }
    }

    /// From 5.0.7 on, Open MPI's sessions find a peer's own number for a communicator this way.
    fn get_brought(
        &self,
        call: Call,
        location: RankLocation,
        context: i64,
        outbox: &mut Outbox,
    ) -> Result<(), Status> {
        let brought =
            self.store.brought.get(&(location.rank, context as u64)).ok_or(Status::NotFound)?;
        let qualifier =
            Info { flags: QUALIFIER, ..info(CONTEXT_KEY, Value::number(code::SIZE, context)) };
        let pairs = Unpacker::new(Format::V41, brought).key_values().unwrap_or_default();
        let keys = Vec::from_iter(
            pairs
                .into_iter()
                .map(|pair| info("pmix.qual.val", Value::infos([pair, qualifier.clone()]))),
        );
        outbox.reply(call, |reply| {
            about(reply.status(Status::Success), &self.info.namespace, location.rank.0, &keys, &[])
        });
        Ok(())
    }
}
