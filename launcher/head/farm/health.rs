//! Setting aside a node on which every task fails. Its tasks end quickly, so it would otherwise get
//! most of them.
//!
//! A run of failures can also be the tasks' own fault. So the last usable node is never set aside:
//! if tasks fail there too, all nodes come back. And a node that is set aside gets one task from
//! time to time, and comes back if that succeeds.

use std::collections::BTreeSet;
use std::time::Duration;

use super::node::NodeState;
use super::slots::Slots;

/// A node is set aside after this many failures in a row, if no task has succeeded on it yet.
const LIMIT_WITHOUT_SUCCESS: u32 = 5;
const LIMIT: u32 = 20;
/// The wait before a node that was set aside gets its first test. It doubles each time.
const FIRST_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default)]
struct Record {
    failures_in_a_row: u32,
    has_succeeded: bool,
    /// Set while the node is set aside or being tested: how long it has to wait before a test.
    wait: Option<Duration>,
}

/// Nodes are positions in the farm's nodes, and times are values of the run's clock.
#[derive(Debug)]
pub struct Health {
    records: Vec<Record>,
    /// When each node that is set aside gets its next test.
    tests: BTreeSet<(Duration, usize)>,
    /// The nodes that are set aside, until a success on another node shows that it is their fault.
    unannounced: Vec<usize>,
}

impl Health {
    pub fn new(nodes: usize) -> Self {
        Self {
            records: vec![Record::default(); nodes],
            tests: BTreeSet::new(),
            unannounced: Vec::new(),
        }
    }

    pub fn failures_in_a_row(&self, node: usize) -> u32 {
        self.records[node].failures_in_a_row
    }

    pub fn poll_timeout(&self) -> Option<Duration> {
        self.tests.first().map(|&(due, _)| due)
    }

    /// Makes the nodes usable whose test is due.
    pub fn advance(&mut self, slots: &mut Slots, elapsed: Duration) {
        while let Some(&(_, node)) = self.tests.first().filter(|(due, _)| *due <= elapsed) {
            self.tests.pop_first();
            slots.set_state(node, NodeState::Usable);
        }
    }

    /// A node that is being tested gets only this one task.
    pub fn task_started(&mut self, node: usize, slots: &mut Slots, elapsed: Duration) {
        if let Some(wait) = self.records[node].wait {
            self.set_aside(node, wait.saturating_mul(2), slots, elapsed);
        }
    }

    /// Returns the nodes that the user should now hear of.
    pub fn task_succeeded(&mut self, node: usize, slots: &mut Slots) -> Vec<usize> {
        if self.records[node].wait.is_some() {
            self.restore(node, slots);
        }
        self.records[node] = Record { has_succeeded: true, ..Record::default() };
        std::mem::take(&mut self.unannounced)
    }

    pub fn task_failed(&mut self, node: usize, slots: &mut Slots, elapsed: Duration) {
        let record = &mut self.records[node];
        record.failures_in_a_row = record.failures_in_a_row.saturating_add(1);
        let limit = if record.has_succeeded { LIMIT } else { LIMIT_WITHOUT_SUCCESS };
        if record.failures_in_a_row >= limit && record.wait.is_none() {
            self.unannounced.push(node);
            self.set_aside(node, FIRST_WAIT, slots, elapsed);
        }
    }

    /// Makes all nodes usable that are set aside, and tells whether there were any.
    pub fn restore_all(&mut self, slots: &mut Slots) -> bool {
        self.unannounced.clear();
        let nodes = std::mem::take(&mut self.tests);
        nodes.iter().for_each(|&(_, node)| self.restore(node, slots));
        !nodes.is_empty()
    }

    fn set_aside(&mut self, node: usize, wait: Duration, slots: &mut Slots, elapsed: Duration) {
        self.records[node].wait = Some(wait);
        self.tests.insert((elapsed.saturating_add(wait), node));
        slots.set_state(node, NodeState::SetAside);
    }

    fn restore(&mut self, node: usize, slots: &mut Slots) {
        self.records[node] = Record { failures_in_a_row: 0, wait: None, ..self.records[node] };
        self.tests.retain(|&(_, other)| other != node);
        self.unannounced.retain(|&other| other != node);
        slots.set_state(node, NodeState::Usable);
    }
}
