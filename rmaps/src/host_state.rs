//! One host while ranks are placed on it: which of its CPUs are taken.

use std::ops::Range;

use crate::ids::MAX_RANKS_PER_NODE;
use crate::rules::{Rules, Shortage};
use crate::values::{CpuList, Target};
use crate::{Binding, Error, Mapping, Object, Offer, RangeSet};

pub(crate) struct HostState<'a> {
    host: usize,
    pub offer: &'a Offer,
    pub ranks: u32,
    /// How many ranks use each CPU. A rank that is bound to a whole package uses one.
    uses: Vec<u32>,
    /// All CPUs before this one are in use, so a search for a free CPU starts here.
    first_free: usize,
}

/// A rank that has its host and its binding, but no rank number yet.
pub(crate) struct PlacedRank {
    pub host: u32,
    /// The index of the rank's object, among the host's objects of the kind that ranks are mapped
    /// by.
    pub object: u32,
    pub binding: Binding,
}

impl<'a> HostState<'a> {
    pub fn new(host: usize, offer: &'a Offer, unit: Object) -> Self {
        let mut state =
            Self { host, offer, ranks: offer.occupants, uses: Vec::new(), first_free: 0 };
        offer
            .taken
            .ranges()
            .flat_map(|taken| offer.topology.meeting(unit, &taken))
            .for_each(|cpu| _ = state.use_cpu(cpu));
        state
    }

    /// The most ranks that the host may have if it may be oversubscribed. `None` if its slots are
    /// the limit.
    pub fn limit(&self, rules: &Rules<'_>) -> Option<u32> {
        // A host with 0 slots must get no ranks, even with oversubscription.
        let may_oversubscribe =
            rules.policy.oversubscribe.unwrap_or(self.offer.is_elastic) && self.offer.slots > 0;
        may_oversubscribe.then(|| self.offer.max_slots.unwrap_or(u32::MAX))
    }

    /// How many more ranks can have CPUs of their own.
    pub fn capacity(&self, rules: &Rules<'_>) -> u64 {
        match (&rules.target, &rules.mapping) {
            (Target::Nothing | Target::Numbers(_), _) => u64::MAX,
            (_, Mapping::CpuList(list)) => list.len().saturating_sub(self.ranks.into()),
            (_, mapping) => {
                let most = if let Mapping::Pattern(count, _) = *mapping {
                    count as usize
                } else {
                    usize::MAX
                };
                let objects = self.offer.topology.objects(mapping.object());
                objects.iter().map(|object| self.capacity_in(object, rules).min(most) as u64).sum()
            }
        }
    }

    fn capacity_in(&self, positions: &Range<u32>, rules: &Rules<'_>) -> usize {
        let ranks_that_fit =
            |part: &Range<u32>| self.free(part, rules).count() / rules.cpus_per_rank as usize;
        match rules.cpus_per_rank == 1 || rules.may_span_packages() {
            true => ranks_that_fit(positions),
            false => self.by_package(positions).map(|part| ranks_that_fit(&part)).sum(),
        }
    }

    fn by_package(&self, positions: &Range<u32>) -> impl Iterator<Item = Range<u32>> {
        let topology = &self.offer.topology;
        let packages =
            &topology.objects(Object::Package)[topology.meeting(Object::Package, positions)];
        packages.iter().map(|it| it.start.max(positions.start)..it.end.min(positions.end))
    }

    fn uses(&self, cpu: usize) -> u32 {
        self.uses.get(cpu).copied().unwrap_or(0)
    }

    fn free(&self, positions: &Range<u32>, rules: &Rules<'_>) -> impl Iterator<Item = usize> {
        let cpus = self.offer.topology.meeting(rules.unit, positions);
        (cpus.start.max(self.first_free)..cpus.end).filter(|&cpu| self.uses(cpu) == 0)
    }

    /// Takes the least used CPU of `cpus`. Returns whether that CPU was free.
    pub fn use_one_of(&mut self, cpus: impl Iterator<Item = usize>) -> bool {
        cpus.min_by_key(|&cpu| self.uses(cpu)).is_none_or(|cpu| self.use_cpu(cpu))
    }

    /// Counts one more rank on `cpu`. Returns whether the CPU was free.
    pub fn use_cpu(&mut self, cpu: usize) -> bool {
        self.uses.resize(self.uses.len().max(cpu + 1), 0);
        self.uses[cpu] += 1;
        while self.uses(self.first_free) > 0 {
            self.first_free += 1;
        }
        self.uses[cpu] == 1
    }

    pub fn check_cap(&self, more: u64) -> Result<(), Error> {
        let ranks = u64::from(self.ranks) + more;
        if ranks > MAX_RANKS_PER_NODE.into() { Err(Error::PastNodeCap(ranks)) } else { Ok(()) }
    }

