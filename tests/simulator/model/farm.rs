//! A simulated farm's tasks, the prun commands inside them, and the farm's own client.
//!
//! An inner prun talks to the head directly here, and not through its node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use daemon::node::{StepAction, StepEvent};
use pfexec::{Exit, Signal, Usage};
use protocol::{DaemonId, Output, Plan, RunId, RunUp, Stream, TaskEnd, TaskStart};
use prun_launcher::head::{
    Cause, ClientAction, Event, FarmReport, OWNER, SlotGrant, Summary, Task, TaskBatch, TryOutcome,
};
use prun_launcher::request::{ListedHost, Need, RunRequest};
use rmaps::{Binding, Claim, JobId, Proc, Rank};

use super::agenda::Channel;
use super::client::request;
use super::machine::{MEMORY, check_disjoint};
use super::rank::Scripts;
use super::{Happening, World};

/// The client reads this many tasks at a time.
const BATCH: usize = 7;

#[derive(Clone, Debug, Default)]
pub struct TaskScript {
    /// A task that is a run has one [`TaskStep::Work`], which all its ranks take.
    pub steps: Vec<TaskStep>,
    /// This many of its first tries fail.
    pub failures: u32,
    /// They fail as after a SIGTERM that the farm did not send.
    pub is_terminated: bool,
    pub ignores_signals: bool,
}

impl TaskScript {
    fn status_of(&self, try_number: u32) -> u8 {
        match (try_number <= self.failures, self.is_terminated) {
            (false, _) => 0,
            (true, false) => 1,
            (true, true) => Signal::TERM.status(),
        }
    }
}

#[derive(Clone, Debug)]
pub enum TaskStep {
    Work(Duration),
    /// Start these at once, and wait for all. Their status is ignored.
    Launch(Vec<InnerLaunch>),
}

#[derive(Clone, Debug)]
pub struct InnerLaunch {
    pub options: &'static str,
    pub ranks: u32,
    pub duration: Duration,
    /// Its prun is killed after this time.
    pub killed_after: Option<Duration>,
}

impl InnerLaunch {
    fn request(&self) -> RunRequest {
        request(&format!("{} -H head:999 -n {} app", self.options, self.ranks))
    }
}

/// What the farm has done. Times count from the start of the simulation.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct FarmEnding {
    /// The outcome of each try of each task, and whether it was reported as the last.
    pub tries: BTreeMap<u64, Vec<(TryOutcome, bool)>>,
    /// The summary's counts of tasks that succeeded and failed, and whether the farm was stopped.
    pub summary: Option<(u64, u64, bool)>,
    /// When each task or rank began to work, and for how long.
    pub work: Vec<(Duration, Duration)>,
    pub last_start: Duration,
    /// The ranks of each launch that got slots, and how long it waited.
    pub waits: Vec<(u32, Duration)>,
    pub refused_launches: usize,
    /// The statuses of the launches that ran to their end.
    pub launch_statuses: BTreeSet<u8>,
}

pub enum FarmEvent {
    /// The process takes its next step.
    Step(JobId),
    KillLaunch(RunId),
}

struct Process {
    daemon: DaemonId,
    start: TaskStart,
    next_step: usize,
    launches: BTreeSet<RunId>,
    is_stopped: bool,
    /// It has gone on after a launch that never got slots, so its own may still be borrowed.
    may_be_borrowed: bool,
}

struct Client {
    task: JobId,
    launch: InnerLaunch,
    asked: Duration,
}

#[derive(Default)]
pub struct Farm {
    scripts: Vec<TaskScript>,
    /// How many tasks the head has got.
    read: usize,
    processes: BTreeMap<JobId, Process>,
    clients: BTreeMap<RunId, Client>,
    /// The memory of each rank of each launch.
    memory: Vec<u64>,
}

impl Farm {
    pub fn new(scripts: Vec<TaskScript>) -> Self {
        Self { scripts, ..Self::default() }
    }

    pub(super) fn next_batch(&mut self) -> TaskBatch {
        let end = self.scripts.len().min(self.read + BATCH);
        let numbers = std::mem::replace(&mut self.read, end) as u64 + 1..=end as u64;
        let task = |number| Task { number, line: None, value: "x".into() };
        let is_last = end == self.scripts.len();
        TaskBatch {
            tasks: numbers.map(task).collect(),
            skipped: 0,
            total: is_last.then_some(end as u64),
            end: is_last.then_some(Ok(())),
        }
    }

