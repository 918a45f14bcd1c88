//! Binding as Hydra and Intel MPI do it.
//!
//! Open MPI's binding is part of its mapping: a host that has no free CPU gets no more ranks. Hydra
//! and Intel MPI first decide which ranks a host gets, and then give them CPUs in turn. When the
//! CPUs run out, they start again from the first. So a pinning never moves a rank or refuses a job.

use serde::{Deserialize, Serialize};
mod hydra;
mod intel;

pub use self::hydra::{Domain, HydraPinning};
pub use self::intel::{BadVariable, IntelPinning};
use crate::{Object, RangeSet, Topology};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pinning {
    Unbound,
    /// The kernel's CPU numbers for each of a host's ranks in turn. There is at least one set.
    Listed(Vec<RangeSet>),
    /// Each rank gets the next hardware thread, in the order of the kernel's numbers.
    RoundRobin,
    Hydra(HydraPinning),
    Intel(IntelPinning),
}

impl Pinning {
    /// From the value of Hydra's `-bind-to`, and that of `-map-by` if there is one.
    pub fn hydra(bind_to: &str, map_by: Option<Domain>) -> Option<Self> {
        match (bind_to, bind_to.strip_prefix("user:")) {
            ("none", _) => Some(Self::Unbound),
            ("rr", _) => Some(Self::RoundRobin),
            (_, Some(sets)) => Self::listed(sets.split(',').map(|set| set.replace('+', ","))),
            _ => Domain::parse(bind_to)
                .map(|bind| Self::Hydra(HydraPinning { bind, map: map_by.unwrap_or(bind) })),
        }
    }

    /// From one list such as `0-3,8` for each rank.
    pub fn listed(sets: impl Iterator<Item = impl AsRef<str>>) -> Option<Self> {
        sets.map(|set| RangeSet::parse(set.as_ref())).collect::<Option<_>>().map(Self::Listed)
    }

    pub fn wants_gpus(&self) -> bool {
        matches!(self, Self::Hydra(it) if [it.bind.kind, it.map.kind].contains(&Object::Gpu))
    }

    /// The positions for each of a host's `ranks`. `None` for a rank that asks for a CPU or an
    /// object that the host lacks.
    pub(crate) fn cpus(&self, topology: &Topology, ranks: usize) -> Vec<Option<RangeSet>> {
        let mut sets = match self {
            Self::Unbound => vec![Some(RangeSet::default())],
            Self::Listed(sets) => {
                sets.iter().take(ranks).map(|numbers| topology.positions(numbers)).collect()
            }
            Self::RoundRobin => {
                let mut threads = Vec::from_iter(0..topology.count(Object::Thread));
                threads.sort_by_key(|&position| topology.os_number(position));
                threads.into_iter().map(|thread| Some((thread..thread + 1).into())).collect()
            }
            Self::Hydra(pinning) => (0..ranks).map(|rank| pinning.cpus(topology, rank)).collect(),
            Self::Intel(pinning) => pinning.cpus(topology, ranks).into_iter().map(Some).collect(),
        };
        if sets.is_empty() {
            sets.push(None);
        }
        sets.into_iter().cycle().take(ranks).collect()
    }
}
