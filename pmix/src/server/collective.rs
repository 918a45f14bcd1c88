//! Requests that several ranks make together: fences, connecting, and groups.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use rmaps::{JobId, Proc, RangeSet};

use super::Server;
use super::outbox::{Call, Caller};
use crate::bfrops::{Data, Format, Infos, Packer, WireProc, code};
use crate::fence::Record;
use crate::request::{EVERY_RANK, KNOWS_MEMBERS, LOCAL_RANKS};
use crate::{Fence, FenceData, Purpose, Release, Report, Status};

/// A rank in a fence.
#[derive(Debug)]
pub(super) struct Entrant {
    caller: Caller,
    collects: bool,
    /// Key-values for the other members of a group.
    brings: Bytes,
}

impl Entrant {
    pub fn plain(caller: Caller) -> Self {
        Self { caller, collects: false, brings: Bytes::new() }
    }

    pub fn is(&self, call: Call) -> bool {
        self.caller == Caller::Pmix(call)
    }
}

impl Server {
    pub(super) fn serve_collective(
        &mut self,
        call: Call,
        purpose: Purpose,
        procs: &[WireProc],
        options: &Infos,
    ) -> Result<(), Status> {
        let mut members = BTreeMap::<JobId, Vec<Range<u32>>>::new();
        for (namespace, rank) in procs {
            for (job, ranks) in self.resolve(namespace, *rank)? {
                members.entry(job).or_default().extend(ranks.ranges());
            }
        }
        let fence = Fence {
            purpose,
            members: members
                .into_iter()
                .map(|(job, ranges)| (job, RangeSet::from_iter(ranges)))
                .collect(),
        };
        if !fence.includes(call.peer.proc) {
            return Err(Status::BadParameter);
        }
        let brought = options
            .all("pmix.grp.info")
            .flat_map(|value| value.data.infos().0)
            .filter(|info| info.key != "pmix.procid");
        let brings = Packer::new(Format::V41).key_values(&Vec::from_iter(brought)).finish();
        self.enter(
            fence,
            Entrant { caller: Caller::Pmix(call), collects: options.flag("pmix.collect"), brings },
        );
        Ok(())
    }

    /// The ranks that a client's name stands for. The namespace may be a group's name.
    pub(super) fn resolve(
        &self,
        namespace: &[u8],
        rank: u32,
    ) -> Result<Vec<(JobId, RangeSet)>, Status> {
        if let Some(members) = self.groups.get(namespace) {
            let mut all = members
                .iter()
                .flat_map(|(job, ranks)| ranks.iter().map(|rank| (*job, (rank..rank + 1).into())));
            return if rank == EVERY_RANK {
                Ok(members.to_vec())
            } else {
                Ok(vec![all.nth(rank as usize).ok_or(Status::BadParameter)?])
            };
        }
        let job = self.job_named(namespace)?;
        let ranks = match rank {
            EVERY_RANK => (0..job.info.layout.size()).into(),
            _ if LOCAL_RANKS.contains(&rank) => job.stages.keys().map(|rank| rank.0).collect(),
            _ if rank < job.info.layout.size() => (rank..rank + 1).into(),
            _ => return Err(Status::BadParameter),
        };
        Ok(vec![(job.info.id, ranks)])
    }

    pub(super) fn enter(&mut self, fence: Fence, entrant: Entrant) {
        let proc = entrant.caller.proc();
        let jobs =
            || fence.members.iter().filter_map(|(job, ranks)| Some((self.jobs.get(job)?, ranks)));
        if jobs().any(|(job, ranks)| job.lost.iter().any(|rank| ranks.contains(rank.0))) {
            return self.outbox.conclude(entrant.caller, Status::ProcAborted);
        }
        let needed = || {
            jobs()
                .map(|(job, ranks)| job.stages.keys().filter(|rank| ranks.contains(rank.0)).count())
                .sum()
        };
        let round = self.fences.enter(&fence, proc, entrant, needed);
        if !round.is_full() {
            // Look for ended ranks only when a round starts. `handle_exit` reports later ones.
            let ended = jobs()
                .filter(|_| round.waiters.len() == 1)
                .flat_map(|(job, _)| job.ended.iter().map(|&rank| job.proc(rank)));
            return ended
                .filter(|&gone| gone != proc && fence.includes(gone))
                .for_each(|gone| self.outbox.report(Report::Awaited(gone)));
        }

        let brought = round.waiters.iter().filter(|(_, it)| !it.brings.is_empty());
        let mut records =
            Vec::from_iter(brought.map(|(&proc, it)| Record::Brought(proc, it.brings.clone())));
        let is_spread = jobs().any(|(job, _)| job.info.hosts.len() > 1 || job.stages.is_empty());
        let collects = is_spread && round.waiters.values().any(|it| it.collects);
        let size: usize =
            fence.members.iter().flat_map(|it| it.1.ranges()).map(|it| it.len()).sum();
        let is_too_large = jobs().any(|(job, _)| size > job.info.config.collected_ranks as usize);
        if collects && !is_too_large {
            let committed = |&proc: &Proc| {
                Some(Record::Committed(
                    proc,
                    self.jobs.get(&proc.job)?.store.own.get(&proc.rank)?.remote.clone(),
                ))
            };
            records.extend(round.waiters.keys().filter_map(committed));
        }
        for (id, _) in fence.members.iter().filter(|_| collects && is_too_large) {
            self.jobs.entry(*id).and_modify(|job| job.store.is_on_demand = true);
        }
        if let Some(job) = self.jobs.get_mut(&proc.job) {
            if fence.purpose == Purpose::Pmi {
                records.extend(job.pmi.puts.drain(..).filter(|_| is_spread));
            }
            self.outbox
                .report(Report::Enter(fence, FenceData::new(&records, job.info.config.compressor)));
        }
    }

