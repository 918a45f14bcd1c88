//! Dividing a farm's slots, GPUs and memory among its tasks and their inner launches.
//!
//! A task *owns* its share for as long as it runs. While a prun inside it waits, the share is
//! *lent*: inner launches of any task may use it, but no new task gets it. Each operation takes
//! time in proportion to the slots of the nodes that it touches, and not to the size of the farm.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use protocol::DaemonId;
use rmaps::pgpu::Gpu;
use rmaps::{Binding, JobId, Object, RangeSet, Topology};

use crate::head::pool::Allotment;
use crate::request::Need;

/// What a task or an inner launch has on one node.
#[derive(Clone, Debug)]
pub struct Part {
    /// A position in the farm's nodes.
    pub node: usize,
    pub ranks: u32,
    pub slots: Vec<u32>,
    gpus: Vec<u32>,
    memory: u64,
}

/// One slot, or one GPU.
#[derive(Clone, Copy, Debug, Default)]
struct Unit {
    owner: Option<JobId>,
    is_lent: bool,
    /// The task whose inner launch uses it.
    user: Option<JobId>,
    /// The value of [`Slots::epoch`] when it last became busy.
    epoch: u32,
}

impl Unit {
    fn is_free(self) -> bool {
        self.owner.is_none() && self.user.is_none()
    }

