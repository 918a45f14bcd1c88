//! The processors that a node lets us use.
//!
//! Hardware threads are kept in a list, ordered so that threads which share a core, cache or
//! package are next to each other. An index in that list is called a *position*. So every object,
//! from a core to a package, is a range of positions.

pub mod hwloc;
mod synthetic;
mod sysfs;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::RangeSet;
use crate::pgpu::Gpu;

/// What ranks are mapped or bound to, largest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Object {
    Node,
    /// A GPU's share of the cores that are nearest to it.
    Gpu,
    Package,
    Numa,
    L3,
    L2,
    L1,
    Core,
    Thread,
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = [
            "node",
            "GPU",
            "package",
            "NUMA domain",
            "L3 cache",
            "L2 cache",
            "L1 cache",
            "core",
            "hardware thread",
        ];
        f.write_str(names[*self as usize])
    }
}

/// The objects that group threads.
const GROUPS: [Object; 6] =
    [Object::Package, Object::Numa, Object::L3, Object::L2, Object::L1, Object::Core];

/// For each kind in [`GROUPS`], a number that is equal for all threads in the same object.
type Keys = [Option<u32>; GROUPS.len()];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Thread {
    /// hwloc's logical number. It also counts the machine's threads that we may not use.
    logical: u32,
    /// The kernel's number.
    os: u32,
    /// Its core is of a slower kind than the machine's fastest.
    is_efficient: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Topology {
    threads: Vec<Thread>,
    /// The objects of each kind, indexed by [`Object`]. A kind that the node lacks has no ranges.
    objects: [Vec<Range<u32>>; 9],
    gpus: Vec<Arc<Gpu>>,
}

impl Topology {
    fn new(ordered: &[(Keys, Thread)]) -> Self {
        let ranges = |together: &dyn Fn(&Keys, &Keys) -> bool| {
            let mut end = 0;
            let next = |group: &[_]| {
                end += group.len() as u32;
                end - group.len() as u32..end
            };
            ordered.chunk_by(|a, b| together(&a.0, &b.0)).map(next).collect()
        };
        let mut objects = <[Vec<_>; 9]>::default();
        objects[Object::Node as usize] = ranges(&|_, _| true);
        objects[Object::Thread as usize] = ranges(&|_, _| false);
        for (level, object) in GROUPS.into_iter().enumerate() {
            objects[object as usize] = match object {
                _ if ordered.iter().all(|(keys, _)| keys[level].is_some()) => {
                    ranges(&|a, b| a[level] == b[level])
                }
                Object::Package | Object::Numa => ranges(&|_, _| true),
                Object::Core => ranges(&|_, _| false),
                _ => Vec::new(),
            };
        }
        Self {
            threads: ordered.iter().map(|&(_, thread)| thread).collect(),
            objects,
            gpus: Vec::new(),
        }
    }

    /// A copy of the topology with these GPUs. GPUs that are near the same cores each get an equal
    /// part of those cores.
    pub fn with_gpus(&self, gpus: Vec<Gpu>) -> Self {
        let cores = self.objects(Object::Core);
        let near = |gpu: &Gpu| {
            let positions = (0..).zip(&self.threads).filter(|(_, it)| gpu.near.contains(it.os));
            let span = RangeSet::from_iter(positions.map(|(position, _)| position)).span();
            span.map_or(0..cores.len(), |span| self.meeting(Object::Core, &span))
        };
        let near: Vec<_> = gpus.iter().map(near).collect();
        let share = |(index, own): (usize, &Range<usize>)| {
            let count_sharing =
                |among: &[Range<usize>]| among.iter().filter(|it| *it == own).count();
            let [first, end] = [0, 1].map(|it| {
                own.start + own.len() * (count_sharing(&near[..index]) + it) / count_sharing(&near)
            });
            cores[first].start..cores[end.max(first + 1) - 1].end
        };
        let mut topology = self.clone();
        topology.objects[Object::Gpu as usize] = near.iter().enumerate().map(share).collect();
        topology.gpus = gpus.into_iter().map(Arc::new).collect();
        topology
    }

    /// A copy of the topology without the unwanted GPUs. The other GPUs keep their cores.
    pub fn without_gpus(&self, is_unwanted: impl Fn(&Gpu) -> bool) -> Self {
        let all = self.gpus.iter().cloned().zip(self.objects(Object::Gpu).iter().cloned());
        let mut topology = self.clone();
        (topology.gpus, topology.objects[Object::Gpu as usize]) =
            all.filter(|(gpu, _)| !is_unwanted(gpu)).unzip();
        topology
    }

    pub(crate) fn has_both_kinds(&self) -> bool {
        self.threads.iter().any(|it| it.is_efficient != self.threads[0].is_efficient)
    }

    /// Only the efficiency cores, or only the performance cores. `None` unless the node has both.
    pub(crate) fn of_one_kind(&self, is_efficient: bool) -> Option<Self> {
        let key = |kind, position| {
            let containing = self.meeting(kind, &(position..position + 1));
            (!containing.is_empty()).then_some(containing.start as u32)
        };
        let kept = (0..).zip(&self.threads).filter(|(_, it)| it.is_efficient == is_efficient);
        let ordered =
            kept.map(|(position, &thread)| (GROUPS.map(|kind| key(kind, position)), thread));
        let gpus = || self.gpus.iter().map(|gpu| Gpu::clone(gpu)).collect();
        self.has_both_kinds().then(|| Self::new(&Vec::from_iter(ordered)).with_gpus(gpus()))
    }

    pub fn objects(&self, kind: Object) -> &[Range<u32>] {
        &self.objects[kind as usize]
    }

    pub fn count(&self, kind: Object) -> u32 {
        self.objects(kind).len() as u32
    }

    /// The positions of one slot's cores. If there are more slots than cores, the slots wrap around
    /// to the first core.
    pub fn share(&self, slot: u32, slots: u32) -> Range<u32> {
        let cores = self.objects(Object::Core);
        let each = (cores.len() / slots as usize).max(1);
        let first = slot as usize * each % cores.len();
        cores[first].start..cores[first + each - 1].end
    }

    pub fn gpu(&self, index: usize) -> Arc<Gpu> {
        self.gpus[index].clone()
    }

    /// The indexes of the objects that overlap `positions`. This does not work for GPUs, which are
    /// not sorted by position.
    pub fn meeting(&self, kind: Object, positions: &Range<u32>) -> Range<usize> {
        let objects = self.objects(kind);
        objects.partition_point(|it| it.end <= positions.start)
            ..objects.partition_point(|it| it.start < positions.end)
    }

    /// The indexes of the objects that overlap `cpus`.
    pub fn covering(&self, kind: Object, cpus: &RangeSet) -> RangeSet {
        (0..)
            .zip(self.objects(kind))
            .filter(|(_, it)| cpus.overlaps(it))
            .map(|(index, _)| index)
            .collect()
    }

    pub fn logical_numbers(&self, cpus: &RangeSet) -> RangeSet {
        cpus.iter().map(|position| self.threads[position as usize].logical).collect()
    }

    pub fn os_numbers(&self, cpus: &RangeSet) -> RangeSet {
        cpus.iter().map(|position| self.os_number(position)).collect()
    }

    pub(crate) fn os_number(&self, position: u32) -> u32 {
        self.threads[position as usize].os
    }

    /// The positions of the CPUs that have these kernel numbers. CPUs that we may not use are left
    /// out, and the result is `None` if no CPU remains.
    pub fn positions(&self, os_numbers: &RangeSet) -> Option<RangeSet> {
        let matching = (0..).zip(&self.threads).filter(|(_, it)| os_numbers.contains(it.os));
        Some(RangeSet::from_iter(matching.map(|(position, _)| position)))
            .filter(|it| !it.is_empty())
    }

    pub(crate) fn position_of_os_number(&self, os: u32) -> Option<u32> {
        self.threads.iter().position(|thread| thread.os == os).map(|position| position as u32)
    }

    /// PMIx's locality string. Two ranks compare theirs to find which hardware they share.
    pub fn locality(&self, cpus: &RangeSet) -> String {
        use Object::*;
        let labels = [
            (Package, "SK"),
            (L3, "L3"),
            (L2, "L2"),
            (L1, "L1"),
            (Core, "CR"),
            (Thread, "HT"),
            (Numa, "NM"),
        ];
        let present = labels.into_iter().filter(|&(kind, _)| self.count(kind) > 0);
        Vec::from_iter(present.map(|(kind, label)| format!("{label}{}", self.covering(kind, cpus))))
            .join(":")
    }
}
