//! A task farm. It takes tasks from its client, gives them slots, and decides what follows each try.
//!
//! A task is of one of two kinds, and all tasks of a farm are of the same kind:
//!
//! - A *process*: a line, or a template with one rank. It costs one message to its node and one
//!   back. A prun inside it is an *inner launch*, which gets slots from the farm (`inner.rs`).
//! - A *run*, like that of a `prun --dvm`, with the farm as its client (`job_tasks.rs`).
//!
//! This file has the farm's own course. `dispatch.rs` starts tries, and `endings.rs` ends them.

mod backlog;
mod dispatch;
mod endings;
mod health;
mod inner;
mod job_tasks;
mod launches;
mod node;
mod slots;
mod tries;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use pfexec::Signal;
use protocol::{DaemonId, Output, RunDown, RunId, Warning};

use self::backlog::Backlog;
use self::dispatch::TaskSize;
use self::health::Health;
use self::launches::Launches;
pub use self::node::Node;
use self::node::{NodeState, Part};
use self::slots::Slots;
use self::tries::Tries;
use super::clock::Clock;
use super::failure::{Cause, Failure};
use super::interface::{ClientAction, ClientEvent, Printout, SlotGrant};
use super::pool::Allotment;
use super::task::{
    FarmReport, FarmView, Progress, Stop, Summary, TaskBatch, TaskOutput, TaskView, TryOutcome,
};
use crate::request::{FarmPolicy, RunRequest};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
/// A scheduler that ends the allocation may signal tasks and daemons before it signals prun. So the
/// farm waits this long for its own signal, before it blames a task or goes on without a node.
const SIGNAL_WAIT: Duration = Duration::from_secs(2);

/// What a farm needs its run to do.
#[derive(Debug)]
pub enum Effect {
    Send(DaemonId, RunDown),
    TellClient(ClientAction),
    Print(Printout, Receipt),
    /// The first cause sets the exit status.
    Record(Cause),
    /// The farm's last effect.
    Done,
    Head(Request),
}

/// Who must hear that a printout has been written.
#[derive(Debug)]
pub enum Receipt {
    Nobody,
    /// The node gets its credit back for output of this length.
    Node(DaemonId, usize),
    Run(RunId),
}

/// What a farm needs the head to do with the runs of its tasks and inner launches.
#[derive(Debug)]
pub enum Request {
    /// The run's jobs may use these slots.
    Allot(RunId, Vec<Allotment>),
    /// The answer to an inner launch that has asked for slots.
    Grant(RunId, Result<SlotGrant, Cause>),
    Submit(RunId, String, Box<RunRequest>),
    Tell(RunId, ClientEvent),
    /// Treat the run's client as gone.
    Abandon(RunId),
}

/// The time on the clock of the farm's run.
#[derive(Clone, Copy, Debug)]
pub struct Time {
    /// Without pauses. Deadlines are values of this.
    elapsed: Duration,
    age: Duration,
    is_paused: bool,
}

