//! Placements that are spelled out rank by rank: rankfiles, sequences and Hydra's rank maps.

use crate::assignment::{Assignment, Cpus};
use crate::board::{Board, Spot};
use crate::rules::{Rules, Shortage};
use crate::words::Target;
use crate::{AppId, Binding, Demand, Error, Object, RangeSet, Request};

/// Places a program whose first rank is `first`.
pub(crate) fn place(
    request: &Request<'_>,
    (app, demand): (AppId, &Demand),
    first: usize,
    boards: &mut [Board<'_>],
    rules: &Rules<'_>,
) -> Result<Vec<Spot>, Error> {
    let listed = request.list.len();
    let end = demand.ranks.map_or(listed, |ranks| first + ranks as usize);
    if end > listed && !request.list_wraps {
        return Err(Error::ListTooShort { ranks: end, listed });
    }
    let mut spots = Vec::new();
    for rank in first..end {
        let Assignment { host, ref cpus } = request.list[rank % listed];
        let board = &mut boards[host];
        let limit = board.limit(rules).unwrap_or(board.offer.slots);
        if board.ranks >= limit {
            let ranks =
                (0..end).filter(|rank| request.list[rank % listed].host == host).count() as u64;
            return Err(match board.limit(rules) {
                Some(_) => Error::PastMaxSlots { ranks, limit: limit.into() },
                None => Error::TooFewSlots { ranks, slots: limit.into(), hosts: vec![host] },
            });
        }
        let shared = Error::SharedCpu { rank, unit: rules.unit, host };
        if cpus.is_empty() || rules.target == Target::Nothing {
            if rules.shortage == Shortage::Refuse && board.capacity(rules) == 0 {
                return Err(shared);
            }
            board.deal(1, rules, &mut spots)?;
            continue;
        }
        board.check_cap(1)?;
        let cpus = resolve(cpus, board, host, rules.unit)?;
        let units = board.offer.topology.covering(rules.unit, &cpus);
        let mut units = units.iter().map(|unit| unit as usize);
        // Several ranks on `0:*` are sound for as long as each has a core, but not to Open MPI 5.
        let fits = if rules.may_straddle() {
            board.use_one_of(units)
        } else {
            units.all(|unit| board.use_cpu(unit))
        };
        if !fits && rules.shortage == Shortage::Refuse {
            return Err(shared);
        }
        board.ranks += 1;
        spots.push(Spot { host: host as u32, object: 0, binding: Binding { cpus, gpu: None } });
    }
    if spots.is_empty() { Err(Error::NoFreeSlot(app)) } else { Ok(spots) }
}

fn resolve(
    groups: &[Cpus],
    board: &Board<'_>,
    host: usize,
    unit: Object,
) -> Result<RangeSet, Error> {
    let (topology, mut positions) = (&board.offer.topology, Vec::new());
    for Cpus { packages, numbers } in groups {
        let (scopes, unit) = match packages {
            Some(packages) => (
                packages
                    .iter()
                    .map(|it| board.object(Object::Package, it))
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
