//! Hydra's `-bind-to OBJECT:N -map-by OBJECT:N`.
//!
//! The mapping divides a host into domains, and ranks go to the domains round-robin. Within a
//! domain, each rank is bound to the objects that follow the previous rank's objects.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Object, RangeSet, Topology};

/// A number of neighbouring objects, as in `core:2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Domain {
    pub(super) kind: Object,
    count: u16,
}

impl Domain {
    pub fn parse(text: &str) -> Option<Self> {
        let (name, count) = text.split_once(':').unwrap_or((text, "1"));
        let kind = match name.to_ascii_lowercase().as_str() {
            "machine" | "board" => Object::Node,
            "gpu" => Object::Gpu,
            "socket" | "sockets" | "package" => Object::Package,
            "numa" => Object::Numa,
            "l3" | "l3cache" | "l3dcache" | "l3icache" | "l3ucache" => Object::L3,
            "l2" | "l2cache" | "l2dcache" | "l2icache" | "l2ucache" => Object::L2,
            "l1" | "l1cache" | "l1dcache" | "l1icache" | "l1ucache" => Object::L1,
            "core" | "cores" => Object::Core,
            "hwthread" | "hwthreads" | "thread" | "pu" => Object::Thread,
            _ => return None,
        };
        Some(Self { kind, count: count.parse().ok().filter(|&count| count > 0)? })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HydraPinning {
    pub(super) bind: Domain,
    pub(super) map: Domain,
}

impl HydraPinning {
    /// The CPUs of the local rank `rank`. `None` if the host has no objects of the requested kind.
    pub(super) fn cpus(&self, topology: &Topology, rank: usize) -> Option<RangeSet> {
        let [mapped, bound] = [self.map, self.bind].map(|it| topology.objects(it.kind));
        let [map_count, bind_count] = [self.map, self.bind].map(|it| usize::from(it.count));
        // Domains wrap around from the last object to the first, until a domain ends exactly at the
        // last object. So 4 sockets give 4 domains of 3 sockets.
        let domains = (1..=mapped.len()).find(|it| it * map_count % mapped.len() == 0)?;
        let domain = neighbours(mapped, rank % domains * map_count, map_count);
        let threads = Vec::from_iter(domain.flatten());

        let threads_per_rank = bound.first()?.len() * bind_count;
        let is_shared = threads_per_rank < threads.len();
        let skipped = if is_shared { rank / domains * threads_per_rank } else { 0 };
        let start = threads[skipped % threads.len()];
        let is_usable = |it: &&Range<u32>| !is_shared || threads.iter().any(|cpu| it.contains(cpu));
        let usable = Vec::from_iter(bound.iter().filter(is_usable).cloned());
        let first = usable.iter().position(|object| object.contains(&start))?;
        Some(neighbours(&usable, first, bind_count).collect())
    }
}

/// `count` objects, starting at `first`. After the last object comes the first again.
fn neighbours(
    objects: &[Range<u32>],
    first: usize,
    count: usize,
) -> impl Iterator<Item = Range<u32>> {
    (first..first + count.min(objects.len())).map(|index| objects[index % objects.len()].clone())
}