    fn is_busy(self) -> bool {
        self.user.is_some() || (self.owner.is_some() && !self.is_lent)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeState {
    Usable,
    SetAside,
    Lost,
}

#[derive(Debug)]
pub struct Node {
    pub daemon: DaemonId,
    pub name: Arc<str>,
    topology: Arc<Topology>,
    /// How many slots the nodes before this one have.
    slots_before: u32,
    state: NodeState,
    slots: Vec<Unit>,
    gpus: Vec<Unit>,
    memory: Memory,
    /// Its keys in [`Slots::by_room`] and [`Slots::by_idle`].
    room: u32,
    idle: u32,
}

#[derive(Debug, Default)]
struct Memory {
    total: u64,
    of_tasks: u64,
    /// The part of `of_tasks` whose tasks have inner launches. Those launches have their own.
    lent: u64,
    of_launches: u64,
}

impl Node {
    pub fn new(
        daemon: DaemonId,
        name: &str,
        topology: Arc<Topology>,
        slots: u32,
        memory: u64,
    ) -> Self {
        Self {
            daemon,
            name: name.into(),
            slots_before: 0,
            state: NodeState::Usable,
            slots: vec![Unit::default(); slots as usize],
            gpus: vec![Unit::default(); topology.count(Object::Gpu) as usize],
            topology,
            memory: Memory { total: memory, ..Memory::default() },
            room: 0,
            idle: 0,
        }
    }

    pub fn state(&self) -> NodeState {
        self.state
    }

    pub fn is_empty(&self) -> bool {
        self.slots.iter().all(|slot| slot.is_free())
    }

    /// The number by which tasks know a slot. It counts from 1 through all nodes.
    pub fn slot_number(&self, slot: u32) -> u32 {
        self.slots_before + slot + 1
    }

    /// Each slot has an equal part of the cores, and a rank takes as many slots as its cores need.
    fn slots_per_rank(&self, need: &Need) -> u32 {
        let cores_per_slot = self.topology.count(Object::Core) / self.slots.len() as u32;
        need.cpus.div_ceil(cores_per_slot.max(1))
    }

    /// How many ranks fit in these numbers of slots, GPUs and bytes.
    fn ranks_in(&self, need: &Need, (slots, gpus, memory): (usize, usize, u64)) -> u32 {
        let by_gpus = (gpus as u64).checked_div(need.gpus.into());
        let limits = by_gpus.into_iter().chain(memory.checked_div(need.memory.unwrap_or(0)));
        limits.fold(slots as u64 / u64::from(self.slots_per_rank(need)), u64::min) as u32
    }

    fn room_in(&self, need: &Need, memory: u64, may_take: impl Fn(Unit) -> bool) -> u32 {
        let count = |units: &[Unit]| units.iter().filter(|&&unit| may_take(unit)).count();
        let room = self.ranks_in(need, (count(&self.slots), count(&self.gpus), memory));
        if self.state == NodeState::Usable { room } else { 0 }
    }

    fn room_when_empty(&self, need: &Need) -> u32 {
        self.room_in(need, self.memory.total, |_| true)
    }

    /// Chooses units for `ranks` ranks among those that may be taken. Those of `task` come first.
    fn choose(
        &self,
        index: usize,
        (need, ranks): (&Need, u32),
        task: JobId,
        may_take: impl Fn(Unit) -> bool,
    ) -> Part {
        let pick = |units: &[Unit], count: u32| {
            let allowed = || (0..).zip(units).filter(|&(_, &unit)| may_take(unit));
            let own = allowed().filter(|(_, unit)| unit.owner == Some(task));
            let others = allowed().filter(|(_, unit)| unit.owner != Some(task));
            own.chain(others).map(|(number, _)| number).take(count as usize).collect()
        };
        Part {
            node: index,
            ranks,
            slots: pick(&self.slots, ranks * self.slots_per_rank(need)),
            gpus: pick(&self.gpus, ranks * need.gpus),
            memory: need.memory.unwrap_or(0) * u64::from(ranks),
        }
    }

    /// The cores of a part. With more slots than cores there are none, and the kernel shares them out.
    fn cpus(&self, part: &Part) -> RangeSet {
        let slots = self.slots.len() as u32;
        let has_cores = slots <= self.topology.count(Object::Core);
        part.slots
            .iter()
            .filter(|_| has_cores)
            .map(|&slot| self.topology.share(slot, slots))
            .collect()
    }

    /// The cores and GPUs of a task that is a single process.
    pub fn binding(&self, part: &Part, binds: bool) -> Binding {
        let gpus = Vec::from_iter(part.gpus.iter().map(|&gpu| self.topology.gpu(gpu as usize)));
        Binding {
            cpus: if binds { self.cpus(part) } else { RangeSet::default() },
            gpu: (!gpus.is_empty()).then(|| Gpu::joined(&gpus).into()),
        }
    }

    /// What the pool may give to the jobs of the run that has this part.
    pub fn allotment(&self, part: &Part, binds: bool) -> Allotment {
        let other_gpus = (0..self.gpus.len()).filter(|&gpu| !part.gpus.contains(&(gpu as u32)));
        Allotment {
            daemon: self.daemon,
            host: self.name.clone(),
            ranks: part.ranks,
            slots: part.slots.clone(),
            cpus: if binds { self.cpus(part) } else { RangeSet::default() },
            other_gpus: other_gpus.map(|gpu| self.topology.gpu(gpu).name().to_owned()).collect(),
        }
    }
}

/// Nodes by a count, the largest first.
type Index = BTreeSet<(Reverse<u32>, usize)>;

#[derive(Debug)]
pub struct Slots {
    nodes: Vec<Node>,
    /// All tasks of a farm have this size.
    task: Need,
    /// The nodes by how many ranks of tasks they have room for, and the sum of that.
    by_room: Index,
    room: u64,
    /// The nodes by how many slots an inner launch could take, and the sum of that.
    by_idle: Index,
    idle: u64,
    /// The slots of the usable nodes.
    pub usable: u64,
    pub busy: u64,
    /// How many slots have been busy ever since [`Self::mark_busy`].
    pub busy_since_mark: u64,
    epoch: u32,
}

impl Slots {
    /// Each node must have a slot.
    pub fn new(mut nodes: Vec<Node>, task: Need) -> Self {
        let mut usable = 0;
        for node in &mut nodes {
            node.slots_before = usable as u32;
            usable += node.slots.len() as u64;
        }
        let (by_room, by_idle) = Default::default();
        let mut slots = Self {
            nodes,
            task,
            by_room,
            room: 0,
            by_idle,
            idle: 0,
            usable,
            busy: 0,
            busy_since_mark: 0,
            epoch: 0,
        };
        (0..slots.nodes.len()).for_each(|node| slots.update_indexes(node));
        slots
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn set_state(&mut self, index: usize, state: NodeState) {
        let node = &mut self.nodes[index];
        if node.state != NodeState::Lost {
            let usable = |state| node.slots.len() as u64 * u64::from(state == NodeState::Usable);
            self.usable = self.usable + usable(state) - usable(node.state);
            node.state = state;
            self.update_indexes(index);
        }
    }

    /// How many of the ranks would fit if nothing ran, and the most that one node would hold.
    pub fn room_when_empty(&self, need: &Need) -> (u32, u32) {
        let (mut sum, mut most) = (0, 0);
        for room in self.nodes.iter().map(|node| node.room_when_empty(need)) {
            (sum, most) = (sum + need.ranks_on_node(room, need.ranks - sum), most.max(room));
            if sum == need.ranks && most >= need.ranks {
                break;
            }
        }
        (sum, most)
    }

    /// Whether a task would fit on the other nodes if nothing ran.
    pub fn can_do_without(&self, avoided: usize, need: &Need) -> bool {
        let rooms = self.nodes.iter().map(|node| node.room_when_empty(need)).enumerate();
        divide(need, rooms.filter(|&(node, _)| node != avoided)).is_some()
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
        if self.room < need.ranks.into() {
            return None;
        }
        let smallest_part = need.ranks_per_node.map_or(1, |each| (need.ranks - 1) % each + 1);
        let rooms = self.by_room.iter().map(|&(Reverse(room), node)| (node, room));
        let rooms = rooms.take_while(|&(_, room)| room >= smallest_part);
        let counts = divide(need, rooms.filter(|&(node, _)| Some(node) != avoided))?;
        let choose = |(node, ranks): (usize, u32)| {
            self.nodes[node].choose(node, (need, ranks), task, Unit::is_free)
        };
        let share = Vec::from_iter(counts.into_iter().map(choose));
        self.change(
            &share,
            |unit| unit.owner = Some(task),
            |memory, bytes| memory.of_tasks += bytes,
        );
        Some(share)
    }

    /// The task must have no inner launch.
    pub fn release_task(&mut self, share: &[Part]) {
        self.change(share, |unit| unit.owner = None, |memory, bytes| memory.of_tasks -= bytes);
    }

    pub fn set_lent(&mut self, share: &[Part], is_lent: bool) {
        self.change(share, |unit| unit.is_lent = is_lent, |_, _| ());
    }

    pub fn set_memory_lent(&mut self, share: &[Part], is_lent: bool) {
        for part in share {
            let lent = &mut self.nodes[part.node].memory.lent;
            *lent = if is_lent { *lent + part.memory } else { *lent - part.memory };
        }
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
        if self.idle < need.ranks.into() {
            return None;
        }
        let may_take =
            |unit: Unit| !unit.is_busy() && (protected.is_none() || unit.owner != protected);
        let own_nodes = BTreeSet::from_iter(share.iter().map(|part| part.node));
        let others =
            self.by_idle.iter().map(|&(_, node)| node).filter(|node| !own_nodes.contains(node));
        let room = |node: usize| {
            let Memory { total, of_tasks, lent, of_launches } = self.nodes[node].memory;
            let memory = total.saturating_sub(of_tasks - lent + of_launches);
            (node, self.nodes[node].room_in(need, memory, may_take))
        };
        // On the task's own nodes, it first takes no more than the task has there.
        let own = share.iter().map(|part| {
            (part.node, room(part.node).1.min(self.ranks_in(std::slice::from_ref(part), need)))
        });
        let counts = divide(need, own)
            .or_else(|| divide(need, share.iter().map(|part| part.node).chain(others).map(room)))?;
        let choose = |(node, ranks): (usize, u32)| {
            self.nodes[node].choose(node, (need, ranks), task, may_take)
        };
        let parts = Vec::from_iter(counts.into_iter().map(choose));
        self.change(
            &parts,
            |unit| unit.user = Some(task),
            |memory, bytes| memory.of_launches += bytes,
        );
        Some(parts)
    }

    /// Returns the tasks that had lent some of these parts.
    pub fn release_launch(&mut self, parts: &[Part]) -> BTreeSet<JobId> {
        self.change(parts, |unit| unit.user = None, |memory, bytes| memory.of_launches -= bytes);
        self.units(parts).filter_map(|unit| unit.owner).collect()
    }

    /// Starts [`Self::busy_since_mark`] again, from the slots that are busy now.
    pub fn mark_busy(&mut self) {
        (self.epoch, self.busy_since_mark) = (self.epoch.wrapping_add(1), self.busy);
    }

    fn units(&self, parts: &[Part]) -> impl Iterator<Item = Unit> {
        parts.iter().flat_map(|part| {
            let node = &self.nodes[part.node];
            let gpus = part.gpus.iter().map(|&gpu| node.gpus[gpu as usize]);
            part.slots.iter().map(|&slot| node.slots[slot as usize]).chain(gpus)
        })
    }

    fn change(
        &mut self,
        parts: &[Part],
        change: impl Fn(&mut Unit),
        account: impl Fn(&mut Memory, u64),
    ) {
        for part in parts {
            let node = &mut self.nodes[part.node];
            account(&mut node.memory, part.memory);
            part.gpus.iter().for_each(|&gpu| change(&mut node.gpus[gpu as usize]));
            for &slot in &part.slots {
                let unit = &mut node.slots[slot as usize];
                let was_busy = unit.is_busy();
                change(unit);
                match (was_busy, unit.is_busy()) {
                    (false, true) => (self.busy, unit.epoch) = (self.busy + 1, self.epoch),
                    (true, false) => {
                        self.busy -= 1;
                        self.busy_since_mark -= u64::from(unit.epoch != self.epoch);
                    }
                    _ => {}
                }
            }
            self.update_indexes(part.node);
        }
    }

    fn update_indexes(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        let Memory { total, of_tasks, of_launches, .. } = node.memory;
        let room =
            node.room_in(&self.task, total.saturating_sub(of_tasks + of_launches), Unit::is_free);
        let idle = node.slots.iter().filter(|slot| !slot.is_busy()).count() as u32;
        let idle = if node.state == NodeState::Usable { idle } else { 0 };
        for (nodes, sum, old, new) in [
            (&mut self.by_room, &mut self.room, &mut node.room, room),
            (&mut self.by_idle, &mut self.idle, &mut node.idle, idle),
        ] {
            nodes.remove(&(Reverse(*old), index));
            nodes.extend((new > 0).then_some((Reverse(new), index)));
            *sum = *sum + u64::from(new) - u64::from(std::mem::replace(old, new));
        }
    }
}

/// Fills the nodes in turn, each given with its room, and returns the ranks on each. `None` if
/// the ranks do not all fit.
fn divide(need: &Need, rooms: impl Iterator<Item = (usize, u32)>) -> Option<Vec<(usize, u32)>> {
    let (mut counts, mut left) = (Vec::new(), need.ranks);
    for (node, room) in rooms {
        let ranks = need.ranks_on_node(room, left);
        counts.extend((ranks > 0).then_some((node, ranks)));
        left -= ranks;
        if left == 0 {
            return Some(counts);
        }
    }
    None
}
