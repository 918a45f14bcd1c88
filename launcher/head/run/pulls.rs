//! Copying the output of jobs to the PMIx tools that have pulled it. Those are on the head's node.

use std::collections::BTreeSet;

use pmix::{Channel, Order};
use protocol::{Output, RunDown, Stream};
use rmaps::JobId;

use super::jobs::Jobs;
use super::outbox::Outbox;
use crate::head::cluster::LOCAL;

#[derive(Debug, Default)]
pub struct Pulls {
    /// The jobs that some tool has pulled, and whose output is not complete.
    pub jobs: BTreeSet<JobId>,
}

impl Pulls {
    pub fn copy(&self, output: &Output, out: &mut Outbox) {
        if self.jobs.contains(&output.proc.job) {
            let channel =
                if output.stream == Stream::Stdout { Channel::Stdout } else { Channel::Stderr };
            let order = Order::Output(output.proc, channel, output.bytes.clone());
            out.send(LOCAL, RunDown::Server(order));
        }
    }

    /// Tells the tools of each job that has sent its last output.
    pub fn advance(&mut self, jobs: &Jobs, out: &mut Outbox) {
        for id in self.jobs.extract_if(.., |id| jobs.all.get(id).is_none_or(|job| job.is_done())) {
            out.send(LOCAL, RunDown::Server(Order::OutputComplete(id)));
        }
    }

    /// Closing the run disconnects the tools, so it must wait until the nodes have drained these jobs.
    pub fn awaits_drain(&self, jobs: &Jobs) -> bool {
        self.jobs.iter().filter_map(|id| jobs.all.get(id)).any(|job| job.daemons().next().is_some())
    }
}
