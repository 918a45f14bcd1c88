//! One prun command on this node: its PMIx server and its steps.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use pmix::{Activity, Client, Server};
use protocol::{DaemonId, RunDown, RunId, RunUp, Up, Warning};
use rmaps::JobId;

use super::interface::{Action, RunAction, RunEvent, StepAction, StepEvent};
use super::step::{Phase as StepPhase, Step};

/// How long a connection may stay anonymous. A real client on a crowded node can be slow.
const HELLO_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Open,
    /// Its steps are finishing, and no new one is made.
    Finishing,
    /// The driver removes its files.
    Closing,
    Closed,
}

#[derive(Debug)]
pub struct Run {
    id: RunId,
    daemon: DaemonId,
    phase: Phase,
    /// Whether the head waits for [`RunUp::Closed`].
    owes_answer: bool,
    pub may_reopen: bool,
    server: Server,
    steps: BTreeMap<JobId, Step>,
    /// The inspections that are answered before the run closes. Those with stacks can take too long.
    inspections: BTreeSet<u64>,
    /// New connections, each with the time by which it must have said hello.
    hello_deadlines: VecDeque<(Instant, Client)>,
    pub actions: Vec<Action>,
}

impl Run {
    pub fn new(id: RunId, daemon: DaemonId) -> Self {
        Self {
            id,
            daemon,
            phase: Phase::Open,
            owes_answer: false,
            may_reopen: false,
            server: Server::default(),
            steps: BTreeMap::new(),
            inspections: BTreeSet::new(),
            hello_deadlines: VecDeque::new(),
            actions: Vec::new(),
        }
    }

    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    /// When to call [`Self::advance`], if nothing happens before.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let hello = self.hello_deadlines.front().map(|&(deadline, _)| deadline);
        let steps = self.steps.values().filter_map(Step::poll_timeout);
        steps.chain(hello).chain(self.server.poll_timeout()).min()
    }

    pub fn handle_head(&mut self, message: RunDown, now: Instant) {
        match message {
            RunDown::Finish(job) => match self.steps.get_mut(&job) {
                Some(step) => {
                    step.owes_answer = true;
                    step.finish(now);
                }
                None => self.send(RunUp::Finished(job)),
            },
            RunDown::Close | RunDown::Reset => {
                (self.owes_answer, self.may_reopen) = (true, matches!(message, RunDown::Reset));
                self.close(now);
            }
            RunDown::Prepare(_) | RunDown::Start(..) | RunDown::StartTask(..)
                if self.phase != Phase::Open => {}
            RunDown::Prepare(plan) => match plan.node_of(self.daemon) {
                Some(_) if self.steps.contains_key(&plan.job) => {}
                Some(node) => {
                    self.steps.insert(plan.job, Step::new(&plan, node));
                    self.act(RunAction::Prepare(plan, node));
                }
                // Our ranks may connect to it, or ask about it.
                None => self.server.add_job(plan.job_info(self.daemon)),
            },
            RunDown::Start(job, wire_up) => {
                self.server.set_endpoints(job, wire_up.endpoints.clone());
                if self.steps.get(&job).is_some_and(|step| step.phase == StepPhase::Active) {
                    self.server.handle_start(job, now);
                    self.act_on_step(job, StepAction::Start(wire_up));
                }
            }
            RunDown::OpenFarm(plan, tasks) => self.act(RunAction::OpenFarm(plan, tasks)),
            RunDown::StartTask(job, start) => {
                self.steps.insert(job, Step::of_task(job));
                self.act(RunAction::StartTask(job, start));
            }
            RunDown::ToInnerLaunch(connection, frame) => {
                self.act(RunAction::ToInnerLaunch(connection, frame))
            }
            RunDown::Signal(job, signal) => {
                self.act_on_step(job, StepAction::Signal(signal));
                if signal.asks_to_end() && self.steps.contains_key(&job) {
                    self.server.handle_ending();
                }
            }
            RunDown::SignalSome(job, ranks, signal) => {
                self.act_on_step(job, StepAction::SignalSome(ranks, signal))
            }
            RunDown::Input(job, piece) => self.act_on_step(job, StepAction::Feed(piece)),
            RunDown::Inspect { serial, wants_stacks } => {
                self.inspections.extend((!wants_stacks).then_some(serial));
                let (ranks, fences) = self.server.activities();
                self.act(RunAction::Inspect { serial, wants_stacks, ranks, fences });
            }
            RunDown::Release(job) => {
                self.server.handle_release(job);
                self.act_on_step(job, StepAction::Release);
            }
            RunDown::PauseSensors(are_paused) => {
                for job in Vec::from_iter(self.steps.keys().copied()) {
                    self.act_on_step(job, StepAction::PauseSensors(are_paused));
                }
            }
            RunDown::Terminal(proc, typed) => {
                self.act_on_step(proc.job, StepAction::Terminal(proc.rank, typed))
            }
            RunDown::Gdb { job, session, ranks, order } => {
                self.act_on_step(job, StepAction::Gdb(session, ranks, order))
            }
            RunDown::Server(order) => self.server.handle_order(order, now),
            RunDown::Ship(message) => self.act(RunAction::Ship(self.daemon, message)),
            RunDown::FindGpus(search) => self.act(RunAction::FindGpus(search)),
            RunDown::Credit(stream, cost) => self.act(RunAction::Credit(stream, cost)),
            RunDown::AdmitTools => self.act(RunAction::AdmitTools),
            RunDown::AskToolAddress => self.act(RunAction::FindToolAddress),
        }
    }

    /// Finishes all steps, and then frees the run.
    pub fn close(&mut self, now: Instant) {
        if self.phase == Phase::Open {
            self.phase = Phase::Finishing;
            self.steps.values_mut().for_each(|step| step.finish(now));
        }
    }

    pub fn handle(&mut self, event: RunEvent, now: Instant) {
        match event {
            RunEvent::Step(job, event) => self.handle_step(job, event, now),
            RunEvent::Topology(xml) => self.server.handle_topology(xml),
            RunEvent::Connected(client) => {
                self.hello_deadlines.push_back((now + HELLO_TIMEOUT, client))
            }
            RunEvent::Received(client, bytes) => self.server.handle_bytes(client, &bytes, now),
            RunEvent::Disconnected(client) => self.server.handle_disconnect(client),
            RunEvent::Overflowed(client) => self.server.handle_overflow(client),
            RunEvent::Report(message) => {
                if let RunUp::Inspected(serial, _) = &message {
                    self.inspections.remove(serial);
                }
                self.send(message);
            }
            RunEvent::Closed => {
                self.phase = Phase::Closed;
                if self.owes_answer {
                    self.send(RunUp::Closed);
                }
            }
        }
    }

    fn handle_step(&mut self, job: JobId, event: StepEvent, now: Instant) {
        let Some(step) = self.steps.get_mut(&job) else { return };
        match event {
            StepEvent::Prepared(result) => {
                let result = result.map(|(info, readiness)| {
                    self.server.add_job(*info);
                    readiness
                });
                self.send(RunUp::Prepared(job, result));
            }
            StepEvent::Started => step.open_streams += 2,
            StepEvent::NotStarted(proc, problem) => {
                step.count_end();
                self.send(RunUp::NotStarted(proc, problem));
            }
            StepEvent::Exited(..) if step.is_lost => {}
            StepEvent::Exited(proc, exit) => {
                // The exit is reported before the server's actions: it may be why others now wait in vain.
                let stage = self.server.handle_exit(proc);
                if let Some(message) = step.add_exit(proc, exit, stage, now) {
                    self.send(message);
                }
            }
            StepEvent::StreamClosed => step.open_streams -= 1,
            StepEvent::StreamBlocked => step.block_stream(now),
            StepEvent::StreamResumed => step.resume_stream(now),
            StepEvent::Isolated(proc) => {
                // A rank that has connected may run what it likes beside its MPI program.
                let (living, _) = self.server.activities();
                if living.iter().all(|&it| it.0 != proc || it.1 == Activity::Unconnected) {
                    self.send(RunUp::Warning(Warning::Isolated));
                }
            }
            StepEvent::Alert(proc, code) => self.server.alert(proc, code),
            StepEvent::Lost(reason) => {
                step.is_lost = true;
                Vec::from_iter(step.due_exits(now)).into_iter().for_each(|it| self.send(it));
                self.send(RunUp::StepLost(job, reason));
                let (living, _) = self.server.activities();
                for (proc, _) in living.into_iter().filter(|(proc, _)| proc.job == job) {
                    self.server.handle_exit(proc);
                }
            }
            StepEvent::TaskEnded(end) => {
                step.task_end = Some(end);
                step.finish(now);
            }
            StepEvent::Swept => {
                let was_asked =
                    std::mem::replace(&mut step.phase, StepPhase::Flushing) == StepPhase::Sweeping;
                // The driver frees a step on this action.
                if !was_asked {
                    self.act(RunAction::Step(job, StepAction::Sweep));
                }
            }
            StepEvent::Report(message) => {
                if let RunUp::Output(output) = &message {
                    step.count_output(output.bytes.len());
                }
                self.send(message);
            }
        }
    }

    /// Does what has become possible or due. It follows every other call.
    pub fn advance(&mut self, now: Instant) {
        if self.is_closed() {
            return;
        }
        let (id, actions) = (self.id, &mut self.actions);
        let report = |message| Action::Send(Up::Run(id, message));
        self.steps.retain(|&job, step| {
            actions.extend(step.due_exits(now).map(report));
            if step.is_drained(now) {
                step.phase = StepPhase::Sweeping;
                actions.push(Action::Run(id, RunAction::Step(job, StepAction::Sweep)));
            }
            if step.is_finished() {
                actions.extend(step.last_message().map(report));
            }
            !step.is_finished()
        });
        self.drop_silent_clients(now);
        self.server.handle_timeout(now);
        while let Some(action) = self.server.poll_action() {
            if self.phase != Phase::Closing {
                self.actions.push(Action::of_server(id, action));
            }
        }
        if self.phase == Phase::Finishing && self.steps.is_empty() && self.inspections.is_empty() {
            self.act(RunAction::Close);
            self.phase = Phase::Closing;
        }
    }

    fn drop_silent_clients(&mut self, now: Instant) {
        while let Some(&(_, client)) =
            self.hello_deadlines.front().filter(|(deadline, _)| *deadline <= now)
        {
            self.hello_deadlines.pop_front();
            if !self.server.knows(client) {
                self.act(RunAction::Drop(client));
            }
        }
    }

    fn act_on_step(&mut self, job: JobId, action: StepAction) {
        if self.steps.contains_key(&job) {
            self.act(RunAction::Step(job, action));
        }
    }

    fn act(&mut self, action: RunAction) {
        if self.phase != Phase::Closing {
            self.actions.push(Action::Run(self.id, action));
        }
    }

    fn send(&mut self, message: RunUp) {
        self.actions.push(Action::Send(Up::Run(self.id, message)));
    }
}
