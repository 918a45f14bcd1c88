//! A step is the ranks of one job on one node. They are started, signalled and ended together.
//!
//! [`serve`] runs in the ranks' parent, which is the worker or a step process. It starts the ranks on
//! another thread, so it still handles commands while a rank hangs in `chdir` or `execve`. A rank is
//! identified by its index in the [`Launch`].

use std::os::fd::OwnedFd;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;
use tokio::task::{JoinSet, spawn_local};
use tokio::time::timeout;

use crate::children::Children;
use crate::launch::{Launch, StartFailure, StartResult};
use crate::status::{Exit, Signal, Usage};
use crate::step_socket::Message;
use crate::{threads, tree};

#[derive(Debug, Serialize, Deserialize)]
pub enum StepCommand {
    Start(Box<Launch>),
    /// Signals each rank's process group. TSTP, CONT and KILL also stop, resume or kill every process
    /// that the ranks started. A signal that asks ranks to end begins their grace period.
    Signal(Signal),
    SignalSome(Vec<usize>, Signal),
    /// Kills the ranks and every process that they started. Another `Start` may follow the `Swept`
    /// report.
    Sweep,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum StepReport {
    Started {
        rank: usize,
        pid: u32,
        /// Our ends of the rank's stdout, its stderr, its socket and, if that is a pipe, its stdin. All
        /// are non-blocking.
        #[serde(skip)]
        files: Vec<OwnedFd>,
    },
    NotStarted(usize, StartFailure),
    /// A rank has ended. If KILL came before the rank started, no `Started` was sent for it.
    Exited(usize, Exit, Usage),
    /// The rank of a launch that [ends by itself](Launch::ends_by_itself) has ended, and has left
    /// nothing to sweep. Another `Start` may follow.
    Ended(Exit, Usage),
    Swept {
        /// False if a process hangs in the kernel, where it cannot be killed.
        is_empty: bool,
    },
    /// The step process has died for this reason, and all its descendants were killed.
    Lost(String),
}

impl Message for StepCommand {
    fn files(&mut self) -> Option<&mut Vec<OwnedFd>> {
        if let Self::Start(launch) = self { Some(&mut launch.files) } else { None }
    }
}

impl Message for StepReport {
    fn files(&mut self) -> Option<&mut Vec<OwnedFd>> {
        if let Self::Started { files, .. } = self { Some(files) } else { None }
    }
}

/// A handle on the parent of a step's ranks.
#[derive(Debug)]
pub struct Step {
    pub(crate) commands: UnboundedSender<StepCommand>,
    pub(crate) reports: UnboundedReceiver<StepReport>,
}

impl Step {
    /// A step whose ranks are children of this process. There can be only one such step at a time.
    pub fn direct(children: &Children) -> Self {
        let (step, commands, reports) = Self::with_channels();
        spawn_local(serve(children.clone(), commands, reports));
        step
    }

    /// A handle, and the other ends of its channels.
    pub(crate) fn with_channels()
    -> (Self, UnboundedReceiver<StepCommand>, UnboundedSender<StepReport>) {
        let (commands, received) = mpsc::unbounded_channel();
        let (sender, reports) = mpsc::unbounded_channel();
        (Self { commands, reports }, received, sender)
    }

    pub fn send(&self, command: StepCommand) {
        _ = self.commands.send(command);
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> StepReport {
        self.reports.recv().await.unwrap_or_else(|| StepReport::Lost("it has ended".into()))
    }
}

/// Handles commands until the channel closes.
async fn serve(
    children: Children,
    mut commands: UnboundedReceiver<StepCommand>,
    reports: UnboundedSender<StepReport>,
) {
    while let Some(command) = commands.recv().await {
        if let StepCommand::Start(launch) = command {
            Ranks::start(*launch, &children, &reports).run(&mut commands).await;
        }
    }
}

struct Ranks<'a> {
    children: &'a Children,
    reports: &'a UnboundedSender<StepReport>,
    /// The pids of the ranks that have been tried so far. One that failed has none.
    pids: Vec<Option<u32>>,
    /// How many ranks are still to start.
    unstarted: usize,
    results: UnboundedReceiver<StartResult>,
    /// Completes when the thread that starts the ranks is done.
    thread: oneshot::Receiver<()>,
    /// Signals that arrived while ranks were starting, each with the ranks that it is for. `None` means
    /// all ranks.
    early_signals: Vec<(Option<Vec<usize>>, Signal)>,
    exits: JoinSet<StepReport>,
    ends_by_itself: bool,
    signals_ranks_only: bool,
}

impl<'a> Ranks<'a> {
    fn start(
        launch: Launch,
        children: &'a Children,
        reports: &'a UnboundedSender<StepReport>,
    ) -> Self {
        let (sender, results) = mpsc::unbounded_channel();
        let (unstarted, inheritance) = (launch.ranks.len(), children.inheritance.clone());
        children.spare_orphans_of_helpers();
        children.expect_ranks(true);
        Self {
            children,
            reports,
            pids: Vec::new(),
            unstarted,
            results,
            ends_by_itself: launch.ends_by_itself,
            signals_ranks_only: launch.signals_ranks_only,
            thread: threads::run(move || launch.run(&inheritance, &sender), true),
            early_signals: Vec::new(),
            exits: JoinSet::new(),
        }
    }

