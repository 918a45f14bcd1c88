//! The life of one step: a task that prepares it, starts its ranks, follows them, and sweeps.

use std::collections::HashMap;
use std::fs;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use nix::unistd::Pid;
use pfexec::{Exit, Signal, StepCommand, StepReport, Usage};
use pmix::Report;
use protocol::{Hold, Plan, Problem, RunUp, Stream, Trip, WireUp};
use rmaps::{NodeId, Proc, RangeSet};
use tokio::net::unix::pipe;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::{oneshot, watch};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::context::RunContext;
use super::crash::Crashes;
use super::gdb::{self, Gdbs};
use super::prepare::{self, Prepared};
use super::rank::{self, Channels};
use super::terminals::Terminals;
use super::{error_file, isolated, start};
use crate::iof::input;
use crate::iof::output::{Forwarder, OutputActivity};
use crate::node::{StepAction, StepEvent, StepEvents};
use crate::psensor::{MAX_SENSORS, Sensors};

enum Command {
    Start(Arc<WireUp>),
    Signal(Signal),
    SignalSome(RangeSet, Signal),
}

/// A handle on the step's task. When it is dropped, the task sweeps.
pub(super) struct Step {
    commands: UnboundedSender<Command>,
    input: Option<UnboundedSender<Bytes>>,
    pub sensors: Sensors,
    terminals: Terminals,
    gdbs: Gdbs,
    /// The ranks are stopped at exec, or will be.
    is_held: bool,
    has_started: watch::Receiver<bool>,
    events: StepEvents,
}

impl Step {
    pub fn prepare(run: Rc<RunContext>, plan: Arc<Plan>, node: NodeId) -> Self {
        if plan.daemons_stay {
            run.make_own_session();
        }
        let events = StepEvents(run.events.clone(), plan.job);
        let (commands, received) = mpsc::unbounded_channel();
        let (input, pieces) = mpsc::unbounded_channel();
        let sensors = Sensors::new(events.clone());
        let hold = plan.common.debugging.hold.clone();
        sensors.set_debugged(hold.is_some());
        let (terminals, (start_sender, has_started)) =
            (Terminals::default(), watch::channel(false));
        let running_gdbs = gdb::RunningGdbs::default();
        let gdbs = Gdbs::new(gdb::Context {
            run: run.clone(),
            plan: plan.clone(),
            node,
            sensors: sensors.clone(),
            has_started: has_started.clone(),
            running: running_gdbs.clone(),
        });
        let task = Task {
            terminals: terminals.clone(),
            has_started: start_sender,
            running_gdbs,
            reads_error_files: plan.common.models.error_file_variable().is_some(),
            run,
            plan,
            events: events.clone(),
            sensors: sensors.clone(),
            node,
            is_swept: watch::Sender::new(false),
            input: Some((Vec::new(), pieces)),
            wrapped: Vec::new(),
            unstarted: 0,
            unended: 0,
            ends: HashMap::new(),
            oom_kills_before: None,
            crashes: Crashes::default(),
        };
        spawn_local(task.run(received));
        let is_held = hold == Some(Hold::Exec);
        Self {
            commands,
            input: Some(input),
            sensors,
            terminals,
            gdbs,
            is_held,
            has_started,
            events,
        }
    }

    pub fn act(&mut self, action: StepAction) {
        match action {
            StepAction::Start(wire_up) => _ = self.commands.send(Command::Start(wire_up)),
            // `fg` after Ctrl-Z must not release the ranks.
            StepAction::Signal(Signal::TSTP | Signal::CONT) if self.is_held => {}
            StepAction::Signal(signal) => {
                if signal.asks_to_end() || signal == Signal::KILL {
                    self.gdbs.end_all();
                }
                if signal == Signal::CONT {
                    self.sensors.resume_all()
                } else if signal == Signal::TSTP || signal.asks_to_end() {
                    self.sensors.pause_all()
                }
                _ = self.commands.send(Command::Signal(signal));
            }
            StepAction::SignalSome(ranks, signal) => {
                if [Signal::STOP, Signal::CONT].contains(&signal) {
                    self.sensors.set_stopped(&ranks, signal == Signal::STOP);
                }
                _ = self.commands.send(Command::SignalSome(ranks, signal));
            }
            StepAction::Feed(Some(piece)) => _ = self.input.as_ref().map(|it| it.send(piece)),
            StepAction::Feed(None) => self.input = None,
            StepAction::Watch(proc, _) if self.sensors.is_full(proc) => {
                let refused = Report::Refused(format!("more than {MAX_SENSORS} sensors"));
                self.events.report(RunUp::Server(refused));
            }
            StepAction::Watch(proc, watch) => self.sensors.watch(proc, watch, true),
            StepAction::Unwatch(proc, id) => self.sensors.unwatch(proc, id),
            StepAction::Heartbeat(proc) => self.sensors.count_beat(proc),
            StepAction::Release => self.release(),
            StepAction::PauseSensors(are_paused) => self.sensors.set_debugged(are_paused),
            StepAction::Terminal(rank, typed) => self.terminals.deliver(rank, typed),
            StepAction::Gdb(session, ranks, order) => self.gdbs.obey(session, &ranks, &order),
            StepAction::Sweep => self.sensors.remove_all(),
        }
    }