    pub(super) fn release(&mut self, fence: &Fence, result: Result<Release, Status>) {
        let entrants = self.fences.release(fence);
        let Release { serial, contributions } = match result {
            Ok(release) if !entrants.is_empty() => release,
            Ok(_) => return,
            Err(status) => {
                return entrants.iter().for_each(|it| self.outbox.conclude(it.caller, status));
            }
        };
        for (id, ranks) in fence.members.iter() {
            // The participants may have committed anew.
            self.jobs
                .entry(*id)
                .and_modify(|job| job.store.copies.retain(|rank, _| !ranks.contains(rank.0)));
        }
        for record in contributions.iter().flat_map(FenceData::open) {
            let id = if let Record::Committed(proc, _) | Record::Brought(proc, _) = &record {
                proc.job
            } else {
                fence.members[0].0
            };
            let Some(job) = self.jobs.get_mut(&id) else { continue };
            match record {
                Record::Committed(proc, data) => job.store.copies.insert(proc.rank, data),
                Record::Brought(proc, data) => job.store.brought.insert((proc.rank, serial), data),
                Record::Put(key, value) => job.pmi.values.insert(key, value),
            };
        }
        match &fence.purpose {
            Purpose::Group(name) => _ = self.groups.insert(name.clone(), fence.members.clone()),
            Purpose::Ungroup(name) => _ = self.groups.remove(name),
            _ => {}
        }
        for Entrant { caller, .. } in entrants {
            match (caller, &fence.purpose) {
                (Caller::Pmix(call), Purpose::Connect) => self.reply_connected(call, fence),
                (Caller::Pmix(call), Purpose::Group(_)) => self.reply_grouped(call, fence, serial),
                _ => self.outbox.conclude(caller, Status::Success),
            }
        }
    }

    pub(super) fn fail_fences(&mut self, must_fail: impl Fn(&Fence) -> bool) {
        self.fences
            .abandon(must_fail)
            .iter()
            .for_each(|it| self.outbox.conclude(it.caller, Status::ProcAborted));
    }

    /// Open MPI never asks which ranks of another job are on its node, so it has to be told here.
    fn reply_connected(&mut self, call: Call, fence: &Fence) {
        let others = self
            .jobs
            .values_mut()
            .filter(|job| fence.spans(job.info.id) && job.info.id != call.peer.proc.job);
        let infos = others.map(|job| Data::Bytes(job.packed_info(call.peer.format)));
        self.outbox.reply(call, |reply| {
            infos.fold(reply.status(Status::Success), |reply, info| {
                reply.item(code::BYTE_OBJECT, &info)
            })
        });
    }

    fn reply_grouped(&mut self, call: Call, fence: &Fence, context: u64) {
        let jobs = fence
            .members
            .iter()
            .filter_map(|(job, ranks)| Some((&self.jobs.get(job)?.info.namespace, ranks)));
        let members = jobs
            .flat_map(|(namespace, ranks)| ranks.iter().map(|rank| Data::proc(namespace, rank)));
        self.outbox.reply(call, |reply| {
            reply.status(Status::Success);
            if call.peer.version >= KNOWS_MEMBERS {
                reply.array(code::PROC, &Vec::from_iter(members));
            }
            // From 6.0 on, a flag says that a context follows.
            if call.peer.version[0] >= 6 {
                reply.number(code::BOOL, true);
            }
            reply.number(code::SIZE, context as i64)
        });
    }
}