impl Time {
    pub fn new(clock: Clock, now: Instant) -> Self {
        Self { elapsed: clock.elapsed(now), age: clock.age(now), is_paused: clock.is_paused() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Serving,
    /// It starts no more tasks, and waits for those that run.
    Stopped(Stop),
    Done,
}

#[derive(Debug)]
pub struct Farm {
    /// The name of the farm's run, and what that was asked to do.
    name: String,
    request: RunRequest,
    policy: Arc<FarmPolicy>,
    state: State,
    slots: Slots,
    node_of: HashMap<DaemonId, usize>,
    /// The size of a task, with the [`Slots::state_changes`] for which it was worked out.
    task_size: Option<(u64, TaskSize)>,
    /// The [`Slots::state_changes`] for which the waiting launches are known to fit.
    last_refit: u64,
    /// The tasks have been sent SIGTSTP, and no SIGCONT since.
    are_tasks_stopped: bool,
    /// The end of the [`SIGNAL_WAIT`], with the first signal and the hosts whose daemons got one.
    signal_wait: Option<(Duration, Signal, Vec<String>)>,
    health: Health,
    backlog: Backlog,
    tries: Tries,
    launches: Launches,
    progress: Progress,
    progress_due: Option<Duration>,
    /// The time of the last event, and of the farm's start.
    time: Time,
    began: Duration,
    /// In slot-seconds.
    busy_time: f64,
    effects: VecDeque<Effect>,
}

impl Farm {
    pub fn new(
        name: String,
        request: RunRequest,
        policy: Arc<FarmPolicy>,
        nodes: Vec<Node>,
        time: Time,
    ) -> Self {
        let node_of = HashMap::from_iter(nodes.iter().map(|node| node.daemon).zip(0..));
        let open = |(node, plan): (&Node, _)| {
            let tasks = node.room_when_empty(&policy.need).div_ceil(policy.need.ranks.max(1));
            Effect::Send(node.daemon, RunDown::OpenFarm(plan, tasks))
        };
        let effects = nodes.iter().zip(policy.process.iter().cloned().cycle()).map(open).collect();
        let (health, slots) = (Health::new(nodes.len()), Slots::new(nodes, policy.need));
        Self {
            name,
            request,
            state: State::Serving,
            progress: Progress { slots: slots.usable, ..Progress::default() },
            progress_due: policy.shows_progress.then_some(time.elapsed + PROGRESS_INTERVAL),
            last_refit: 0,
            are_tasks_stopped: false,
            signal_wait: None,
            policy,
            slots,
            node_of,
            task_size: None,
            health,
            backlog: Backlog::default(),
            tries: Tries::default(),
            launches: Launches::default(),
            time,
            began: time.elapsed,
            busy_time: 0.0,
            effects,
        }
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// When to call [`Self::advance`], if nothing happens before.
    pub fn poll_timeout(&self) -> Option<Duration> {
        let of_tries = self.tries.next_deadline().map(|(deadline, _)| deadline);
        let of_signal = self.signal_wait.as_ref().map(|&(due, ..)| due);
        let all = [of_tries, of_signal, self.progress_due, self.health.poll_timeout()];
        all.into_iter().flatten().min().filter(|_| !self.is_done())
    }

    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// It must be called before each event.
    pub fn set_time(&mut self, time: Time) {
        let passed = time.elapsed.saturating_sub(std::mem::replace(&mut self.time, time).elapsed);
        self.busy_time += self.slots.busy.count as f64 * passed.as_secs_f64();
    }

    /// Takes each step whose condition now holds. `unprinted` counts the client's open printouts.
    pub fn advance(&mut self, unprinted: usize) {
        if self.is_done() {
            return;
        }
        self.check_deadlines();
        self.health.advance(&mut self.slots, self.time.elapsed);
        self.check_signal_wait();
        if !self.time.is_paused && self.signal_wait.is_none() {
            self.start_launches();
            self.start_tasks(unprinted);
            // A task that tests a node sets it aside again.
            if self.last_refit != self.slots.state_changes {
                self.start_launches();
            }
        }
        if self.state == State::Serving && self.backlog.start_reading() {
            self.effects.push_back(Effect::TellClient(ClientAction::ReadTasks));
        }
        if self.progress_due.is_some_and(|due| due <= self.time.elapsed) {
            self.progress_due = Some(self.time.elapsed + PROGRESS_INTERVAL);
            if unprinted < dispatch::MAX_UNPRINTED {
                self.report(FarmReport::Progress(self.progress()));
            }
        }
        if self.tries.all.is_empty()
            && (self.state != State::Serving || self.backlog.is_exhausted())
        {
            self.finish();
        }
    }

    /// The daemon on `host` has been sent `signal`. Nothing starts until the [`SIGNAL_WAIT`] is over.
    pub fn wait_after_signal(&mut self, host: &str, signal: Signal) {
        let due = self.time.elapsed + SIGNAL_WAIT;
        self.signal_wait.get_or_insert((due, signal, Vec::new())).2.push(host.into());
    }

    fn check_signal_wait(&mut self) {
        let now = self.time.elapsed;
        if let Some((_, signal, hosts)) = self.signal_wait.take_if(|(due, ..)| *due <= now)
            && self.state == State::Serving
        {
            let warning = Warning::FarmNodeLost(format!("it was sent {signal}"));
            let printout = Printout::Warning(warning, hosts);
            self.effects.push_back(Effect::Print(printout, Receipt::Nobody));
        }
    }

    fn finish(&mut self) {
        let progress = self.progress();
        let has_run_all =
            Some(progress.skipped + progress.succeeded + progress.failed) == progress.total;
        let stop = match std::mem::replace(&mut self.state, State::Done) {
            State::Stopped(stop) if !has_run_all => Some(stop),
            _ => self.backlog.is_cut_short().then_some(Stop::Ended),
        };
        if stop == Some(Stop::AllocationEnds) {
            self.effects.push_back(Effect::Record(Cause::Tasks(crate::status::TIMED_OUT)));
        }
        self.report(FarmReport::Summary(Summary { progress, stop }));
        self.effects.push_back(Effect::Done);
    }

    pub fn add_tasks(&mut self, batch: TaskBatch) {
        self.progress.skipped += batch.skipped;
        self.progress.total = batch.total.or(self.progress.total);
        if let Some(Err(reason)) = &batch.end {
            self.effects.push_back(Effect::Record(Cause::BadTasks(reason.clone())));
        }
        self.backlog.add(batch);
    }

    /// Starts no more tasks. Those that run may finish.
    pub fn stop(&mut self, stop: Stop) {
        if self.state == State::Serving {
            self.state = State::Stopped(stop);
        }
    }

    /// Starts no more tasks, and ends those that run. They get `signal`, and their grace period.
    pub fn end(&mut self, stop: Stop, signal: Signal) {
        self.stop(stop);
        if self.are_tasks_stopped {
            self.signal(Signal::CONT, None);
        }
        for key in self.tries.keys(|_| true) {
            self.stop_try(
                key,
                TryOutcome::Interrupted,
                Failure::of(Cause::Interrupted(signal)),
                signal,
            );
        }
    }

    pub fn handle_output(&mut self, daemon: DaemonId, Output { proc, pid, stream, bytes }: Output) {
        // A try that was given up can still have output, but nobody waits for its credit.
        if let Some(running) = self.tries.all.get(&proc.job) {
            let (id, host) =
                (running.pending.id, self.slots.nodes()[running.share[0].node].name.clone());
            let receipt = Receipt::Node(daemon, bytes.len());
            let output =
                FarmReport::Output(TaskOutput { id, rank: None, host, pid, stream, bytes });
            self.effects.push_back(Effect::Print(Printout::Farm(output), receipt));
        }
    }

    /// Whether the daemon's node has slots of the farm, and has not been lost.
    pub fn has_node(&self, daemon: DaemonId) -> bool {
        self.node_of
            .get(&daemon)
            .is_some_and(|&node| self.slots.nodes()[node].state != NodeState::Lost)
    }

    /// Whether no task or inner launch has slots on the daemon's node.
    pub fn is_idle_on(&self, daemon: DaemonId) -> bool {
        self.node_of.get(&daemon).is_none_or(|&node| self.slots.nodes()[node].is_empty())
    }

    pub fn view(&self) -> FarmView {
        let view = |running: &tries::Try| {
            let (task, launches) = (&running.pending.task, running.launches.iter());
            let of_launches =
                Vec::from_iter(launches.flat_map(|run| self.launches.all[run].parts.clone()));
            let parts = if of_launches.is_empty() { &running.share } else { &of_launches };
            TaskView {
                id: running.pending.id,
                text: self.policy.template.text(task.number, &task.value).display().to_string(),
                hosts: self.host_names(parts),
                slots: parts.iter().map(|part| part.slots.len() as u32).sum(),
                age: self.time.age - running.started,
                is_waiting: running.lending.is_some(),
            }
        };
        let mut running = Vec::from_iter(self.tries.all.values().map(Box::as_ref).map(view));
        running.sort_by_key(|task| (std::cmp::Reverse(task.age), task.id));
        FarmView { progress: self.progress(), running }
    }

    fn progress(&self) -> Progress {
        let elapsed = self.time.elapsed - self.began;
        let all_time = self.progress.slots as f64 * elapsed.as_secs_f64();
        let busy = if all_time > 0.0 { self.busy_time / all_time } else { 0.0 };
        Progress { running: self.tries.all.len() as u64, elapsed, busy, ..self.progress }
    }

    fn host_names(&self, parts: &[Part]) -> Vec<Arc<str>> {
        parts.iter().map(|part| self.slots.nodes()[part.node].name.clone()).collect()
    }

    fn report(&mut self, report: FarmReport) {
        self.effects.push_back(Effect::Print(Printout::Farm(report), Receipt::Nobody));
    }

    fn ask_head(&mut self, request: Request) {
        self.effects.push_back(Effect::Head(request));
    }
}