    /// What the ranks do, if this is the plan of a task.
    pub(super) fn scripts_for(&self, plan: &Plan) -> Option<Scripts> {
        let number = |name: &str| {
            let (_, value) = plan.apps[0].variables.iter().find(|(it, _)| it == name)?;
            value.to_str()?.parse::<u32>().ok()
        };
        let script = &self.scripts[number("PRUN_TASK")? as usize - 1];
        let [TaskStep::Work(duration)] = script.steps[..] else { panic!("a run only works") };
        Some(Scripts::Work(duration, script.status_of(number("PRUN_TASK_TRY")?)))
    }

    /// The node's tasks die with it. Nobody tells the head that their inner prun commands are gone.
    pub(super) fn lose_node(&mut self, daemon: DaemonId) {
        for (_, process) in self.processes.extract_if(.., |_, it| it.daemon == daemon) {
            process.launches.iter().for_each(|run| _ = self.clients.remove(run));
        }
    }

    /// The cores and GPUs of the tasks that do not wait for a launch.
    pub(super) fn working_on(&self, daemon: DaemonId) -> impl Iterator<Item = &Binding> {
        let here = self.processes.values().filter(move |it| it.daemon == daemon);
        here.filter(|it| it.launches.is_empty() && !it.may_be_borrowed).map(|it| &it.start.binding)
    }

    /// Checks the memory of the launches that have these numbers of ranks on one node.
    pub(super) fn check_memory(&self, ranks: impl Iterator<Item = (RunId, usize)>) {
        let of_rank = |run: RunId| self.memory.get((run.0 as usize).wrapping_sub(1));
        let bytes = ranks.filter_map(|(run, ranks)| Some(of_rank(run)? * ranks as u64));
        assert!(bytes.sum::<u64>() <= MEMORY, "launches have more memory than their node");
    }
}

impl FarmEnding {
    pub(super) fn add(&mut self, report: &FarmReport) {
        match report {
            FarmReport::Ended(record) => {
                let tries = self.tries.entry(record.id.task).or_default();
                tries.push((record.outcome, record.is_last));
                assert_eq!(tries.len(), record.id.number as usize, "a try has no record");
                self.last_start = self.last_start.max(record.started);
            }
            FarmReport::Summary(Summary { progress, stop }) => {
                self.summary = Some((progress.succeeded, progress.failed, stop.is_some()))
            }
            _ => {}
        }
    }
}

impl World {
    pub(super) fn start_task(&mut self, daemon: DaemonId, key: JobId, start: &TaskStart) {
        for other in self.farm.processes.values().filter(|it| it.daemon == daemon) {
            assert_ne!(other.start.task.slot, start.task.slot, "two tasks have one slot");
            check_disjoint([&other.start.binding], [&start.binding]);
        }
        assert!(!start.binding.cpus.is_empty(), "a task has no core");
        let process = Process {
            daemon,
            start: start.clone(),
            next_step: 0,
            launches: BTreeSet::new(),
            is_stopped: false,
            may_be_borrowed: false,
        };
        self.farm.processes.insert(key, process);
        self.tell_step(daemon, OWNER, key, StepEvent::Started);
        self.step_task(key);
    }

    pub(super) fn handle_farm_event(&mut self, event: FarmEvent) {
        match event {
            FarmEvent::Step(key) => self.step_task(key),
            FarmEvent::KillLaunch(run) => self.end_launch(run),
        }
    }

    fn step_task(&mut self, key: JobId) {
        let Some(process) = self.farm.processes.get_mut(&key) else { return };
        if !process.may_be_borrowed {
            check_disjoint([&process.start.binding], self.machines[&process.daemon].bindings());
        }
        let script = &self.farm.scripts[process.start.task.number as usize - 1];
        process.next_step += 1;
        match script.steps.get(process.next_step - 1).cloned() {
            Some(TaskStep::Work(duration)) => self.work(duration, FarmEvent::Step(key).into()),
            Some(TaskStep::Launch(launches)) => {
                launches.into_iter().for_each(|launch| self.ask_for_slots(key, launch))
            }
            None => {
                let code = script.status_of(process.start.task.try_number);
                self.end_task(key, Exit::Code(code));
            }
        }
    }

    /// Keeps a slot busy until `then` happens.
    pub(super) fn work(&mut self, duration: Duration, then: Happening) {
        self.ending.farm.work.push((self.agenda.elapsed(), duration));
        self.agenda.add(self.agenda.now + duration, then);
    }

