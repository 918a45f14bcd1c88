//! How many of a program's ranks each host gets.

use crate::host_state::HostState;
use crate::rules::{Rules, Shortage};
use crate::{AppId, Claim, Demand, Error, MAX_RANKS, Mapping, Object};

/// How many of a program's ranks one host gets, and its limits. Sums over many hosts need 64 bits.
pub(crate) struct Share {
    pub host: usize,
    pub count: u64,
    /// How many ranks the host takes in each round, if hosts are filled round-robin.
    pub per_round: u64,
    /// How many ranks of earlier programs the host has.
    pub before: u64,
    free_slots: u64,
    /// The most ranks that the host may still take. This includes oversubscription, if it is
    /// allowed.
    limit: u64,
    /// How many ranks the host's CPUs or GPUs can hold.
    capacity: u64,
    /// The GPUs limit `capacity`, not the CPUs.
    lacks_gpus: bool,
    /// The count per node or per object, if there is one.
    fixed: Option<u64>,
    /// How many ranks the host gets if the program gives no total count.
    default_count: u64,
}

impl Share {
    fn new(
        claim: Claim,
        state: &HostState<'_>,
        demand: &Demand,
        rules: &Rules<'_>,
    ) -> Result<Self, Error> {
        let (host, object) = (claim.host, rules.mapping.object());
        let objects = u64::from(state.offer.topology.count(object));
        if objects == 0 && state.offer.slots > 0 {
            return Err(Error::NoSuchObject { object, host });
        }
        let before = u64::from(state.ranks);
        let slots = claim.slots.unwrap_or(u32::MAX).min(state.offer.slots);
        let free_slots = u64::from(slots.min(state.offer.slots.saturating_sub(state.ranks)));
        let limit =
            state.limit(rules).map_or(free_slots, |limit| limit.saturating_sub(state.ranks).into());
        let mut capacity =
            if rules.shortage == Shortage::Refuse { state.capacity(rules) } else { u64::MAX };
        let (mut default_count, mut lacks_gpus) = (free_slots, false);
        if rules.mapping == Mapping::Object(Object::Gpu) {
            default_count = objects.saturating_sub(before).min(limit);
            if rules.policy.oversubscribe != Some(true) {
                lacks_gpus = objects.saturating_sub(before) <= capacity;
                capacity = capacity.min(objects.saturating_sub(before));
            }
        } else if rules.cpus_per_rank > 1 {
            default_count = default_count
                .min((state.offer.topology.count(rules.unit) / rules.cpus_per_rank).max(1).into());
        }
        let per_node = match (demand.ranks_per_node, rules.policy.rank_per) {
            (None, Some(unit)) if state.offer.slots > 0 => {
                let no_gpu = Error::NoSuchObject { object: Object::Gpu, host };
                Some(unit.count(&state.offer.topology).ok_or(no_gpu)?)
            }
            (None, Some(_)) => Some(0),
            (stated, _) => stated,
        };
        let (per_round, fixed) = match (&rules.mapping, per_node.map(u64::from)) {
            (&Mapping::Pattern(count, _), cap) => {
                (1, Some(cap.unwrap_or(u64::MAX).min(u64::from(count) * objects)))
            }
            (_, None) if demand.uses_all_hosts && demand.ranks.is_some() => (1, None),
            (_, per_node) if demand.wraps => (per_node.unwrap_or(slots.into()), None),
            (Mapping::Object(_), per_node) => (objects, per_node),
            (_, per_node) => (1, per_node),
        };
        if demand.wraps && demand.ranks_per_node.is_some() {
            default_count = per_round;
        }
        let default_count = fixed.unwrap_or(default_count);
        Ok(Self {
            host,
            count: 0,
            per_round: per_round.max(1),
            before,
            free_slots,
            limit,
            capacity,
            lacks_gpus,
            fixed,
            default_count,
        })
    }

    fn available(&self) -> u64 {
        self.limit.min(self.capacity) - self.count
    }

    fn take(&mut self, wanted: u64, left: &mut u64) {
        let taken = wanted.min(*left).min(self.available());
        self.count += taken;
        *left -= taken;
    }
}

