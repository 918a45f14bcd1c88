//! Holding a node's ranks for a debugger, in their init or at a point in the program.
//!
//! A rank is held in init by holding back the reply to its first request. That works alike for every
//! release of libpmix, and for PMI. For a hold in the program, the job's info asks the rank to stop.
//! It then raises the event "ready for the debugger", and waits for the event "release".

use std::time::Instant;

use rmaps::{JobId, RangeSet, Rank};

use super::events::{self, RELEASE};
use super::holding::{Holding, Stop};
use super::job::Job;
use super::outbox::{Outbox, Peer};
use super::{Action, Server};
use crate::bfrops::{Data, Infos, code};
use crate::hold::{LATE_AFTER, POINT_KEY};
use crate::{Hold, MissedHold, Report, Status};

impl Job {
    /// Holds the rank if this is the place for it, or else lets it go on.
    pub fn arrive(&mut self, rank: Rank, stop: Stop, outbox: &mut Outbox) {
        match &mut self.holding {
            Some(holding) if holding.is_at(&stop) => {
                holding.stops.entry(rank).or_default().push(stop);
                return self.check_held(outbox);
            }
            Some(holding) if matches!(stop, Stop::PmiInit(..)) && !holding.is_settled => {
                holding.settle();
                outbox.report(Report::MissedHold(self.info.id, MissedHold::SpeaksPmi));
            }
            _ => {}
        }
        self.resume(stop, outbox);
    }

    fn resume(&mut self, stop: Stop, outbox: &mut Outbox) {
        match stop {
            Stop::PmixInit(call) => {
                let packed = self.packed_info(call.peer.format);
                outbox.reply(call, |reply| reply.raw(&packed));
            }
            Stop::PmiInit(call, version) => outbox.answer_init(call, version),
            Stop::Point(peer, _) => events::tell(peer, RELEASE, &self.info.namespace, outbox),
        }
    }

    /// Tells the head, once, when each rank of this node is held or has ended.
    pub fn check_held(&mut self, outbox: &mut Outbox) {
        let Some(holding) = self.holding.as_mut().filter(|it| !it.is_settled) else { return };
        let is_gone = |rank| self.ended.contains(rank) || self.lost.contains(rank);
        if self.stages.keys().all(|rank| holding.holds(*rank) || is_gone(rank)) {
            holding.settle();
            outbox.actions.push_back(Action::Held(self.info.id));
        }
    }

    pub fn check_hold_of_ended(&mut self, rank: Rank, outbox: &mut Outbox) {
        let missed = self.holding.as_ref().filter(|it| !it.is_settled && !it.holds(rank));
        if let Some(Holding { place, .. }) = missed {
            outbox.report(Report::MissedHold(self.info.id, MissedHold::Ended(place.clone())));
        }
        self.check_held(outbox);
    }

    pub fn check_late(&mut self, now: Instant, outbox: &mut Outbox) {
        if let Some(Holding { place, late_at, .. }) = &mut self.holding
            && late_at.take_if(|due| *due <= now).is_some()
        {
            outbox.report(Report::MissedHold(self.info.id, MissedHold::Late(place.clone())));
        }
    }
}

impl Server {
    /// The job's ranks on this node are being started.
    pub fn handle_start(&mut self, id: JobId, now: Instant) {
        if let Some(holding) = self.jobs.get_mut(&id).and_then(|job| job.holding.as_mut()) {
            holding.late_at = Some(now + LATE_AFTER);
        }
    }

    /// Lets the job's held ranks go on. Those that have not stopped yet will not be held.
    pub fn handle_release(&mut self, id: JobId) {
        self.events.withdraw_ready(id);
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let stops = job.holding.take().into_iter().flat_map(|it| it.stops.into_values());
        stops.flatten().for_each(|stop| job.resume(stop, &mut self.outbox));
    }

    /// A rank has raised [`events::READY`]. Without `--stop-in-app` that is an event like any other.
    pub(super) fn stop_at_point(&mut self, peer: Peer, infos: &Infos) {
        let job = self.jobs.get_mut(&peer.proc.job);
        if let Some(job) = job.filter(|job| matches!(job.info.hold, Some(Hold::App(_)))) {
            let stop = Stop::Point(peer, infos.string(POINT_KEY));
            job.arrive(peer.proc.rank, stop, &mut self.outbox);
        }
    }

    /// A tool has raised [`RELEASE`]. Unless the event names ranks, it is for all jobs.
    pub(super) fn ask_for_release(&mut self, infos: &Infos) -> Result<(), Status> {
        let keys = ["pmix.evrange", "pmix.evproc", "pmix.evaffected"];
        let range = keys.into_iter().find_map(|key| infos.all(key).next());
        let procs = range.map(|value| match value.code {
            code::PROC => vec![value.data.wire_proc()],
            _ => value.data.parts().iter().map(Data::wire_proc).collect(),
        });
        let jobs = match procs {
            None => Vec::from_iter(self.jobs.keys().copied()),
            Some(procs) => {
                let named = self.resolve_all(&procs)?;
                let all = |id| self.jobs.get(id).map(|job| 0..job.info.layout.size());
                if named
                    .iter()
                    .any(|(id, ranks)| all(id).map(RangeSet::from).as_ref() != Some(ranks))
                {
                    self.outbox.refuse("the release of only some ranks of a job".into());
                    return Err(Status::NotSupported);
                }
                named.into_keys().collect()
            }
        };
        self.outbox.report(Report::ReleaseHeld(jobs));
        Ok(())
    }
}
