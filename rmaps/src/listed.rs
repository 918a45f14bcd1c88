//! Placing ranks from a list that gives each rank's host: a rankfile, a sequence or a rank map.

use crate::assignment::{Assignment, Cpus};
use crate::host_state::{HostState, PlacedRank};
use crate::rules::{Rules, Shortage};
use crate::values::Target;
use crate::{AppId, Binding, Demand, Error, Object, RangeSet, Request};

/// Places a program whose first rank is `first`.
pub(crate) fn place(
    request: &Request<'_>,
    (app, demand): (AppId, &Demand),
    first: usize,
    states: &mut [HostState<'_>],
    rules: &Rules<'_>,
) -> Result<Vec<PlacedRank>, Error> {
    let listed = request.list.len();
    let end = demand.ranks.map_or(listed, |ranks| first + ranks as usize);
    if end > listed && !request.list_wraps {
        return Err(Error::ListTooShort { ranks: end, listed });
    }
    let mut placed = Vec::new();
    for rank in first..end {
        let Assignment { host, ref cpus } = request.list[rank % listed];
        let state = &mut states[host];
        let limit = state.limit(rules).unwrap_or(state.offer.slots);
        if state.ranks >= limit {
            let ranks =
                (0..end).filter(|rank| request.list[rank % listed].host == host).count() as u64;
            return Err(match state.limit(rules) {
                Some(_) => Error::PastMaxSlots { ranks, limit: limit.into() },
                None => Error::TooFewSlots { ranks, slots: limit.into(), hosts: vec![host] },
            });
        }
        let shared = Error::SharedCpu { rank, unit: rules.unit, host };
        if cpus.is_empty() || rules.target == Target::Nothing {
            if rules.shortage == Shortage::Refuse && state.capacity(rules) == 0 {
                return Err(shared);
            }
            state.place_ranks(1, rules, &mut placed)?;
            continue;
        }
        state.check_cap(1)?;
        let cpus = resolve(cpus, state, host, rules.unit)?;
        let units = state.offer.topology.covering(rules.unit, &cpus);
        let mut units = units.iter().map(|unit| unit as usize);
        // Several ranks may share `0:*` while there is a core for each. Open MPI 5 refuses that.
        let fits = if rules.may_span_packages() {
            state.use_one_of(units)
        } else {
            units.all(|unit| state.use_cpu(unit))
        };
        if !fits && rules.shortage == Shortage::Refuse {
            return Err(shared);
        }
        state.ranks += 1;
        placed.push(PlacedRank {
            host: host as u32,
            object: 0,
            binding: Binding { cpus, gpu: None },
        });
    }
    if placed.is_empty() { Err(Error::NoFreeSlot(app)) } else { Ok(placed) }
}

fn resolve(
    groups: &[Cpus],
    state: &HostState<'_>,
    host: usize,
    unit: Object,
) -> Result<RangeSet, Error> {
    let (topology, mut positions) = (&state.offer.topology, Vec::new());
    for Cpus { packages, numbers } in groups {
        let (scopes, unit) = match packages {
            Some(packages) => (
                packages
                    .iter()
                    .map(|it| state.object(Object::Package, it))
                    .collect::<Result<_, _>>()?,
                Object::Core,
            ),
            None => (topology.objects(Object::Node).to_vec(), unit),
        };
        for scope in scopes {
            let inside = &topology.objects(unit)[topology.meeting(unit, &scope)];
            for number in numbers.iter().flat_map(RangeSet::iter) {
                let missing = Error::NoSuchCpu { unit, number, count: inside.len(), host };
                positions.push(inside.get(number as usize).ok_or(missing)?.clone());
            }
            positions.extend(numbers.is_none().then_some(scope));
        }
    }
    Ok(positions.into_iter().collect())
}