    /// Ranks that have started get the signal at once, and not through their parent. Otherwise a command
    /// for gdb could overtake it, and gdb would report the SIGSTOP that holds the rank.
    fn release(&mut self) {
        if !std::mem::take(&mut self.is_held) {
            return;
        }
        if *self.has_started.borrow() {
            for pid in self.sensors.pids() {
                _ = Signal::CONT.send(Pid::from_raw(pid as i32));
            }
        } else {
            _ = self.commands.send(Command::Signal(Signal::CONT));
        }
    }
}

/// Ranks are named by their local rank here.
struct Task {
    run: Rc<RunContext>,
    plan: Arc<Plan>,
    node: NodeId,
    events: StepEvents,
    sensors: Sensors,
    terminals: Terminals,
    /// Each rank has started, or has failed to.
    has_started: watch::Sender<bool>,
    running_gdbs: gdb::RunningGdbs,
    is_swept: watch::Sender<bool>,
    /// The ranks that read standard input, and its pieces. Those wait until all ranks have started.
    input: Option<(Vec<pipe::Sender>, UnboundedReceiver<Bytes>)>,
    /// The ranks to watch for lost variables, once all ranks have started.
    wrapped: Vec<Proc>,
    unstarted: usize,
    /// This step's share of the node's count of ranks.
    unended: usize,
    /// For each rank that runs, the way to the task that serves it.
    ends: HashMap<usize, oneshot::Sender<Vec<StepEvent>>>,
    /// The kernel's count of kills for lack of memory, when the step started.
    oom_kills_before: Option<u64>,
    /// The ranks may write error files, and no read of one has timed out.
    reads_error_files: bool,
    crashes: Crashes,
}

impl Task {
    async fn run(mut self, mut commands: UnboundedReceiver<Command>) {
        if let Some((prepared, wire_up)) = self.wait_for_start(&mut commands).await {
            self.run_ranks(prepared, wire_up, &mut commands).await;
        }
        self.count_ends(self.unended);
        self.sensors.remove_all();
        self.ends.clear();
        while commands.recv().await.is_some() {}
        if self.plan.is_spawned {
            let directory = prepare::job_directory(self.run.session(), &self.plan);
            self.run.files.push(move || _ = fs::remove_dir_all(directory));
        }
        self.running_gdbs.drain().await;
        self.is_swept.send_replace(true);
        self.events.push(StepEvent::Swept);
    }

    /// `None` if the preparation fails, or if the step is told to sweep first.
    async fn wait_for_start(
        &self,
        commands: &mut UnboundedReceiver<Command>,
    ) -> Option<(Prepared, Arc<WireUp>)> {
        let (_promise, preparation) = prepare::begin(&self.run, self.plan.clone(), self.node);
        if self.needs_step_process() {
            self.run.node.step_pool.start_ahead();
        }
        let result = tokio::select! {
            result = preparation => result,
            () = async { while commands.recv().await.is_some() {} } => return None,
        };
        let mut prepared = None;
        self.events.push(StepEvent::Prepared(result.map(|(ours, info, readiness)| {
            prepared = Some(ours);
            (Box::new(info), Box::new(readiness))
        })));
        let prepared = prepared?;
        loop {
            if let Command::Start(wire_up) = commands.recv().await? {
                return Some((prepared, wire_up));
            }
        }
    }

    /// The first job of a plain launch does without, which makes it start faster.
    fn needs_step_process(&self) -> bool {
        self.plan.is_spawned || self.plan.daemons_stay
    }

