//! Collecting the news of all daemons below a relay into one message.
//!
//! A relay sees each request that goes down, so it knows how many answers will come. It holds them
//! until the last one is there. The head could do nothing before that anyway. News is never
//! reordered: anything that cannot wait takes all that is held along.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pmix::{Fence, Order, Report};
use protocol::{CheckIn, DaemonId, Down, News, Plan, RunDown, RunId, RunUp, Up};
use rmaps::{JobId, Topology};

/// The longest that a relay holds any news, so that a silent node does not hide the others.
const MAX_HOLD: Duration = Duration::from_millis(250);

/// Something that many daemons answer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Topic {
    CheckIn,
    Run(RunId, RunTopic),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum RunTopic {
    Gpus,
    Prepared(JobId),
    /// A fence of all ranks of one job.
    Fence(Fence),
    /// This one counts ranks, and all others count daemons.
    Exits(JobId),
    Finished(JobId),
    Inspected(u64),
    Closed,
}

impl RunTopic {
    fn is_about(&self, job: JobId) -> bool {
        match self {
            Self::Prepared(it) | Self::Exits(it) => *it == job,
            Self::Fence(fence) => fence.spans(job),
            _ => false,
        }
    }
}

enum Urgency {
    Now,
    /// It counts this much towards the topic, and waits for the rest.
    With(Topic, usize),
    /// It goes with the next message.
    Later,
}

#[derive(Debug)]
struct JobPart {
    /// The job's nodes here and below.
    nodes: usize,
    /// All of its ranks.
    size: u32,
}

#[derive(Debug, Default)]
pub(super) struct Merger {
    held: Vec<(DaemonId, News)>,
    due: Option<Instant>,
    /// How many answers each topic still lacks.
    awaited: HashMap<Topic, usize>,
    jobs: HashMap<(RunId, JobId), JobPart>,
    /// The daemons are exiting, so their last news waits until the relay exits too.
    pub holds_last_news: bool,
}

impl Merger {
    pub fn expect_check_ins(&mut self, count: usize) {
        self.expect(Topic::CheckIn, count);
    }

    fn expect(&mut self, topic: Topic, count: usize) {
        if count > 0 {
            *self.awaited.entry(topic).or_default() += count;
        }
    }

    /// Notes a message that goes to this many daemons here and below. `is_ours` tells which those can be.
    pub fn watch(&mut self, message: &Down, receivers: usize, is_ours: impl Fn(DaemonId) -> bool) {
        let &Down::Run(run, ref message) = message else { return };
        let topic = match message {
            RunDown::Prepare(plan) => return self.add_job(run, plan, is_ours),
            RunDown::FindGpus(_) => RunTopic::Gpus,
            RunDown::Finish(job) => RunTopic::Finished(*job),
            RunDown::Inspect { serial, .. } => RunTopic::Inspected(*serial),
            RunDown::Close | RunDown::Reset => {
                self.jobs.retain(|&(of, _), _| of != run);
                self.forget(run, |topic| *topic != RunTopic::Closed);
                RunTopic::Closed
            }
            RunDown::Server(Order::Release(fence, _)) => {
                self.awaited.remove(&Topic::Run(run, RunTopic::Fence(fence.clone())));
                return;
            }
            RunDown::Server(Order::Forget(job)) => {
                self.jobs.remove(&(run, *job));
                return self.forget(run, |topic| topic.is_about(*job));
            }
            _ => return,
        };
        self.expect(Topic::Run(run, topic), receivers);
    }

    fn forget(&mut self, run: RunId, is_over: impl Fn(&RunTopic) -> bool) {
        self.awaited.retain(|it, _| !matches!(it, Topic::Run(of, it) if *of == run && is_over(it)));
    }

    fn add_job(&mut self, run: RunId, plan: &Plan, is_ours: impl Fn(DaemonId) -> bool) {
        if self.jobs.contains_key(&(run, plan.job)) {
            return;
        }
        let is_ours = Vec::from_iter(plan.daemons.iter().map(|&daemon| is_ours(daemon)));
        let nodes = is_ours.iter().filter(|&&it| it).count();
        let runs = plan.layout.runs().filter(|(node, _)| is_ours[node.index()]);
        self.expect(Topic::Run(run, RunTopic::Exits(plan.job)), runs.map(|it| it.1.len()).sum());
        self.expect(Topic::Run(run, RunTopic::Prepared(plan.job)), nodes);
        self.jobs.insert((run, plan.job), JobPart { nodes, size: plan.layout.size() });
    }

