//! Ending tries: signals, time limits and lost nodes, and whether a task is tried again.

use std::time::Duration;

use pfexec::{Exit, Signal};
use protocol::{DaemonId, RunDown, RunId, TaskEnd, Trip};
use rmaps::JobId;

use super::node::{Change, NodeState, Part};
use super::tries::{Phase, Try};
use super::{Effect, Farm, Request, SIGNAL_WAIT, State};
use crate::head::failure::{Cause, Failure};
use crate::head::interface::ClientEvent;
use crate::head::task::{FarmReport, Stop, TryOutcome, TryRecord};

/// How long a node may take to report the end of a task that was sent SIGKILL.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);

impl Farm {
    /// Passes a signal on to the tasks: to all of them, or to the processes on one daemon's node.
    pub fn signal(&mut self, signal: Signal, only_on: Option<DaemonId>) {
        if only_on.is_none() && [Signal::TSTP, Signal::CONT].contains(&signal) {
            self.are_tasks_stopped = signal == Signal::TSTP;
        }
        let is_meant = |running: &Try| {
            let here = self.slots.nodes()[running.share[0].node].daemon;
            !matches!(running.phase, Phase::Held(_))
                && only_on.is_none_or(|daemon| daemon == here && self.policy.process.is_some())
        };
        for key in self.tries.keys(is_meant) {
            self.send_signal(key, signal);
        }
    }

    fn send_signal(&mut self, key: JobId, signal: Signal) {
        let running = &self.tries.all[&key];
        let runs = match self.policy.process {
            Some(_) => {
                let daemon = self.slots.nodes()[running.share[0].node].daemon;
                self.effects.push_back(Effect::Send(daemon, RunDown::Signal(key, signal)));
                // An inner prun passes other signals on by itself, but cannot catch these.
                let is_direct = [Signal::TSTP, Signal::CONT].contains(&signal);
                if is_direct { running.launches.clone() } else { Vec::new() }
            }
            None => vec![RunId(key.0)],
        };
        runs.into_iter()
            .for_each(|run| self.ask_head(Request::Tell(run, ClientEvent::Signal(signal))));
    }

    /// Asks a try to end. Its exit status no longer counts, since it may exit with 0 half done.
    pub(super) fn stop_try(
        &mut self,
        key: JobId,
        outcome: TryOutcome,
        failure: Failure,
        signal: Signal,
    ) {
        let Some(running) = self.tries.all.get_mut(&key) else { return };
        // The same SIGTERM has now reached prun or a daemon, so the task is not at fault.
        if outcome != TryOutcome::Failed && running.was_terminated() {
            running.verdict = Some((outcome, failure.clone().into()));
        }
        let (phase, time) = match running.phase {
            Phase::Held(_) => {
                self.tries.set_deadline(key, Some(self.time.elapsed));
                return;
            }
            Phase::Running | Phase::Stopping if signal == Signal::KILL => {
                (Phase::Killing, KILL_TIMEOUT)
            }
            Phase::Running => (Phase::Stopping, self.request.policy.grace),
            _ => return,
        };
        running.judge(outcome, failure);
        running.phase = phase;
        self.tries.set_deadline(key, Some(self.time.elapsed.saturating_add(time)));
        self.send_signal(key, signal);
    }

    pub(super) fn check_deadlines(&mut self) {
        while let Some((_, key)) =
            self.tries.next_deadline().filter(|&(due, _)| due <= self.time.elapsed)
        {
            self.tries.set_deadline(key, None);
            let (running, limit) = (&self.tries.all[&key], self.request.policy.run_timeout);
            let cause = Cause::TimedOut {
                limit: limit.unwrap_or_default(),
                is_run_time: true,
                queued: None,
            };
            match running.phase {
                Phase::Running => {
                    self.stop_try(key, TryOutcome::Failed, Failure::of(cause), Signal::TERM)
                }
                Phase::Stopping => {
                    self.stop_try(key, TryOutcome::Failed, Failure::of(cause), Signal::KILL)
                }
                Phase::Held(_) => self.release(key),
                // A run has its own limit for ranks that cannot be killed.
                _ if self.policy.process.is_none() => {}
                _ if self.state != State::Serving => self.process_ended(key),
                // The node gives up on the process after a while, and then reports the task's end.
                // The deadline stays, so that a farm that is stopped meanwhile does not wait for that.
                _ => {
                    let daemon = self.slots.nodes()[running.share[0].node].daemon;
                    self.effects.push_back(Effect::Send(daemon, RunDown::Finish(key)));
                    self.tries.set_deadline(key, Some(self.time.elapsed + KILL_TIMEOUT));
                }
            }
        }
    }

    pub fn task_ended(&mut self, key: JobId, end: TaskEnd) {
        let Some(running) = self.tries.all.get_mut(&key) else { return };
        let (cause, usage) = match end {
            TaskEnd::Exited(Exit::Code(0), usage) => (None, usage),
            TaskEnd::Exited(exit, usage) => (Some(Cause::Ended(exit)), usage),
            TaskEnd::OutOfMemory(usage) => (Some(Cause::Tripped(Trip::OutOfMemory)), usage),
            TaskEnd::NotStarted(problem) => (Some(Cause::Problem(problem)), Default::default()),
            TaskEnd::Lost(reason) => (Some(Cause::ParentLost(reason)), Default::default()),
        };
        running.add_usage(usage);
        if let Some(cause) = cause {
            let mut failure = Failure::of(cause);
            failure.hosts.insert(self.slots.nodes()[running.share[0].node].name.to_string());
            running.judge(TryOutcome::Failed, failure);
        }
        self.process_ended(key);
    }