    async fn run(mut self, commands: &mut UnboundedReceiver<StepCommand>) {
        loop {
            tokio::select! {
                biased;
                Some(result) = self.results.recv(), if self.unstarted > 0 => self.add(result),
                Some(Ok(exit)) = self.exits.join_next() => match exit {
                    StepReport::Exited(_, exit, usage) if self.ends_by_itself && self.children.are_all_gone() => {
                        return self.report(StepReport::Ended(exit, usage));
                    }
                    exit => self.report(exit),
                },
                command = commands.recv() => match command {
                    Some(StepCommand::Signal(signal)) => self.signal_all(signal),
                    Some(StepCommand::SignalSome(ranks, signal)) => self.signal_some(ranks, signal),
                    Some(StepCommand::Sweep) => return self.sweep().await,
                    Some(StepCommand::Start(_)) => {}
                    None => return,
                },
            }
        }
    }

    fn add(&mut self, result: StartResult) {
        let rank = self.pids.len();
        self.unstarted -= 1;
        match result {
            Ok((pid, files)) => {
                let mut child = self.children.adopt_rank(pid);
                let pid = child.pid();
                self.pids.push(Some(pid));
                for (ranks, signal) in &self.early_signals {
                    if ranks.as_ref().is_none_or(|ranks| ranks.contains(&rank)) {
                        self.children.signal_rank(pid, *signal, self.signals_ranks_only);
                    }
                }
                self.report(StepReport::Started { rank, pid, files });
                self.exits.spawn_local(async move {
                    let (exit, usage) = child.exit().await;
                    StepReport::Exited(rank, exit, usage)
                });
            }
            Err(error) => {
                self.pids.push(None);
                self.report(StepReport::NotStarted(rank, error.into()));
            }
        }
        if self.unstarted == 0 {
            self.children.expect_ranks(false);
        }
    }

    /// The ranks that have not started by now count as killed. One of them may hang in `execve`.
    fn stop_starting(&mut self) {
        self.results.close();
        while let Ok(result) = self.results.try_recv() {
            self.add(result);
        }
        for rank in (self.pids.len()..).take(std::mem::take(&mut self.unstarted)) {
            self.report(StepReport::Exited(rank, Exit::Killed(Signal::KILL), Usage::default()));
        }
        self.children.expect_ranks(false);
    }

    fn signal_all(&mut self, signal: Signal) {
        if signal == Signal::KILL {
            self.stop_starting();
        } else if self.unstarted > 0 {
            let sent = if signal == Signal::TSTP { Signal::STOP } else { signal };
            self.early_signals.push((None, sent));
            // Also send CONT, since a stopped process would not act on the signal.
            self.early_signals.extend(signal.asks_to_end().then_some((None, Signal::CONT)));
        }
        self.children.signal_ranks(signal, self.signals_ranks_only);
    }

    fn signal_some(&mut self, ranks: Vec<usize>, signal: Signal) {
        for pid in ranks.iter().filter_map(|&rank| *self.pids.get(rank)?) {
            self.children.signal_rank(pid, signal, self.signals_ranks_only);
        }
        if self.unstarted > 0 {
            self.early_signals.push((Some(ranks), signal));
        }
    }

    async fn sweep(mut self) {
        self.stop_starting();
        let deadline = Instant::now() + tree::KILL_TIMEOUT;
        // Until the thread is done, it may start one more rank.
        let mut is_done = self.thread.try_recv().is_ok();
        while !is_done && Instant::now() < deadline {
            self.children.signal_ranks(Signal::KILL, false);
            is_done = timeout(tree::POLL_INTERVAL, &mut self.thread).await.is_ok();
        }
        let is_empty = self.children.sweep(deadline).await && is_done;
        self.report(StepReport::Swept { is_empty });
    }

    fn report(&self, report: StepReport) {
        _ = self.reports.send(report);
    }
}