    /// Places `count` more ranks round-robin on the host's objects, and appends them to `placed`.
    pub fn place_ranks(
        &mut self,
        count: u64,
        rules: &Rules<'_>,
        placed: &mut Vec<PlacedRank>,
    ) -> Result<(), Error> {
        self.check_cap(count)?;
        let (topology, kind) = (&self.offer.topology, rules.mapping.object());
        let objects = topology.objects(kind);
        let capacity = self.capacity(rules);
        let binds = count <= capacity || rules.shortage != Shortage::Unbind;
        let skips_full = binds && matches!(rules.target, Target::Object(_));
        let per_object = if let Mapping::Pattern(count, _) = rules.mapping { count } else { 1 };
        // A later program gets the GPUs that the earlier ones left.
        let (mut object, mut on_object) = (
            if kind == Object::Gpu {
                (self.ranks / per_object) as usize % objects.len()
            } else {
                0
            },
            0,
        );
        for done in 0..count {
            let may_skip =
                skips_full && done < capacity && objects.len() > 1 && kind != Object::Gpu;
            while on_object == per_object
                || (may_skip && self.capacity_in(&objects[object], rules) == 0)
            {
                (object, on_object) = ((object + 1) % objects.len(), 0);
            }
            on_object += 1;
            let cpus =
                if binds { self.bind(&objects[object], rules)? } else { RangeSet::default() };
            let gpu = (kind == Object::Gpu).then(|| topology.gpu(object));
            placed.push(PlacedRank {
                host: self.host as u32,
                object: object as u32,
                binding: Binding { cpus, gpu },
            });
            self.ranks += 1;
        }
        Ok(())
    }

    /// Chooses the CPUs of the next rank, which was mapped to the object `within`. The result holds
    /// positions in the host's topology.
    fn bind(&mut self, within: &Range<u32>, rules: &Rules<'_>) -> Result<RangeSet, Error> {
        let topology = &*self.offer.topology;
        let kind = match (&rules.target, &rules.mapping) {
            (Target::Nothing, _) => return Ok(RangeSet::default()),
            (Target::Numbers(sets), _) => {
                return self.bind_to_numbers(&sets[self.ranks as usize % sets.len()]);
            }
            (_, Mapping::CpuList(list)) => return self.bind_to_list(list, rules),
            (&Target::Object(kind), _) => kind,
        };
        let chosen = self.choose(within, rules)?;
        chosen.iter().for_each(|&cpu| _ = self.use_cpu(cpu));
        let cpus = chosen.iter().map(|&cpu| topology.objects(rules.unit)[cpu].clone());
        Ok(match kind {
            _ if rules.cpus_per_rank > 1 => cpus.collect(),
            _ if kind == rules.mapping.object() => within.clone().into(),
            _ if topology.count(kind) == 0 => {
                return Err(Error::NoSuchObject { object: kind, host: self.host });
            }
            _ => cpus
                .map(|cpu| topology.objects(kind)[topology.meeting(kind, &cpu).start].clone())
                .collect(),
        })
    }

    /// The first free CPUs that are all in one package. If no package has enough, the least used
    /// CPUs.
    fn choose(&self, within: &Range<u32>, rules: &Rules<'_>) -> Result<Vec<usize>, Error> {
        let wanted = rules.cpus_per_rank as usize;
        let mut choices = self
            .by_package(within)
            .map(|part| Vec::from_iter(self.free(&part, rules).take(wanted)));
        if let Some(cpus) = choices.find(|cpus| cpus.len() == wanted) {
            return Ok(cpus);
        }
        let mut cpus = Vec::from_iter(self.offer.topology.meeting(rules.unit, within));
        if cpus.len() < wanted {
            return Err(Error::TooFewCpus {
                ranks: 1,
                each: rules.cpus_per_rank,
                unit: rules.unit,
                available: 0,
                hosts: vec![self.host],
            });
        }
        cpus.sort_by_key(|&cpu| self.uses(cpu));
        cpus.truncate(wanted);
        Ok(cpus)
    }

    fn bind_to_list(&self, list: &CpuList, rules: &Rules<'_>) -> Result<RangeSet, Error> {
        let cpus: Vec<_> =
            list.iter().map(|number| self.object(rules.unit, number)).collect::<Result<_, _>>()?;
        if rules.policy.ordered {
            return Ok(cpus[self.ranks as usize % cpus.len()].clone().into());
        }
        let cpus = RangeSet::from_iter(cpus);
        let spans = self.offer.topology.covering(Object::Package, &cpus).iter().count() > 1;
        if spans && !rules.may_span_packages() { Err(Error::ListSpansPackages) } else { Ok(cpus) }
    }

    fn bind_to_numbers(&self, numbers: &RangeSet) -> Result<RangeSet, Error> {
        let topology = &self.offer.topology;
        let position = |number| {
            topology
                .position_of_os_number(number)
                .ok_or_else(|| self.no_such_cpu(Object::Thread, number))
        };
        numbers.iter().map(position).collect()
    }

    pub fn object(&self, kind: Object, number: u32) -> Result<Range<u32>, Error> {
        self.offer
            .topology
            .objects(kind)
            .get(number as usize)
            .cloned()
            .ok_or_else(|| self.no_such_cpu(kind, number))
    }

    fn no_such_cpu(&self, unit: Object, number: u32) -> Error {
        Error::NoSuchCpu {
            unit,
            number,
            count: self.offer.topology.objects(unit).len(),
            host: self.host,
        }
    }
}
