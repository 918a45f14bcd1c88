//! How many of a program's ranks each host gets.

use crate::board::Board;
use crate::rules::{Rules, Shortage};
use crate::{AppId, Claim, Demand, Error, MAX_RANKS, Mapping, Object};

/// What one host can take of a program. Sums over many hosts need 64 bits.
pub(crate) struct Share {
    pub host: usize,
    pub count: u64,
    /// How many ranks it takes at its turn, where hosts take turns.
    pub turn: u64,
    /// Ranks of earlier programs.
    pub before: u64,
    free_slots: u64,
    /// With oversubscription, if that is allowed.
    limit: u64,
    /// How many ranks its CPUs or GPUs can hold.
    capacity: u64,
    /// That is because of its GPUs.
    lacks_gpus: bool,
    /// The count per node or per object, if there is one.
    fixed: Option<u64>,
    /// What it gets where no count is given.
    natural: u64,
}

impl Share {
    fn new(
        claim: Claim,
        board: &Board<'_>,
        demand: &Demand,
        rules: &Rules<'_>,
    ) -> Result<Self, Error> {
        let (host, object) = (claim.host, rules.mapping.object());
        let objects = u64::from(board.offer.topology.count(object));
        if objects == 0 && board.offer.slots > 0 {
            return Err(Error::NoSuchObject { object, host });
        }
        let before = u64::from(board.ranks);
        let slots = claim.slots.unwrap_or(u32::MAX).min(board.offer.slots);
        let free_slots = u64::from(slots.min(board.offer.slots.saturating_sub(board.ranks)));
        let limit =
            board.limit(rules).map_or(free_slots, |limit| limit.saturating_sub(board.ranks).into());
        let mut capacity =
            if rules.shortage == Shortage::Refuse { board.capacity(rules) } else { u64::MAX };
        let (mut natural, mut lacks_gpus) = (free_slots, false);
        if rules.mapping == Mapping::Object(Object::Gpu) {
            natural = objects.saturating_sub(before).min(limit);
            if rules.policy.oversubscribe != Some(true) {
                lacks_gpus = objects.saturating_sub(before) <= capacity;
                capacity = capacity.min(objects.saturating_sub(before));
            }
        } else if rules.cpus_per_rank > 1 {
            natural = natural
                .min((board.offer.topology.count(rules.unit) / rules.cpus_per_rank).max(1).into());
        }
        let (turn, fixed) = match (&rules.mapping, demand.ranks_per_node.map(u64::from)) {
            (&Mapping::Pattern(count, _), cap) => {
                (1, Some(cap.unwrap_or(u64::MAX).min(u64::from(count) * objects)))
            }
            (_, None) if demand.uses_all_hosts && demand.ranks.is_some() => (1, None),
            (_, per_node) if demand.wraps => (per_node.unwrap_or(slots.into()), None),
            (Mapping::Object(_), per_node) => (objects, per_node),
            (_, per_node) => (1, per_node),
        };
        if demand.wraps && demand.ranks_per_node.is_some() {
            natural = turn;
        }
        let natural = fixed.unwrap_or(natural);
        Ok(Self {
            host,
            count: 0,
            turn: turn.max(1),
            before,
            free_slots,
            limit,
            capacity,
            lacks_gpus,
            fixed,
            natural,
        })
    }

    fn room(&self) -> u64 {
        self.limit.min(self.capacity) - self.count
    }

    fn take(&mut self, wanted: u64, left: &mut u64) {
        let taken = wanted.min(*left).min(self.room());
        self.count += taken;
        *left -= taken;
    }
}

