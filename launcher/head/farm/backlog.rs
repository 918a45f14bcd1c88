//! The tasks that wait for their first try or for another one.

use std::collections::VecDeque;

use crate::head::task::{Task, TaskBatch, TryId};

/// The client is asked for more tasks while fewer than this wait.
const LOW_WATER_MARK: usize = 4096;

/// A task, and its next or present try.
#[derive(Debug)]
pub struct Pending {
    pub task: Task,
    pub id: TryId,
    /// How many of its tries have failed, and how many were lost.
    pub failures: u32,
    pub losses: u32,
    /// The node on which its last try ran.
    pub last_node: Option<usize>,
}

#[derive(Debug, Default)]
pub struct Backlog {
    pub fresh: VecDeque<Pending>,
    /// They go before fresh tasks.
    pub retries: VecDeque<Pending>,
    /// How many tasks have come.
    count: u64,
    is_reading: bool,
    /// Set once no more tasks will come.
    end: Option<Result<(), String>>,
}

impl Backlog {
    pub fn add(&mut self, batch: TaskBatch) {
        (self.is_reading, self.end) = (false, batch.end);
        for task in batch.tasks {
            let id = TryId { position: self.count, task: task.number, number: 1 };
            self.count += 1;
            self.fresh.push_back(Pending { task, id, failures: 0, losses: 0, last_node: None });
        }
    }

    /// Tells whether to ask the client for more tasks now.
    pub fn start_reading(&mut self) -> bool {
        let is_due = !self.is_reading && self.end.is_none() && self.fresh.len() < LOW_WATER_MARK;
        self.is_reading |= is_due;
        is_due
    }

    /// No task waits, and none will come.
    pub fn is_exhausted(&self) -> bool {
        self.end.is_some() && self.fresh.is_empty() && self.retries.is_empty()
    }

    /// The file has tasks that could not be read.
    pub fn is_cut_short(&self) -> bool {
        matches!(self.end, Some(Err(_)))
    }
}
