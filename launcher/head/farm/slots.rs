//! Choosing the nodes for a farm's tasks and inner launches.
//!
//! The nodes are kept sorted by their room, so that a choice need not look at all of them.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rmaps::JobId;

use super::node::{Busy, Change, Node, NodeState, Part, Unit};
use crate::request::Need;

/// A count for each node. Nodes are positions in the farm's nodes.
#[derive(Debug)]
struct Index {
    counts: Vec<u32>,
    /// The nodes whose count is not 0.
    sorted: BTreeSet<(Reverse<u32>, usize)>,
    sum: u64,
}

impl Index {
    fn new(nodes: usize) -> Self {
        Self { counts: vec![0; nodes], sorted: BTreeSet::new(), sum: 0 }
    }

    fn set(&mut self, node: usize, count: u32) {
        let old = std::mem::replace(&mut self.counts[node], count);
        if old != count {
            self.sorted.remove(&(Reverse(old), node));
            self.sorted.extend((count > 0).then_some((Reverse(count), node)));
            self.sum = self.sum + u64::from(count) - u64::from(old);
        }
    }

    /// Each node with its count, the largest count first.
    fn iter(&self) -> impl Iterator<Item = (usize, u32)> {
        self.sorted.iter().map(|&(Reverse(count), node)| (node, count))
    }
}

#[derive(Debug)]
pub struct Slots {
    nodes: Vec<Node>,
    /// All tasks of a farm have this size.
    task: Need,
    /// How many ranks of tasks each node has room for.
    room: Index,
    /// How many slots an inner launch could take on each node.
    idle: Index,
    /// The slots of the usable nodes.
    pub usable: u64,
    pub busy: Busy,
    lost_nodes: usize,
    /// How often a node has changed its state, and how often anything has changed. Others can tell
    /// from these whether what they have worked out still holds.
    pub state_changes: u64,
    pub changes: u64,
}