    /// Returns when nothing of the step is left.
    async fn run_ranks(
        &mut self,
        prepared: Prepared,
        wire_up: Arc<WireUp>,
        commands: &mut UnboundedReceiver<Command>,
    ) {
        let node = self.run.node.clone();
        (self.unstarted, self.unended) = (prepared.ranks.len(), prepared.ranks.len());
        node.ranks.update(|it| it + self.unended);
        let launch = start::launch(&self.run, prepared, wire_up, self.events.clone());
        let mut early = Vec::new();
        let (mut prepared, launch) = tokio::select! {
            done = launch => done,
            is_killed = collect(commands, &mut early) => {
                let locations = self.plan.layout.locations_on(self.node).filter(|_| is_killed);
                for proc in locations.map(|location| Proc { job: self.plan.job, rank: location.rank }) {
                    self.events.push(StepEvent::Exited(proc, Exit::Killed(Signal::KILL)));
                }
                return;
            }
        };
        if let Some(files) = prepared.crash_files.take() {
            self.crashes = Crashes::listen(files, self.plan.layout.size(), &node.children);
        }
        let started = launch.and_then(|launch| {
            let parent = match self.needs_step_process() {
                true => node.step_pool.take().map_err(|it| Problem::Resources(it.to_string()))?,
                false => pfexec::Step::direct(&node.children),
            };
            parent.send(StepCommand::Start(Box::new(launch)));
            Ok(parent)
        });
        let mut parent = match started {
            Ok(parent) => parent,
            Err(problem) => return self.fail(0..prepared.ranks.len(), &prepared, &problem),
        };
        let early = early.into_iter().filter_map(|command| translate(Some(command), &prepared));
        early.for_each(|command| parent.send(command));
        // The ranks start first, and do not wait for what follows.
        tokio::task::yield_now().await;
        self.oom_kills_before = crate::pstat::oom::count();
        if self.plan.daemons_stay {
            node.step_pool.start_ahead();
        }

        let mut is_sweeping = false;
        loop {
            let report = tokio::select! {
                report = parent.next() => report,
                command = commands.recv(), if !is_sweeping => {
                    is_sweeping = command.is_none();
                    if let Some(command) = translate(command, &prepared) {
                        parent.send(command);
                    }
                    continue;
                }
            };
            match report {
                StepReport::Started { rank, pid, files } => {
                    self.follow(rank, pid, files, &prepared);
                    self.count_starts(1);
                }
                StepReport::NotStarted(rank, failure) => {
                    let program = prepared.program(rank);
                    let problem =
                        prepare::problem_of(failure, &program.command[0], &program.directory);
                    self.fail(rank..rank + 1, &prepared, &problem)
                }
                StepReport::Exited(rank, exit, usage) => {
                    if self.reads_error_files && exit.status() != 0 {
                        self.report_exception(prepared.proc(rank)).await;
                    }
                    self.end(rank, exit, usage, &prepared)
                }
                StepReport::Swept { is_empty: true } if self.needs_step_process() => {
                    return node.step_pool.put_back(parent);
                }
                StepReport::Swept { .. } | StepReport::Ended(..) => return,
                StepReport::Lost(reason) => return self.events.push(StepEvent::Lost(reason)),
            }
        }
    }

    /// Forwards the rank's output, serves its PMI socket, and puts the sensors on it.
    fn follow(&mut self, rank: usize, pid: u32, files: Vec<OwnedFd>, prepared: &Prepared) {
        let (proc, program) = (prepared.proc(rank), prepared.program(rank));
        let Channels { streams, socket, input } = match Channels::new(files) {
            Ok(channels) => channels,
            Err(error) => {
                let problem = Problem::Resources(error.to_string());
                return self.events.push(StepEvent::NotStarted(proc, problem));
            }
        };
        let has_terminal = self.plan.common.debugging.terminal_of(proc.rank).is_some();
        if has_terminal && let Ok(master) = streams[0].as_fd().try_clone_to_owned() {
            self.terminals.open(proc.rank, master);
        }
        let input = input.filter(|_| self.plan.stdin.is_forwarded_to(proc.rank));
        self.input.iter_mut().zip(input).for_each(|((readers, _), pipe)| readers.push(pipe));
        let (activity, sensors) = (Rc::new(OutputActivity::default()), &self.plan.common.sensors);
        self.sensors.add_rank(proc, pid, &program.directory, sensors, activity.clone());
        self.events.push(StepEvent::Started);
        for (pipe, stream) in streams.into_iter().zip([Stream::Stdout, Stream::Stderr]) {
            let forwarder = Forwarder {
                proc,
                pid,
                stream,
                keeps_lines_whole: !has_terminal,
                line_timeout: self.plan.common.line_timeout,
                credit: self.run.credit.clone(),
                activity: activity.clone(),
                events: self.events.clone(),
            };
            spawn_local(forwarder.run(pipe, self.is_swept.subscribe()));
        }
        let (sender, end) = oneshot::channel();
        self.ends.insert(rank, sender);
        spawn_local(rank::serve(proc, socket, end, self.run.clients.clone(), self.events.clone()));
        // One rank stands for all of its program. Without a wrapper, no variable can get lost.
        if proc.rank == program.locations[0].rank
            && self.plan.layout.size() > 1
            && !program.libraries.has_mpi()
        {
            self.wrapped.push(proc);
        }
    }