/// Divides a program's ranks among its hosts. Returns the hosts that get any, in the order of the
/// program's list.
pub(crate) fn divide(
    app: AppId,
    demand: &Demand,
    states: &[HostState<'_>],
    rules: &Rules<'_>,
) -> Result<Vec<Share>, Error> {
    let usable = demand
        .hosts
        .iter()
        .filter(|it| !(rules.policy.no_local && states[it.host].offer.is_launchers));
    let mut shares: Vec<_> = usable
        .map(|&it| Share::new(it, &states[it.host], demand, rules))
        .collect::<Result<_, _>>()?;
    let default_count = shares.iter().map(|it| it.default_count).sum();
    let ranks = match (demand.ranks, &rules.mapping) {
        _ if shares.is_empty() => return Err(Error::OnlyLocal),
        (Some(ranks), _) => ranks.into(),
        (None, Mapping::CpuList(list)) if demand.ranks_per_node.is_none() => list.len(),
        (None, _) => default_count,
    };
    match ranks {
        0 => return Err(Error::NoFreeSlot(app)),
        _ if ranks > MAX_RANKS.into() => return Err(Error::PastJobCap(ranks)),
        _ => {}
    }

    if shares[0].fixed.is_some() {
        if ranks > default_count {
            return Err(Error::TooFewNodes {
                ranks,
                available: default_count,
                nodes: shares.len(),
            });
        }
        take_fixed_counts(&mut shares, ranks, rules)?;
    } else {
        check_capacity(&shares, ranks, states, rules)?;
        let spans = rules.policy.span && matches!(rules.mapping, Mapping::Object(_));
        if demand.wraps || demand.uses_all_hosts || spans || rules.mapping == Mapping::Node {
            round_robin(&mut shares, ranks, demand.wraps);
        } else {
            fill_in_order(&mut shares, ranks, demand.ranks.is_none() && default_count == ranks);
        }
    }
    shares.retain(|share| share.count > 0);
    Ok(shares)
}

fn check_capacity(
    shares: &[Share],
    ranks: u64,
    states: &[HostState<'_>],
    rules: &Rules<'_>,
) -> Result<(), Error> {
    let sum = |part: fn(&Share) -> u64| shares.iter().map(part).sum::<u64>();
    let (before, limit, available) =
        (sum(|it| it.before), sum(|it| it.limit), sum(Share::available));
    let hosts = || shares.iter().map(|it| it.host).collect();
    if ranks <= available {
        Ok(())
    } else if ranks <= limit {
        Err(shortage_error(ranks, available, shares, rules))
    } else if shares.iter().any(|it| states[it.host].limit(rules).is_some()) {
        Err(Error::PastMaxSlots { ranks: ranks + before, limit: limit + before })
    } else {
        Err(Error::TooFewSlots { ranks: ranks + before, slots: limit + before, hosts: hosts() })
    }
}

fn shortage_error(ranks: u64, available: u64, shares: &[Share], rules: &Rules<'_>) -> Error {
    if shares.iter().all(|it| it.lacks_gpus) {
        return Error::TooFewGpus { ranks, gpus: available };
    }
    let hosts = shares.iter().map(|it| it.host).collect();
    Error::TooFewCpus { ranks, each: rules.cpus_per_rank, unit: rules.unit, available, hosts }
}

/// Each host takes its fixed count, or as many as fit, until no ranks are left.
fn take_fixed_counts(shares: &mut [Share], mut left: u64, rules: &Rules<'_>) -> Result<(), Error> {
    shares.iter_mut().for_each(|share| share.take(share.default_count, &mut left));
    match shares.iter().find(|share| left > 0 && share.count < share.default_count) {
        None => Ok(()),
        Some(share) if share.capacity < share.limit => Err(shortage_error(
            share.default_count,
            share.capacity,
            std::slice::from_ref(share),
            rules,
        )),
        Some(&Share { default_count, limit, before, .. })
            if rules.policy.oversubscribe == Some(true) =>
        {
            Err(Error::PastMaxSlots { ranks: before + default_count, limit: before + limit })
        }
        Some(&Share { default_count, limit, host, .. }) => {
            Err(Error::TooFewSlotsOnHost { per_node: default_count, free: limit, host })
        }
    }
}

/// Fills the hosts one after another. Ranks that do not fit in the slots are spread evenly.
fn fill_in_order(shares: &mut [Share], mut left: u64, uses_default_counts: bool) {
    for share in &mut *shares {
        share.take(
            if uses_default_counts { share.default_count } else { share.free_slots },
            &mut left,
        );
    }
    // Hosts that can take the fewest ranks go first, so that the other hosts share the rest.
    let mut order = Vec::from_iter(shares);
    order.sort_by_key(|share| share.available().min(left));
    for (hosts_left, share) in (1..=order.len() as u64).rev().zip(order) {
        share.take(left.div_ceil(hosts_left), &mut left);
    }
}

/// Fills the hosts round-robin. With `resumes`, a program continues where the previous program
/// stopped.
fn round_robin(shares: &mut [Share], mut left: u64, resumes: bool) {
    let ranks_so_far = |share: &Share| share.count + if resumes { share.before } else { 0 };
    let mut not_full = Vec::from_iter(shares.iter_mut().filter(|it| it.available() > 0));
    while left > 0 {
        let round =
            not_full.iter().map(|it| ranks_so_far(it) / it.per_round).min().unwrap_or(0) + 1;
        not_full.retain_mut(|share| {
            share.take((round * share.per_round).saturating_sub(ranks_so_far(share)), &mut left);
            share.available() > 0
        });
    }
}
