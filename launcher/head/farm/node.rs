//! One node of a farm: who has each of its slots and GPUs, and how much of its memory.
//!
//! A task *owns* its share for as long as it runs. While a prun inside it waits, the share is
//! *lent*: inner launches of any task may use it, but no new task gets it.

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
pub struct Unit {
    pub owner: Option<JobId>,
    is_lent: bool,
    /// The task whose inner launch uses it.
    pub user: Option<JobId>,
    /// The value of [`Busy::marks`] when it last became busy.
    marks: u32,
}

impl Unit {
    fn is_free(self) -> bool {
        self.owner.is_none() && self.user.is_none()
    }

    fn is_busy(self) -> bool {
        self.user.is_some() || (self.owner.is_some() && !self.is_lent)
    }

    /// Whether an inner launch may take it, if that must leave the share of `protected` alone.
    fn is_available(self, protected: Option<JobId>) -> bool {
        !self.is_busy() && (protected.is_none() || self.owner != protected)
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::TaskStarts(task) => self.owner = Some(task),
            Change::TaskEnds => self.owner = None,
            Change::Lend(is_lent) => self.is_lent = is_lent,
            Change::LendMemory(_) => {}
            Change::LaunchStarts(task) => self.user = Some(task),
            Change::LaunchEnds => self.user = None,
        }
    }
}

/// What happens to a [`Part`].
#[derive(Clone, Copy, Debug)]
pub enum Change {
    TaskStarts(JobId),
    /// The task must have no inner launch.
    TaskEnds,
    /// A task starts or stops lending its slots and GPUs.
    Lend(bool),
    /// A task's memory is lent for as long as it has inner launches, since those get their own.
    LendMemory(bool),
    /// An inner launch of this task starts.
    LaunchStarts(JobId),
    LaunchEnds,
}

/// The busy slots of all nodes.
#[derive(Debug, Default)]
pub struct Busy {
    pub count: u64,
    /// How many have been busy ever since [`Self::mark`].
    pub since_mark: u64,
    marks: u32,
}