/// The hosts that get ranks, in the program's order.
pub(crate) fn divide(
    app: AppId,
    demand: &Demand,
    boards: &[Board<'_>],
    rules: &Rules<'_>,
) -> Result<Vec<Share>, Error> {
    let usable = demand
        .hosts
        .iter()
        .filter(|it| !(rules.policy.no_local && boards[it.host].offer.is_launchers));
    let mut shares: Vec<_> = usable
        .map(|&it| Share::new(it, &boards[it.host], demand, rules))
        .collect::<Result<_, _>>()?;
    let natural = shares.iter().map(|it| it.natural).sum();
    let ranks = match (demand.ranks, &rules.mapping) {
        _ if shares.is_empty() => return Err(Error::OnlyLocal),
        (Some(ranks), _) => ranks.into(),
        (None, Mapping::CpuList(list)) if demand.ranks_per_node.is_none() => list.len(),
        (None, _) => natural,
    };
    match ranks {
        0 => return Err(Error::NoFreeSlot(app)),
        _ if ranks > MAX_RANKS.into() => return Err(Error::PastJobCap(ranks)),
        _ => {}
    }

    if shares[0].fixed.is_some() {
        if ranks > natural {
            return Err(Error::TooFewNodes { ranks, room: natural, nodes: shares.len() });
        }
        fixed(&mut shares, ranks, rules)?;
    } else {
        check_room(&shares, ranks, boards, rules)?;
        let spans = rules.policy.span && matches!(rules.mapping, Mapping::Object(_));
        if demand.wraps || demand.uses_all_hosts || spans || rules.mapping == Mapping::Node {
            in_turns(&mut shares, ranks, demand.wraps);
        } else {
            in_order(&mut shares, ranks, demand.ranks.is_none() && natural == ranks);
        }
    }
    shares.retain(|share| share.count > 0);
    Ok(shares)
}

fn check_room(
    shares: &[Share],
    ranks: u64,
    boards: &[Board<'_>],
    rules: &Rules<'_>,
) -> Result<(), Error> {
    let sum = |part: fn(&Share) -> u64| shares.iter().map(part).sum::<u64>();
    let (before, limit, room) = (sum(|it| it.before), sum(|it| it.limit), sum(Share::room));
    let hosts = || shares.iter().map(|it| it.host).collect();
    if ranks <= room {
        Ok(())
    } else if ranks <= limit {
        Err(lacking(ranks, room, shares, rules))
    } else if shares.iter().any(|it| boards[it.host].limit(rules).is_some()) {
        Err(Error::PastMaxSlots { ranks: ranks + before, limit: limit + before })
    } else {
        Err(Error::TooFewSlots { ranks: ranks + before, slots: limit + before, hosts: hosts() })
    }
}

fn lacking(ranks: u64, room: u64, shares: &[Share], rules: &Rules<'_>) -> Error {
    if shares.iter().all(|it| it.lacks_gpus) {
        return Error::TooFewGpus { ranks, gpus: room };
    }
    let hosts = shares.iter().map(|it| it.host).collect();
    Error::TooFewCpus { ranks, each: rules.cpus_per_rank, unit: rules.unit, room, hosts }
}

/// Each host takes its fixed count, or what it can of it, until the ranks run out.
fn fixed(shares: &mut [Share], mut left: u64, rules: &Rules<'_>) -> Result<(), Error> {
    shares.iter_mut().for_each(|share| share.take(share.natural, &mut left));
    match shares.iter().find(|share| left > 0 && share.count < share.natural) {
        None => Ok(()),
        Some(share) if share.capacity < share.limit => {
            Err(lacking(share.natural, share.capacity, std::slice::from_ref(share), rules))
        }
        Some(&Share { natural, limit, before, .. }) if rules.policy.oversubscribe == Some(true) => {
            Err(Error::PastMaxSlots { ranks: before + natural, limit: before + limit })
        }
        Some(&Share { natural, limit, host, .. }) => {
            Err(Error::TooFewSlotsOnHost { per_node: natural, free: limit, host })
        }
    }
}

/// Hosts fill up one after another. What their slots cannot hold is spread evenly.
fn in_order(shares: &mut [Share], mut left: u64, is_natural: bool) {
    for share in &mut *shares {
        share.take(if is_natural { share.natural } else { share.free_slots }, &mut left);
    }
    // Hosts with little room go first, so that the others share what those cannot take.
    let mut order = Vec::from_iter(shares);
    order.sort_by_key(|share| share.room().min(left));
    for (unserved, share) in (1..=order.len() as u64).rev().zip(order) {
        share.take(left.div_ceil(unserved), &mut left);
    }
}

/// Hosts take turns. With `resumes`, a program goes on where the one before it stopped.
fn in_turns(shares: &mut [Share], mut left: u64, resumes: bool) {
    let had = |share: &Share| share.count + if resumes { share.before } else { 0 };
    let mut open = Vec::from_iter(shares.iter_mut().filter(|it| it.room() > 0));
    while left > 0 {
        let round = open.iter().map(|it| had(it) / it.turn).min().unwrap_or(0) + 1;
        open.retain_mut(|share| {
            share.take((round * share.turn).saturating_sub(had(share)), &mut left);
            share.room() > 0
        });
    }
}
