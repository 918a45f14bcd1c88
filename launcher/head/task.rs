//! The tasks that a farm gets from its client, and what it reports about them.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use pfexec::Usage;
use protocol::Stream;
use rmaps::Rank;
use serde::{Deserialize, Serialize};

use super::failure::Failure;

/// One line, or one value for the template.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    /// It counts all tasks from 1, including those that `--resume` skips.
    pub number: u64,
    /// The line in the file, counted from 1. `--array` has none.
    pub line: Option<u64>,
    pub value: OsString,
}

/// The next tasks, in order.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TaskBatch {
    pub tasks: Vec<Task>,
    /// How many tasks `--resume` has skipped since the last batch.
    pub skipped: u64,
    /// How many tasks there are in all, skipped ones included, once that is known.
    pub total: Option<u64>,
    /// Set in the last batch. The error tells why the rest cannot be read, with file and line.
    pub end: Option<Result<(), String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TryId {
    /// It counts from 0 the tasks that this farm runs, so it has no gaps after `--resume`.
    pub position: u64,
    pub task: u64,
    /// It counts the task's tries from 1.
    pub number: u32,
}

/// What a farm tells its client. All of a try's output comes before its record.
#[derive(Debug, Serialize, Deserialize)]
pub enum FarmReport {
    Output(TaskOutput),
    Ended(Box<TryRecord>),
    /// It comes a few times a second, if standard error is a terminal.
    Progress(Progress),
    /// This host gets no tasks for now, because this many in a row have failed there.
    SetAside {
        host: String,
        failures: u32,
    },
    /// The last report.
    Summary(Summary),
}

/// Whole lines, or an unfinished line that could not be held back any longer.
#[derive(Debug, Serialize, Deserialize)]
pub struct TaskOutput {
    pub id: TryId,
    /// `None` if the task is a single process.
    pub rank: Option<Rank>,
    /// Where the process runs.
    pub host: Arc<str>,
    pub pid: u32,
    pub stream: Stream,
    pub bytes: Bytes,
}

/// A try that has ended. Times count from the start of prun.
#[derive(Debug, Serialize, Deserialize)]
pub struct TryRecord {
    pub id: TryId,
    pub task: Task,
    /// It is empty for a task that can never fit.
    pub hosts: Vec<Arc<str>>,
    pub started: Duration,
    pub ended: Duration,
    pub outcome: TryOutcome,
    /// Why it did not succeed. The cause gives the exit status.
    pub failure: Option<Failure>,
    pub usage: Usage,
    /// This farm will not try the task again.
    pub is_last: bool,
}

/// The names are also those in the task log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TryOutcome {
    Succeeded,
    Failed,
    /// One of its nodes was lost.
    Lost,
    /// The farm ended it, for example after a signal. It does not count as a failed task.
    Interrupted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// All tasks, skipped ones included, once that is known.
    pub total: Option<u64>,
    pub skipped: u64,
    pub succeeded: u64,
    /// The tasks whose last try failed, or was lost.
    pub failed: u64,
    pub running: u64,
    /// The time since the farm could start its first task.
    pub elapsed: Duration,
    pub slots: u64,
    /// The fraction of the slots' time so far that tasks and their jobs have held.
    pub busy: f64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub progress: Progress,
    /// Why some tasks were left unfinished, if any were.
    pub stop: Option<Stop>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stop {
    Interrupted(pfexec::Signal),
    /// `--timeout`, or a failure of prun itself. Each has its own message.
    Ended,
    MaxFailures,
    AllocationEnds,
}

/// A farm, as `prun-ctl` shows it.
#[derive(Debug, Serialize, Deserialize)]
pub struct FarmView {
    pub progress: Progress,
    /// The oldest first.
    pub running: Vec<TaskView>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TaskView {
    pub id: TryId,
    pub text: String,
    pub hosts: Vec<Arc<str>>,
    pub slots: u32,
    pub age: Duration,
    /// A prun inside the task waits for slots.
    pub is_waiting: bool,
}