    /// Reports that these ranks could not be started.
    fn fail(&mut self, ranks: Range<usize>, prepared: &Prepared, problem: &Problem) {
        self.count_starts(ranks.len());
        self.count_ends(ranks.len());
        for rank in ranks {
            self.events.push(StepEvent::NotStarted(prepared.proc(rank), problem.clone()));
        }
    }

    /// Later exits wait for this, so that the head learns of them in their order.
    async fn report_exception(&mut self, proc: Proc) {
        let directory = prepare::job_directory(self.run.session(), &self.plan);
        let path = error_file::path(&directory, &self.plan, proc.rank);
        let reading = pfexec::run_blocking(move || error_file::take(&path));
        match timeout(error_file::READ_TIMEOUT, reading).await {
            Ok(Some((text, written))) => {
                self.events.report(RunUp::Exception { proc, text, written })
            }
            Ok(None) => {}
            Err(_) => self.reads_error_files = false,
        }
    }

    fn end(&mut self, rank: usize, exit: Exit, usage: Usage, prepared: &Prepared) {
        let proc = prepared.proc(rank);
        self.count_ends(1);
        let crash = self.crashes.explain(proc.rank, self.sensors.pid(proc), exit);
        self.sensors.remove_rank(proc);
        let mut events = Vec::new();
        if self.plan.common.reports_usage {
            events.push(StepEvent::Report(RunUp::Used(proc, usage)));
        }
        // A wrapper script exits with the status of its child.
        let was_killed = exit.status() == Signal::KILL.status();
        if was_killed && self.run.node.oom_kills.claim(self.oom_kills_before) {
            let trip = Trip::OutOfMemory;
            events.push(StepEvent::Report(RunUp::Tripped { proc, trip, is_fatal: true }));
        }
        events.push(StepEvent::Exited(proc, exit));
        events.extend(crash.map(|it| StepEvent::Report(RunUp::Crashed(proc, Box::new(it)))));
        let is_error = exit != Exit::Code(0) && !was_killed;
        if is_error && self.run.node.oom_kills.has_unexplained(self.oom_kills_before) {
            events.push(StepEvent::Report(RunUp::MemoryKillNear(proc)));
        }
        match self.ends.remove(&rank) {
            Some(task) => _ = task.send(events),
            None => events.into_iter().for_each(|event| self.events.push(event)),
        }
    }

    fn count_starts(&mut self, count: usize) {
        self.unstarted -= count;
        let Some((readers, pieces)) = self.input.take_if(|_| self.unstarted == 0) else { return };
        self.has_started.send_replace(true);
        if self.plan.common.debugging.hold == Some(Hold::Exec) {
            self.events.report(RunUp::Held(self.plan.job));
        }
        if !readers.is_empty() {
            spawn_local(input::feed(readers, pieces, self.events.clone()));
        }
        for (proc, pid) in self.wrapped.iter().filter_map(|&it| Some((it, self.sensors.pid(it)?))) {
            spawn_local(isolated::watch(proc, pid, self.events.clone(), self.is_swept.subscribe()));
        }
    }

    fn count_ends(&mut self, count: usize) {
        self.unended -= count;
        self.run.node.ranks.update(|it| it - count);
    }
}

/// Keeps the commands for ranks that are about to start. Returns true when they are to be killed, and
/// false when the step is to sweep.
async fn collect(commands: &mut UnboundedReceiver<Command>, kept: &mut Vec<Command>) -> bool {
    while let Some(command) = commands.recv().await {
        if let Command::Signal(Signal::KILL) = command {
            return true;
        }
        kept.push(command);
    }
    false
}

/// The end of the commands means that the step is to sweep.
fn translate(command: Option<Command>, prepared: &Prepared) -> Option<StepCommand> {
    match command {
        Some(Command::Start(_)) => None,
        Some(Command::Signal(signal)) => Some(StepCommand::Signal(signal)),
        Some(Command::SignalSome(ranks, signal)) => {
            let meant =
                (0..prepared.ranks.len()).filter(|&it| ranks.contains(prepared.proc(it).rank.0));
            Some(StepCommand::SignalSome(meant.collect(), signal))
        }
        None => Some(StepCommand::Sweep),
    }
}
