//! `PMIx_IOF_pull`: tools that get a copy of the ranks' output.
//!
//! All output passes the head, which copies that of the pulled jobs to the server on its own node.
//! The job never waits for a tool. A tool that falls far behind misses output, and is told so.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use rmaps::{DaemonId, JobId, Proc, RangeSet};

use super::outbox::{Call, Outbox, Peer};
use super::{Action, Client, Server, events};
use crate::bfrops::{Data, Packer, WireProc, code};
use crate::{Channel, Report, Status, ptl};

/// Each pull costs a copy of the output.
const MAX_PULLS: usize = 64;
const HEADS_NODE: DaemonId = DaemonId(0);
/// The events that tell a tool that it has missed output, and that a job's output is complete.
const OUTPUT_MISSED: i32 = -172;
const OUTPUT_COMPLETE: i32 = -173;

#[derive(Debug)]
struct Pull {
    peer: Peer,
    /// The tool's own number for the pull.
    id: i64,
    channels: u16,
    /// The namespace is kept, since a job's last output comes after the server has forgotten the job.
    jobs: BTreeMap<JobId, (String, RangeSet)>,
}

#[derive(Debug, Default)]
pub(super) struct Pulls(Vec<Pull>);

impl Pulls {
    /// Ends one pull of a client, or all.
    pub fn remove(&mut self, client: Client, id: Option<i64>, outbox: &mut Outbox) {
        let count = self.0.len();
        self.0.retain(|it| it.peer.client != client || id.is_some_and(|id| id != it.id));
        if self.0.len() < count {
            self.report(outbox);
        }
    }

    fn report(&self, outbox: &mut Outbox) {
        let jobs = BTreeSet::from_iter(self.0.iter().flat_map(|it| it.jobs.keys().copied()));
        outbox.report(Report::Pulled(jobs));
    }

    pub fn deliver(&self, proc: Proc, channel: Channel, bytes: &Bytes, outbox: &mut Outbox) {
        let bit: u16 = if channel == Channel::Stdout { 2 } else { 4 };
        for pull in self.0.iter().filter(|it| it.channels & bit != 0) {
            let wanted = pull.jobs.get(&proc.job).filter(|(_, ranks)| ranks.contains(proc.rank.0));
            let Some((namespace, _)) = wanted else { continue };
            let message = Packer::new(pull.peer.format)
                .item(code::PROC, &Data::proc(namespace, proc.rank.0))
                .number(code::UINT16, bit)
                .number(code::SIZE, pull.id)
                .infos(&[])
                .item(code::BYTE_OBJECT, &Data::Bytes(bytes.clone()))
                .finish();
            let frame = ptl::reply(ptl::Tag::OUTPUT, &message);
            outbox.actions.push_back(Action::Event(pull.peer.client, frame));
        }
    }

    pub fn complete(&mut self, job: JobId, outbox: &mut Outbox) {
        for pull in &mut self.0 {
            if let Some((namespace, _)) = pull.jobs.remove(&job) {
                events::tell(pull.peer, OUTPUT_COMPLETE, &namespace, outbox);
            }
        }
        self.0.retain(|pull| !pull.jobs.is_empty());
    }
}

impl Server {
    pub(super) fn pull(
        &mut self,
        call: Call,
        procs: &[WireProc],
        channels: u16,
        id: i64,
    ) -> Result<(), Status> {
        let is_with_head = self.jobs.values().all(|job| job.info.here.0 == HEADS_NODE);
        let refusal = match call.peer.proc.job {
            JobId::TOOLS if self.pulls.0.len() >= MAX_PULLS => {
                Some(format!("more than {MAX_PULLS} pulls of output"))
            }
            JobId::TOOLS if is_with_head => None,
            _ => Some("output without being a tool on the launcher's node".into()),
        };
        if let Some(what) = refusal {
            self.outbox.refuse(what);
            return Err(Status::NotSupported);
        }
        let named =
            |(job, ranks)| Some((job, (self.jobs.get(&job)?.info.namespace.clone(), ranks)));
        let jobs = BTreeMap::from_iter(self.resolve_all(procs)?.into_iter().filter_map(named));
        if jobs.is_empty() {
            return Err(Status::BadParameter);
        }
        self.pulls.0.push(Pull { peer: call.peer, id, channels, jobs });
        self.pulls.report(&mut self.outbox);
        self.outbox.reply(call, |reply| reply.status(Status::Success).number(code::SIZE, id));
        Ok(())
    }

    /// The driver has begun to leave out what [`Action::Event`] has for this client.
    pub fn handle_overflow(&mut self, client: Client) {
        let pull = self.pulls.0.iter().find(|it| it.peer.client == client);
        if let Some((peer, (namespace, _))) =
            pull.and_then(|it| Some((it.peer, it.jobs.values().next()?)))
        {
            events::tell(peer, OUTPUT_MISSED, namespace, &mut self.outbox);
            self.outbox.report(Report::SlowTool);
        }
    }
}
