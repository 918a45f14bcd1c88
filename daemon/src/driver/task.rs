//! The life of a farm's task that is a single process. It is a step with no PMIx job and no sensors.
//!
//! Its parent is a step process from the pool, so a task that leaves nothing behind costs one
//! process, one message to that parent, and two from it.

use std::os::fd::OwnedFd;
use std::rc::Rc;

use pfexec::{Exit, Signal, StartFailure, StepCommand, StepReport, Usage};
use protocol::{Problem, Stream, TaskEnd, TaskStart};
use rmaps::{Proc, Rank};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::watch;
use tokio::task::spawn_local;

use super::farm::{Farm, Process};
use super::prepare;
use crate::iof::output::Forwarder;
use crate::node::{StepEvent, StepEvents};

/// Starts the task. Signals for it go through the returned channel. When that is dropped, it sweeps.
pub(super) fn start(
    farm: Rc<Farm>,
    start: TaskStart,
    events: StepEvents,
) -> UnboundedSender<Signal> {
    let (sender, signals) = mpsc::unbounded_channel();
    let mut task = Task { farm, events, signals, is_swept: watch::Sender::new(false) };
    spawn_local(async move {
        if let Some(end) = task.run(start).await {
            task.events.push(StepEvent::TaskEnded(end));
        }
        task.is_swept.send_replace(true);
        task.events.push(StepEvent::Swept);
    });
    sender
}

struct Task {
    farm: Rc<Farm>,
    events: StepEvents,
    signals: UnboundedReceiver<Signal>,
    is_swept: watch::Sender<bool>,
}

/// What became of one command.
enum Attempt {
    /// Nothing of it is left. It has the task's end, unless that was reported before the sweep.
    Done(Option<TaskEnd>),
    NotStarted(StartFailure),
}

impl Task {
    /// Returns when nothing of the task is left, with its end if that has not been reported.
    async fn run(&mut self, start: TaskStart) -> Option<TaskEnd> {
        let mut is_stopped = false;
        let ended_early = async {
            loop {
                match self.signals.recv().await.unwrap_or(Signal::KILL) {
                    signal if signal == Signal::KILL || signal.asks_to_end() => return signal,
                    signal => is_stopped = signal == Signal::TSTP,
                }
            }
        };
        let process = tokio::select! {
            biased;
            process = self.farm.clone().prepare(self.events.1, start) => process,
            signal = ended_early => return Some(TaskEnd::Exited(Exit::Killed(signal), Usage::default())),
        };
        let result = async { self.run_process(&process?, is_stopped).await };
        result.await.unwrap_or_else(|problem| Some(TaskEnd::NotStarted(problem)))
    }

    async fn run_process(
        &mut self,
        process: &Process,
        is_stopped: bool,
    ) -> Result<Option<TaskEnd>, Problem> {
        let node = self.farm.run.node.clone();
        let mut problem = None;
        for command in &process.commands {
            let launch = process.launch(command)?;
            let parent = node.step_pool.take().map_err(|it| Problem::Resources(it.to_string()))?;
            parent.send(StepCommand::Start(Box::new(launch)));
            if is_stopped {
                parent.send(StepCommand::Signal(Signal::TSTP));
            }
            match self.follow(parent).await {
                Attempt::Done(end) => return Ok(end),
                Attempt::NotStarted(failure) => {
                    let may_go_on =
                        matches!(failure, StartFailure::NotFound | StartFailure::Exec(_));
                    problem = Some(prepare::problem_of(failure, &command[0], &process.directory));
                    if !may_go_on {
                        break;
                    }
                }
            }
        }
        problem.map_or(Ok(None), Err)
    }

    /// Follows the command that `parent` was told to start, and then returns `parent` to the pool.
    async fn follow(&mut self, mut parent: pfexec::Step) -> Attempt {
        let (mut attempt, mut is_sweeping) = (Attempt::Done(None), false);
        loop {
            let report = tokio::select! {
                biased;
                report = parent.next() => report,
                signal = self.signals.recv(), if !is_sweeping => {
                    is_sweeping = signal.is_none();
                    parent.send(signal.map_or(StepCommand::Sweep, StepCommand::Signal));
                    continue;
                }
            };
            match report {
                StepReport::Started { pid, files, .. } => {
                    if let Err(error) = self.forward_output(pid, files) {
                        attempt = Attempt::NotStarted(StartFailure::Resources(error.to_string()));
                        parent.send(StepCommand::Sweep);
                    }
                }
                StepReport::NotStarted(_, failure) => {
                    attempt = Attempt::NotStarted(failure);
                    parent.send(StepCommand::Sweep);
                }
                StepReport::Exited(..) if matches!(attempt, Attempt::NotStarted(_)) => {}
                // What it has left behind may still write output, until the node says to sweep.
                StepReport::Exited(_, exit, usage) => {
                    self.events.push(StepEvent::TaskEnded(self.end_of(exit, usage)))
                }
                StepReport::Ended(exit, usage) => {
                    if let Attempt::Done(end) = &mut attempt {
                        *end = Some(self.end_of(exit, usage));
                    }
                    break;
                }
                StepReport::Swept { is_empty: true } => break,
                StepReport::Swept { is_empty: false } => return attempt,
                StepReport::Lost(reason) => return Attempt::Done(Some(TaskEnd::Lost(reason))),
            }
        }
        self.farm.run.node.step_pool.put_back(parent);
        attempt
    }

    fn forward_output(&self, pid: u32, files: Vec<OwnedFd>) -> std::io::Result<()> {
        let pipes: Vec<Receiver> =
            files.into_iter().map(Receiver::from_owned_fd_unchecked).collect::<Result<_, _>>()?;
        self.events.push(StepEvent::Started);
        for (pipe, stream) in pipes.into_iter().zip([Stream::Stdout, Stream::Stderr]) {
            let forwarder = Forwarder {
                keeps_lines_whole: true,
                line_timeout: self.farm.plan.common.line_timeout,
                proc: Proc { job: self.events.1, rank: Rank(0) },
                pid,
                stream,
                credit: self.farm.run.credit.clone(),
                activity: Rc::default(),
                events: self.events.clone(),
            };
            spawn_local(forwarder.run(pipe, self.is_swept.subscribe()));
        }
        Ok(())
    }

    fn end_of(&self, exit: Exit, usage: Usage) -> TaskEnd {
        // A shell exits with the status of its child.
        let was_killed = exit.status() == Signal::KILL.status();
        match was_killed && self.farm.run.node.oom_kills.claim(self.farm.oom_kills_before) {
            true => TaskEnd::OutOfMemory(usage),
            false => TaskEnd::Exited(exit, usage),
        }
    }
}
