//! The tries that run, and their time limits. All times are values of the run's clock.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Arc;
use std::time::Duration;

use pfexec::{Signal, Usage};
use protocol::{Plan, RunId};
use rmaps::JobId;

use super::backlog::Pending;
use super::node::Part;
use crate::head::failure::Failure;
use crate::head::task::TryOutcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Running,
    /// It has been asked to end, and has its grace period.
    Stopping,
    Killing,
    /// Its own processes are gone. It may still have inner launches.
    Ended,
    /// It ended by a SIGTERM from outside, at this age of prun. It keeps its slots and has no record
    /// until the [`super::SIGNAL_WAIT`] is over.
    Held(Duration),
}

#[derive(Debug)]
pub struct Try {
    pub pending: Pending,
    pub share: Vec<Part>,
    /// Counted from the start of prun, pauses included.
    pub started: Duration,
    pub phase: Phase,
    /// The first reason why it does not succeed.
    pub verdict: Option<(TryOutcome, Box<Failure>)>,
    pub usage: Usage,
    pub launches: Vec<RunId>,
    /// While an inner launch waits, the share is lent and the run time stands still. This then has
    /// the run time that is left, if there is a limit.
    pub lending: Option<Option<Duration>>,
    /// The jobs that can have output, if the task is a run.
    pub plans: Vec<Arc<Plan>>,
    deadline: Option<Duration>,
}

impl Try {
    pub fn new(pending: Pending, share: Vec<Part>, started: Duration) -> Self {
        Self {
            pending,
            share,
            started,
            phase: Phase::Running,
            verdict: None,
            usage: Usage::default(),
            launches: Vec::new(),
            lending: None,
            plans: Vec::new(),
            deadline: None,
        }
    }

    pub fn judge(&mut self, outcome: TryOutcome, failure: Failure) {
        self.verdict.get_or_insert((outcome, failure.into()));
    }

    pub fn has_processes(&self) -> bool {
        !matches!(self.phase, Phase::Ended | Phase::Held(_))
    }

    /// Whether it has failed by a SIGTERM that the farm did not send. A shell or an inner prun
    /// reports that as an exit status.
    pub fn was_terminated(&self) -> bool {
        self.verdict.as_ref().is_some_and(|(outcome, failure)| {
            *outcome == TryOutcome::Failed && failure.cause.status() == Signal::TERM.status()
        })
    }

    /// Adds what one more process has used. The memory is that of the largest.
    pub fn add_usage(&mut self, Usage { cpu, memory, read, written }: Usage) {
        let sum = self.usage;
        self.usage = Usage {
            cpu: sum.cpu + cpu,
            memory: sum.memory.max(memory),
            read: sum.read + read,
            written: sum.written + written,
        };
    }
}

/// The farm chooses the keys itself, so it can do without the cost of the default hasher.
#[derive(Default)]
pub struct KeyHasher(u64);

impl Hasher for KeyHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u32(byte.into()));
    }

    fn write_u32(&mut self, key: u32) {
        self.0 = (self.0 ^ u64::from(key)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// A try's key is the id of its step on the node, or of its run.
#[derive(Debug, Default)]
pub struct Tries {
    /// There can be a million. In boxes they keep the table small.
    pub all: HashMap<JobId, Box<Try>, BuildHasherDefault<KeyHasher>>,
    deadlines: BTreeSet<(Duration, JobId)>,
    last_key: u32,
}

impl Tries {
    /// The key for the next try that is added. It is never 0, which is the id of the farm's own run.
    pub fn next_key(&self) -> JobId {
        let keys = (self.last_key..u32::MAX).chain(0..self.last_key).map(|key| JobId(key + 1));
        { keys }
            .find(|key| !self.all.contains_key(key))
            .expect("fewer tries run than there are keys")
    }

    pub fn add(&mut self, key: JobId, running: Try) {
        self.last_key = key.0;
        self.all.insert(key, running.into());
    }

    pub fn remove(&mut self, key: JobId) -> Option<Try> {
        self.set_deadline(key, None);
        self.all.remove(&key).map(|running| *running)
    }

    /// The keys of the tries for which `is_wanted` holds, in order.
    pub fn keys(&self, is_wanted: impl Fn(&Try) -> bool) -> BTreeSet<JobId> {
        self.all.iter().filter(|(_, running)| is_wanted(running)).map(|(&key, _)| key).collect()
    }

    /// Returns the former deadline.
    pub fn set_deadline(&mut self, key: JobId, deadline: Option<Duration>) -> Option<Duration> {
        let former = std::mem::replace(&mut self.all.get_mut(&key)?.deadline, deadline);
        former.inspect(|&former| _ = self.deadlines.remove(&(former, key)));
        self.deadlines.extend(deadline.map(|deadline| (deadline, key)));
        former
    }

    pub fn next_deadline(&self) -> Option<(Duration, JobId)> {
        self.deadlines.first().copied()
    }
}