impl Slots {
    pub fn new(mut nodes: Vec<Node>, task: Need) -> Self {
        let mut usable = 0;
        for node in &mut nodes {
            node.slots_before = usable as u32;
            usable += u64::from(node.usable_slots());
        }
        let mut slots = Self {
            room: Index::new(nodes.len()),
            idle: Index::new(nodes.len()),
            nodes,
            task,
            usable,
            busy: Busy::default(),
            lost_nodes: 0,
            state_changes: 0,
            changes: 0,
        };
        (0..slots.nodes.len()).for_each(|node| slots.node_changed(node));
        slots
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn has_lost_all(&self) -> bool {
        self.lost_nodes == self.nodes.len()
    }

    /// A node that was lost stays so.
    pub fn set_state(&mut self, index: usize, state: NodeState) {
        let node = &mut self.nodes[index];
        if node.state != NodeState::Lost {
            self.usable -= u64::from(node.usable_slots());
            node.state = state;
            self.usable += u64::from(node.usable_slots());
            self.lost_nodes += usize::from(state == NodeState::Lost);
            self.state_changes += 1;
            self.node_changed(index);
        }
    }

    /// How many of the ranks would fit if nothing ran, on the nodes other than `avoided`.
    pub fn room_when_empty(&self, need: &Need, avoided: Option<usize>) -> u32 {
        let rooms = self.nodes.iter().map(|node| node.room_when_empty(need)).enumerate();
        divide(need, rooms.filter(|&(node, _)| Some(node) != avoided)).err().unwrap_or(need.ranks)
    }

    /// How many ranks of this size fit in a task's share.
    pub fn ranks_in(&self, share: &[Part], need: &Need) -> u32 {
        let ranks = |part: &Part| {
            let held = (part.slots.len(), usize::MAX, u64::MAX);
            need.ranks_per_node.unwrap_or(self.nodes[part.node].ranks_in(need, held))
        };
        share.iter().map(ranks).sum()
    }

    /// Gives a new task a share on the nodes that have the most room, other than `avoided`.
    pub fn take_for_task(
        &mut self,
        task: JobId,
        need: &Need,
        avoided: Option<usize>,
    ) -> Option<Vec<Part>> {
        if self.room.sum < need.ranks.into() {
            return None;
        }
        // Only one node can have fewer than `ranks_per_node`, so the rest of those are of no use.
        let mut small_nodes = 0;
        let rooms = self.room.iter().filter(|&(node, _)| Some(node) != avoided);
        let rooms = rooms.take_while(|&(_, room)| {
            small_nodes += u32::from(Some(room) < need.ranks_per_node);
            small_nodes <= 1
        });
        let counts = divide(need, rooms).ok()?.into_iter();
        let share = Vec::from_iter(counts.map(|it| self.nodes[it.0].part_for_task(it, need)));
        self.apply(&share, Change::TaskStarts(task));
        Some(share)
    }

    /// Whether an inner launch of another task uses some of this task's share.
    pub fn is_borrowed(&self, task: JobId, share: &[Part]) -> bool {
        self.units(share).any(|unit| unit.user.is_some_and(|user| user != task))
    }

    /// Gives an inner launch of `task` its slots: first on the nodes of the task's own `share`, and
    /// then on those with the most idle slots. It gets nothing that `protected` owns.
    pub fn take_for_launch(
        &mut self,
        (task, share): (JobId, &[Part]),
        need: &Need,
        protected: Option<JobId>,
    ) -> Option<Vec<Part>> {
        if self.idle.sum < need.ranks.into() {
            return None;
        }
        let room = |node: usize| self.nodes[node].room_for_launch(need, protected);
        let within_share = share.iter().map(|part| {
            (part.node, room(part.node).min(self.ranks_in(std::slice::from_ref(part), need)))
        });
        let anywhere = |_| {
            let own = share.iter().map(|part| part.node);
            let is_own = BTreeSet::from_iter(own.clone());
            let others = self.idle.iter().map(|it| it.0).filter(|node| !is_own.contains(node));
            divide(need, own.chain(others).map(|node| (node, room(node))))
        };
        let counts = divide(need, within_share).or_else(anywhere).ok()?.into_iter();
        let parts = Vec::from_iter(
            counts.map(|it| self.nodes[it.0].part_for_launch(it, need, task, protected)),
        );
        self.apply(&parts, Change::LaunchStarts(task));
        Some(parts)
    }

    /// Returns the tasks that had lent some of these parts.
    pub fn release_launch(&mut self, parts: &[Part]) -> BTreeSet<JobId> {
        self.apply(parts, Change::LaunchEnds);
        self.units(parts).filter_map(|unit| unit.owner).collect()
    }

    pub fn apply(&mut self, parts: &[Part], change: Change) {
        for part in parts {
            self.nodes[part.node].apply(part, change, &mut self.busy);
            self.node_changed(part.node);
        }
    }

    fn units(&self, parts: &[Part]) -> impl Iterator<Item = Unit> {
        parts.iter().flat_map(|part| self.nodes[part.node].units(part))
    }

    fn node_changed(&mut self, index: usize) {
        self.room.set(index, self.nodes[index].room_for_task(&self.task));
        self.idle.set(index, self.nodes[index].idle_slots());
        self.changes += 1;
    }
}

/// Fills the nodes in turn, each given with its room, and returns the ranks on each. The error
/// tells how many fit, if not all do.
fn divide(
    need: &Need,
    rooms: impl Iterator<Item = (usize, u32)>,
) -> Result<Vec<(usize, u32)>, u32> {
    // With `ranks_per_node`, the last node of the result gets the remainder. That can be any node,
    // so whether the ranks fit does not depend on the order of the nodes.
    let remainder = need.ranks_per_node.and_then(|each| need.ranks.checked_rem(each)).unwrap_or(0);
    let (mut counts, mut left, mut last) = (Vec::new(), need.ranks - remainder, None);
    for (node, room) in rooms {
        let ranks = need.ranks_per_node.unwrap_or(room).min(left);
        if (1..=room).contains(&ranks) {
            counts.push((node, ranks));
            left -= ranks;
        } else if (1..=room).contains(&remainder) {
            last.get_or_insert((node, remainder));
        }
        if left == 0 && (remainder == 0 || last.is_some()) {
            counts.extend(last);
            return Ok(counts);
        }
    }
    Err(counts.iter().chain(&last).map(|&(_, ranks)| ranks).sum())
}