impl Busy {
    pub fn mark(&mut self) {
        (self.marks, self.since_mark) = (self.marks.wrapping_add(1), self.count);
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
    pub state: NodeState,
    /// How many slots the nodes before this one have.
    pub slots_before: u32,
    topology: Arc<Topology>,
    slots: Vec<Unit>,
    /// How many slots are free, and how many are free or lent.
    free: u32,
    idle: u32,
    /// No slot before this one is free.
    first_free: u32,
    gpus: Vec<Unit>,
    memory: Memory,
}

#[derive(Debug, Default)]
struct Memory {
    total: u64,
    of_tasks: u64,
    /// A part of `of_tasks`.
    lent: u64,
    of_launches: u64,
}

impl Node {
    /// It must have a slot.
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
            state: NodeState::Usable,
            slots_before: 0,
            slots: vec![Unit::default(); slots as usize],
            free: slots,
            idle: slots,
            first_free: 0,
            gpus: vec![Unit::default(); topology.count(Object::Gpu) as usize],
            topology,
            memory: Memory { total: memory, ..Memory::default() },
        }
    }

    pub fn is_empty(&self) -> bool {
        self.free as usize == self.slots.len()
    }

    /// The tasks that have slots here, or whose inner launches have.
    pub fn tasks(&self) -> BTreeSet<JobId> {
        self.slots.iter().flat_map(|slot| [slot.owner, slot.user]).flatten().collect()
    }

    /// The number by which tasks know a slot. It counts from 1 through all nodes.
    pub fn slot_number(&self, slot: u32) -> u32 {
        self.slots_before + slot + 1
    }

    pub fn usable_slots(&self) -> u32 {
        self.if_usable(self.slots.len() as u32)
    }

    /// How many slots an inner launch could take.
    pub fn idle_slots(&self) -> u32 {
        self.if_usable(self.idle)
    }

    fn if_usable(&self, count: u32) -> u32 {
        if self.state == NodeState::Usable { count } else { 0 }
    }

    /// Each slot has an equal part of the cores, and a rank takes as many slots as its cores need.
    fn slots_per_rank(&self, need: &Need) -> u32 {
        let cores_per_slot = self.topology.count(Object::Core) / self.slots.len() as u32;
        need.cpus.div_ceil(cores_per_slot.max(1))
    }

    /// How many ranks fit in these numbers of slots, GPUs and bytes.
    pub fn ranks_in(&self, need: &Need, (slots, gpus, memory): (usize, usize, u64)) -> u32 {
        let by_gpus = (gpus as u64).checked_div(need.gpus.into());
        let limits = by_gpus.into_iter().chain(memory.checked_div(need.memory.unwrap_or(0)));
        limits.fold(slots as u64 / u64::from(self.slots_per_rank(need)), u64::min) as u32
    }

    /// How many ranks would fit if nothing ran.
    pub fn room_when_empty(&self, need: &Need) -> u32 {
        self.if_usable(self.ranks_in(need, (self.slots.len(), self.gpus.len(), self.memory.total)))
    }

    /// How many ranks of a new task fit now.
    pub fn room_for_task(&self, need: &Need) -> u32 {
        let Memory { total, of_tasks, of_launches, .. } = self.memory;
        let gpus = self.gpus.iter().filter(|gpu| gpu.is_free()).count();
        let memory = total.saturating_sub(of_tasks + of_launches);
        self.if_usable(self.ranks_in(need, (self.free as usize, gpus, memory)))
    }

    /// How many ranks of an inner launch fit now, without the share of `protected`.
    pub fn room_for_launch(&self, need: &Need, protected: Option<JobId>) -> u32 {
        let Memory { total, of_tasks, lent, of_launches } = self.memory;
        let count = |units: &[Unit]| units.iter().filter(|it| it.is_available(protected)).count();
        let memory = total.saturating_sub(of_tasks - lent + of_launches);
        self.if_usable(self.ranks_in(need, (count(&self.slots), count(&self.gpus), memory)))
    }

    /// `node` is this node's position, and `ranks` must fit.
    pub fn part_for_task(&self, (node, ranks): (usize, u32), need: &Need) -> Part {
        let slots = numbers(&self.slots, self.first_free, Unit::is_free);
        self.part((node, ranks), need, slots, numbers(&self.gpus, 0, Unit::is_free))
    }

    /// Like [`Self::part_for_task`], for an inner launch of `task`. That task's own share comes first.
    pub fn part_for_launch(
        &self,
        (node, ranks): (usize, u32),
        need: &Need,
        task: JobId,
        protected: Option<JobId>,
    ) -> Part {
        let is_own = move |it: Unit| it.is_available(protected) && it.owner == Some(task);
        let is_other = move |it: Unit| it.is_available(protected) && it.owner != Some(task);
        let pick = |units| numbers(units, 0, is_own).chain(numbers(units, 0, is_other));
        self.part((node, ranks), need, pick(&self.slots), pick(&self.gpus))
    }

    /// Takes as many of the `slots` and `gpus` as the ranks need.
    fn part(
        &self,
        (node, ranks): (usize, u32),
        need: &Need,
        slots: impl Iterator<Item = u32>,
        gpus: impl Iterator<Item = u32>,
    ) -> Part {
        Part {
            node,
            ranks,
            slots: slots.take((ranks * self.slots_per_rank(need)) as usize).collect(),
            gpus: gpus.take((ranks * need.gpus) as usize).collect(),
            memory: need.memory.unwrap_or(0) * u64::from(ranks),
        }
    }

    pub fn units(&self, part: &Part) -> impl Iterator<Item = Unit> {
        let gpus = part.gpus.iter().map(|&gpu| self.gpus[gpu as usize]);
        part.slots.iter().map(|&slot| self.slots[slot as usize]).chain(gpus)
    }

    pub fn apply(&mut self, part: &Part, change: Change, busy: &mut Busy) {
        match change {
            Change::TaskStarts(_) => self.memory.of_tasks += part.memory,
            Change::TaskEnds => self.memory.of_tasks -= part.memory,
            Change::Lend(_) => {}
            Change::LendMemory(true) => self.memory.lent += part.memory,
            Change::LendMemory(false) => self.memory.lent -= part.memory,
            Change::LaunchStarts(_) => self.memory.of_launches += part.memory,
            Change::LaunchEnds => self.memory.of_launches -= part.memory,
        }
        part.gpus.iter().for_each(|&gpu| self.gpus[gpu as usize].apply(change));
        for &slot in &part.slots {
            let unit = &mut self.slots[slot as usize];
            let before = *unit;
            unit.apply(change);
            self.free = self.free + u32::from(unit.is_free()) - u32::from(before.is_free());
            if unit.is_free() {
                self.first_free = self.first_free.min(slot);
            } else if self.free == 0 {
                self.first_free = u32::MAX;
            } else if self.first_free == slot {
                self.first_free += 1;
            }
            match (before.is_busy(), unit.is_busy()) {
                (false, true) => {
                    self.idle -= 1;
                    busy.count += 1;
                    unit.marks = busy.marks;
                }
                (true, false) => {
                    self.idle += 1;
                    busy.count -= 1;
                    busy.since_mark -= u64::from(unit.marks != busy.marks);
                }
                _ => {}
            }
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

/// The numbers of the wanted units, from `first` on.
fn numbers(
    units: &[Unit],
    first: u32,
    is_wanted: impl Fn(Unit) -> bool,
) -> impl Iterator<Item = u32> {
    (first..units.len() as u32).filter(move |&number| is_wanted(units[number as usize]))
}