    pub(super) fn act_for_task(&mut self, key: JobId, action: &StepAction) {
        let Some(process) = self.farm.processes.get_mut(&key) else { return };
        let script = &self.farm.scripts[process.start.task.number as usize - 1];
        let obeys = !script.ignores_signals && !process.is_stopped;
        match *action {
            StepAction::Sweep | StepAction::Signal(Signal::KILL) => {
                self.end_task(key, Exit::Killed(Signal::KILL))
            }
            StepAction::Signal(Signal::TSTP) => process.is_stopped = true,
            StepAction::Signal(Signal::CONT) => process.is_stopped = false,
            StepAction::Signal(signal) if obeys => self.end_task(key, Exit::Killed(signal)),
            _ => {}
        }
    }

    fn end_task(&mut self, key: JobId, exit: Exit) {
        let Process { daemon, launches, .. } = self.farm.processes.remove(&key).unwrap();
        launches.into_iter().for_each(|run| self.end_launch(run));
        let proc = Proc { job: key, rank: Rank(0) };
        let output = Output { proc, pid: 12345, stream: Stream::Stdout, bytes: "end\n".into() };
        for event in [
            StepEvent::Report(RunUp::Output(output)),
            StepEvent::TaskEnded(TaskEnd::Exited(exit, Usage::default())),
            StepEvent::Swept,
            StepEvent::StreamClosed,
            StepEvent::StreamClosed,
        ] {
            self.tell_step(daemon, OWNER, key, event);
        }
    }

    fn ask_for_slots(&mut self, task: JobId, launch: InnerLaunch) {
        let job = launch.request().job;
        let (each, memory) = (job.demands.apps[0].ranks_per_node, job.demands.memory_per_rank);
        let need = Need::new(launch.ranks, each, &job.placement, memory);
        self.farm.memory.push(memory.unwrap_or(0));
        let run = RunId(self.farm.memory.len() as u32);
        self.scripts.insert(run, Scripts::Work(launch.duration, 0));
        if let Some(delay) = launch.killed_after {
            self.agenda.add(self.agenda.now + delay, FarmEvent::KillLaunch(run).into());
        }
        self.farm.processes.get_mut(&task).unwrap().launches.insert(run);
        self.farm.clients.insert(run, Client { task, launch, asked: self.agenda.elapsed() });
        self.send_for_launch(run, Event::AskForSlots { run, task, need });
    }

    pub(super) fn submit_launch(&mut self, run: RunId, grant: &Result<SlotGrant, Cause>) {
        let Some(Client { launch, asked, .. }) = self.farm.clients.get(&run) else { return };
        let Ok(SlotGrant { hosts, .. }) = grant else {
            self.ending.farm.refused_launches += 1;
            return self.end_launch(run);
        };
        self.ending.farm.waits.push((launch.ranks, self.agenda.elapsed() - *asked));
        let mut request = launch.request();
        let listed = |host: &_| ListedHost { host: Clone::clone(host), ..request.hosts[0].clone() };
        request.hosts = hosts.iter().map(listed).collect();
        Arc::make_mut(&mut request.job).demands.apps[0].hosts =
            (0..hosts.len()).map(|host| Claim { host, slots: None }).collect();
        (request.policy.sharing, request.policy.is_in_farm) = (None, true);
        let (name, began) = (format!("prun-{run}"), self.agenda.now);
        self.send_for_launch(run, Event::Submit { run, name, request: request.into(), began });
    }

    /// Tells whether this was the last action for an inner prun, or one that comes after its end.
    pub(super) fn ends_launch(&mut self, run: RunId, action: &ClientAction) -> bool {
        if let &ClientAction::Exit(status) = action
            && let Some(client) = self.farm.clients.remove(&run)
        {
            self.ending.farm.launch_statuses.insert(status);
            self.launch_gone(run, client.task);
        }
        (1..=self.farm.memory.len() as u32).contains(&run.0)
            && !self.farm.clients.contains_key(&run)
    }

    /// The prun ends before its run does.
    fn end_launch(&mut self, run: RunId) {
        let Some(Client { task, .. }) = self.farm.clients.remove(&run) else { return };
        self.farm.processes.entry(task).and_modify(|it| it.may_be_borrowed = true);
        self.launch_gone(run, task);
    }

    fn launch_gone(&mut self, run: RunId, task: JobId) {
        self.send_for_launch(run, Event::ClientGone(run));
        if let Some(process) = self.farm.processes.get_mut(&task)
            && process.launches.remove(&run)
            && process.launches.is_empty()
        {
            self.agenda.add(self.agenda.now, FarmEvent::Step(task).into());
        }
    }

    fn send_for_launch(&mut self, run: RunId, event: Event) {
        self.agenda.send(Channel::Client(run), Happening::Head(event));
    }
}

impl From<FarmEvent> for Happening {
    fn from(event: FarmEvent) -> Self {
        Self::Farm(event)
    }
}