    /// The try's own processes are gone, so no inner launch of it may go on.
    pub(super) fn process_ended(&mut self, key: JobId) {
        let Some(running) = self.tries.all.get_mut(&key) else { return };
        running.phase = Phase::Ended;
        for run in running.launches.clone() {
            match self.launches.is_waiting(run) {
                true => self.refuse_launch(run, Cause::TaskIsOver),
                false => self.ask_head(Request::Abandon(run)),
            }
        }
        self.tries.set_deadline(key, None);
        self.conclude_if_ended(key);
    }

    pub(super) fn conclude_if_ended(&mut self, key: JobId) {
        let is_over = |it: &&mut Box<Try>| it.phase == Phase::Ended && it.launches.is_empty();
        let Some(ended) = self.tries.all.get_mut(&key).filter(is_over) else { return };
        if ended.was_terminated() {
            ended.phase = Phase::Held(self.time.age);
            self.tries.set_deadline(key, Some(self.time.elapsed + SIGNAL_WAIT));
        } else {
            self.release(key);
        }
    }

    /// Frees the slots of a try that has ended, and concludes it.
    fn release(&mut self, key: JobId) {
        let ended = self.tries.remove(key).expect("a try is released once");
        self.slots.apply(&ended.share, Change::TaskEnds);
        self.conclude(ended);
    }

    /// Records a try that has ended or can never start, and decides what follows.
    pub(super) fn conclude(
        &mut self,
        Try { mut pending, share, started, phase, verdict, usage, .. }: Try,
    ) {
        let (outcome, failure) =
            verdict.map_or((TryOutcome::Succeeded, None), |(it, failure)| (it, Some(*failure)));
        pending.failures += u32::from(outcome == TryOutcome::Failed);
        pending.losses += u32::from(outcome == TryOutcome::Lost);
        let is_retried = match outcome {
            TryOutcome::Failed => pending.failures <= self.policy.retries && !share.is_empty(),
            TryOutcome::Lost => pending.losses <= self.policy.lost_retries,
            TryOutcome::Succeeded | TryOutcome::Interrupted => false,
        };
        let has_failed = matches!(outcome, TryOutcome::Failed | TryOutcome::Lost) && !is_retried;
        let first_status = failure
            .as_ref()
            .filter(|_| has_failed && self.progress.failed == 0)
            .map(|it| it.cause.status());
        self.effects.extend(first_status.map(|status| Effect::Record(Cause::Tasks(status))));
        self.progress.succeeded += u64::from(outcome == TryOutcome::Succeeded);
        self.progress.failed += u64::from(has_failed);

        let (id, task, hosts) = (pending.id, pending.task.clone(), self.host_names(&share));
        let ended = if let Phase::Held(since) = phase { since } else { self.time.age };
        let record = TryRecord {
            id,
            task,
            hosts,
            started,
            ended,
            outcome,
            failure,
            usage,
            is_last: !is_retried,
        };
        self.report(FarmReport::Ended(record.into()));
        self.judge_node(&share, outcome);
        if is_retried {
            (pending.id.number, pending.last_node) =
                (id.number.saturating_add(1), Some(share[0].node));
            self.backlog.retries.push_back(pending);
        }
        if has_failed && Some(self.progress.failed) == self.policy.max_failures {
            self.end(Stop::MaxFailures, Signal::TERM);
        }
    }

    fn judge_node(&mut self, share: &[Part], outcome: TryOutcome) {
        for &Part { node, .. } in share {
            match outcome {
                TryOutcome::Failed => {
                    self.health.task_failed(node, &mut self.slots, self.time.elapsed)
                }
                TryOutcome::Succeeded => {
                    for bad in self.health.task_succeeded(node, &mut self.slots) {
                        let host = self.slots.nodes()[bad].name.to_string();
                        self.report(FarmReport::SetAside {
                            host,
                            failures: self.health.failures_in_a_row(bad),
                        });
                    }
                }
                TryOutcome::Lost | TryOutcome::Interrupted => {}
            }
        }
    }

    /// A node is gone, or will be soon. The tries that use it get `signal`, and run again elsewhere.
    /// Returns false if that leaves no node.
    pub fn lose_node(&mut self, daemon: DaemonId, failure: &Failure, signal: Signal) -> bool {
        let Some(&node) = self.node_of.get(&daemon) else { return true };
        self.slots.set_state(node, NodeState::Lost);
        for key in self.slots.nodes()[node].tasks() {
            self.stop_try(key, TryOutcome::Lost, failure.clone(), signal);
        }
        !self.slots.has_lost_all()
    }

    /// The link to a daemon has closed, so it will not report the end of its processes.
    pub fn forget_daemon(&mut self, daemon: DaemonId) {
        let Some(&node) = self.node_of.get(&daemon) else { return };
        let mut keys = self.slots.nodes()[node].tasks();
        keys.retain(|key| {
            self.policy.process.is_some() && self.tries.all[key].share[0].node == node
        });
        for key in keys {
            self.process_ended(key);
        }
    }
}