    pub fn add(&mut self, about: DaemonId, news: News, now: Instant) {
        let can_wait = match self.urgency(&news) {
            Urgency::Now => false,
            Urgency::Later => true,
            Urgency::With(topic, count) => match self.awaited.get_mut(&topic) {
                Some(left) if *left > count => {
                    *left -= count;
                    true
                }
                _ => {
                    self.awaited.remove(&topic);
                    false
                }
            },
        };
        self.held.push((about, news));
        let due = if can_wait { now + MAX_HOLD } else { now };
        self.due = Some(self.due.map_or(due, |earlier| earlier.min(due)));
    }

    fn urgency(&mut self, news: &News) -> Urgency {
        match news {
            News::Node(Up::CheckIn(_)) => Urgency::With(Topic::CheckIn, 1),
            News::Node(Up::Run(run, message)) => self.urgency_in_run(*run, message),
            News::Member { .. } | News::Received(_) => Urgency::Later,
            News::Node(Up::Closing) | News::Closed(_) if self.holds_last_news => Urgency::Later,
            // It is not known which answers those daemons owed, so no count is right any more.
            News::Closed(_) | News::Returned(_) | News::Resume(_) => {
                self.awaited.clear();
                self.jobs.clear();
                Urgency::Now
            }
            _ => Urgency::Now,
        }
    }

    fn urgency_in_run(&mut self, run: RunId, message: &RunUp) -> Urgency {
        let (topic, count) = match message {
            RunUp::Gpus(_) => (RunTopic::Gpus, 1),
            RunUp::Prepared(job, _) => (RunTopic::Prepared(*job), 1),
            RunUp::Finished(job) => (RunTopic::Finished(*job), 1),
            RunUp::Inspected(serial, _) => (RunTopic::Inspected(*serial), 1),
            RunUp::Closed => (RunTopic::Closed, 1),
            RunUp::ExitedCleanly(job, ranks, _) => {
                (RunTopic::Exits(*job), ranks.ranges().map(|it| it.len()).sum())
            }
            RunUp::Exited(proc, ..) | RunUp::NotStarted(proc, _) => {
                self.awaited.remove(&Topic::Run(run, RunTopic::Exits(proc.job)));
                return Urgency::Now;
            }
            RunUp::Server(Report::Enter(fence, _)) => {
                let topic = RunTopic::Fence(fence.clone());
                if let [(job, ranks)] = &fence.members[..]
                    && let Some(part) = self.jobs.get(&(run, *job))
                    && ranks.ranges().eq(std::iter::once(0..part.size))
                {
                    self.awaited.entry(Topic::Run(run, topic.clone())).or_insert(part.nodes);
                }
                (topic, 1)
            }
            RunUp::Used(..) | RunUp::Defaults(_) | RunUp::Held(_) => return Urgency::Later,
            RunUp::Server(Report::NeedsAll(_)) => return Urgency::Later,
            _ => return Urgency::Now,
        };
        Urgency::With(Topic::Run(run, topic), count)
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.due
    }

    /// All that is held, as it goes on the link.
    pub fn take(&mut self) -> Option<Vec<(DaemonId, News)>> {
        self.due.take().map(|_| leave_out_topologies(std::mem::take(&mut self.held)))
    }
}

/// The topology is most of a check-in, and most nodes have the same.
fn leave_out_topologies(list: Vec<(DaemonId, News)>) -> Vec<(DaemonId, News)> {
    let mut last = None::<Arc<Topology>>;
    let shorten = |(about, news)| match news {
        News::Node(Up::CheckIn(it))
            if last.replace(it.topology.clone()).as_ref() == Some(&it.topology) =>
        {
            (about, News::SameTopology(it.with_topology(()).into()))
        }
        news => (about, news),
    };
    list.into_iter().map(shorten).collect()
}

/// Undoes what [`Merger::take`] has done to the check-ins.
pub(super) fn unpack(list: Vec<(DaemonId, News)>) -> impl Iterator<Item = (DaemonId, News)> {
    let mut last = None;
    list.into_iter().filter_map(move |(about, news)| {
        let check_in: CheckIn = match news {
            News::SameTopology(it) => it.with_topology(last.clone()?),
            News::Node(Up::CheckIn(it)) => it,
            news => return Some((about, news)),
        };
        last = Some(check_in.topology.clone());
        Some((about, News::Node(Up::CheckIn(check_in))))
    })
}
