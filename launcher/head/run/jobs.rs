//! The jobs of one run, and the fences among their ranks. One fence can span several jobs.

use std::collections::BTreeMap;

use bytes::Bytes;
use pfexec::Signal;
use pmix::{Fate, Fence, FenceData, Order, Status};
use protocol::{DaemonId, RunDown};
use rmaps::{JobId, Proc};

use super::fences::{Entered, Fences};
use super::job::Job;
use super::outbox::Outbox;

#[derive(Debug, Default)]
pub struct Jobs {
    pub all: BTreeMap<JobId, Job>,
    pub fences: Fences,
    /// How many jobs the run has had.
    count: u32,
}

impl Jobs {
    pub fn next_id(&self) -> JobId {
        JobId(self.count + 1)
    }

    pub fn add(&mut self, job: Job) {
        self.count += 1;
        self.all.insert(job.plan.job, job);
    }

    pub fn host_with(&self, proc: Proc) -> Option<&str> {
        self.all.get(&proc.job)?.plan.host_with(proc.rank)
    }

    /// A daemon comes once for each job that is on it.
    pub fn daemons(&self) -> impl Iterator<Item = DaemonId> {
        self.all.values().flat_map(Job::daemons)
    }

    /// Tells whether that completed the fence. The error is a rank of the fence that has ended.
    pub fn enter_fence(
        &mut self,
        daemon: DaemonId,
        fence: Fence,
        data: Option<FenceData>,
        out: &mut Outbox,
    ) -> Result<bool, Proc> {
        match self.fences.enter(daemon, &fence, data, &self.all) {
            Entered::Incomplete => Ok(false),
            Entered::Impossible(ended) => Err(ended),
            Entered::Complete(release, daemons) => {
                out.send_among(&daemons, RunDown::Server(Order::Release(fence, Ok(release))));
                Ok(true)
            }
        }
    }

    /// The ranks of a node have stopped waiting in a fence, because their time-out has passed.
    pub fn leave_fence(&mut self, daemon: DaemonId, fence: Fence, out: &mut Outbox) {
        if self.fences.withdraw(daemon, &fence) {
            out.send(daemon, RunDown::Server(Order::Release(fence, Err(Status::Timeout))));
        }
    }

    pub fn signal(&self, signal: Signal, out: &mut Outbox) {
        self.all.values().for_each(|job| job.signal(signal, out));
    }

    /// Sends an event about a job to all nodes.
    pub fn announce(&mut self, job: JobId, event: Order, out: &mut Outbox) {
        self.all.entry(job).and_modify(|job| job.publish(out));
        out.order_all(event);
    }

    /// A rank on this daemon's node has named a namespace that the node does not know.
    pub fn introduce(&mut self, namespace: Bytes, daemon: DaemonId, out: &mut Outbox) {
        let job = self.all.values_mut().find(|job| job.plan.namespace == namespace);
        job.into_iter().for_each(|job| job.introduce(daemon, out));
        out.send(daemon, RunDown::Server(Order::Introduced(namespace)));
    }

    /// Tells all ranks that one has failed while the run goes on, and drops the fences that need it.
    /// Returns false if that was known already.
    pub fn announce_failure(&mut self, proc: Proc, status: u8, out: &mut Outbox) -> bool {
        let is_new = self.all.get_mut(&proc.job).is_some_and(|job| job.lost.insert(proc.rank));
        if is_new {
            self.fences.abandon(|fence| fence.includes(proc));
            self.announce(proc.job, Order::Ended(proc, Fate::Failed(status)), out);
        }
        is_new
    }

    /// Whether other nodes wait for this rank in a fence.
    pub fn is_awaited(&self, proc: Proc) -> bool {
        let daemon = self.all.get(&proc.job).and_then(|job| job.daemon_with(proc.rank));
        daemon.is_some_and(|daemon| self.fences.needs(proc, daemon))
    }
}
