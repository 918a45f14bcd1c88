//! Mapping by slot: fill each host in turn, and spread what is left over evenly.

use crate::request::MAX_RANKS_PER_NODE;
use crate::{AppId, Demand, Error, Layout, MAX_RANKS, Mapper, NodeId, Placement, Request};

/// It carries Open MPI's name for the same policy.
pub(crate) static COMPONENT: mca::Component<Mapper> =
    mca::Component::new("round_robin", "Fills hosts in turn", map);

/// The ranks on one host so far, and its limits. Sums over many hosts need 64 bits.
#[derive(Clone, Copy)]
struct Load {
    ranks: u64,
    slots: u64,
    limit: u64,
}

impl Load {
    fn free(self) -> u64 {
        self.slots.min(self.limit).saturating_sub(self.ranks)
    }
}

fn map(request: &Request<'_>) -> Result<Placement, Error> {
    let empty = |offer: &crate::Offer| {
        // A host with no slots is meant to be spared.
        let limit = if request.oversubscribe && offer.slots > 0 {
            offer.max_slots
        } else {
            Some(offer.slots)
        };
        Load { ranks: 0, slots: offer.slots.into(), limit: limit.unwrap_or(u32::MAX).into() }
    };
    let mut loads: Vec<Load> = request.hosts.iter().map(empty).collect();
    let mut shares = Vec::new();
    for (app, demand) in (0..).map(AppId).zip(request.apps) {
        let usable: Vec<Load> = demand.hosts.iter().map(|&host| loads[host]).collect();
        let counts = match (demand.ranks_per_node, demand.ranks) {
            (Some(per_node), _) => fixed_shares(demand, per_node, &usable, request.oversubscribe)?,
            (None, Some(ranks)) => {
                counted_shares(demand, ranks.into(), &usable, request.oversubscribe)?
            }
            (None, None) => usable.iter().map(|load| load.free()).collect(),
        };
        if counts.iter().all(|&count| count == 0) {
            return Err(Error::NoFreeSlot(app));
        }
        for (&host, count) in demand.hosts.iter().zip(counts).filter(|(_, count)| *count > 0) {
            loads[host].ranks += count;
            shares.push((app, host, count));
        }
    }
    check_caps(&loads)?;

    let hosts: Vec<usize> = (0..loads.len()).filter(|&host| loads[host].ranks > 0).collect();
    let mut layout = Layout::default();
    for (app, host, count) in shares {
        let node = hosts.partition_point(|&used| used < host);
        layout.push(app, NodeId(node as u32), count as u32);
    }
    Ok(Placement { layout, hosts })
}

/// The same number on each host, until the ranks run out.
fn fixed_shares(
    demand: &Demand,
    per_node: u32,
    loads: &[Load],
    oversubscribe: bool,
) -> Result<Vec<u64>, Error> {
    let room = u64::from(per_node) * loads.len() as u64;
    if let Some(ranks) = demand.ranks.filter(|&ranks| u64::from(ranks) > room) {
        return Err(Error::TooFewNodes { ranks, per_node, nodes: loads.len() });
    }
    let mut left = demand.ranks.map_or(room, u64::from);
    let share = |(&host, load): (&usize, &Load)| {
        let (count, free) = (left.min(per_node.into()), load.limit - load.ranks);
        left -= count;
        if count > free && oversubscribe {
            return Err(Error::PastMaxSlots { ranks: load.ranks + count, limit: load.limit });
        }
        if count > free {
            return Err(Error::TooFewSlotsOnHost { per_node, free: free as u32, host });
        }
        Ok(count)
    };
    demand.hosts.iter().zip(loads).map(share).collect()
}

fn counted_shares(
    demand: &Demand,
    ranks: u64,
    loads: &[Load],
    oversubscribe: bool,
) -> Result<Vec<u64>, Error> {
    let total = ranks + loads.iter().map(|load| load.ranks).sum::<u64>();
    let limit: u64 = loads.iter().map(|load| load.limit).sum();
    if total > limit {
        return Err(match oversubscribe {
            true => Error::PastMaxSlots { ranks: total, limit },
            false => Error::TooFewSlots { ranks: total, slots: limit, hosts: demand.hosts.clone() },
        });
    }

    let mut left = ranks;
    let mut take = |wanted: u64| {
        let count = wanted.min(left);
        left -= count;
        count
    };
    let mut counts: Vec<u64> = loads.iter().map(|load| take(load.free())).collect();

    // Hosts with little room go first, so that the others share what those cannot take.
    let room = |host: usize, counts: &[u64]| loads[host].limit - loads[host].ranks - counts[host];
    let mut order: Vec<usize> = (0..loads.len()).collect();
    order.sort_by_key(|&host| room(host, &counts).min(left));
    for (served, &host) in order.iter().enumerate() {
        let extra = left.div_ceil((order.len() - served) as u64).min(room(host, &counts));
        counts[host] += extra;
        left -= extra;
    }
    Ok(counts)
}

fn check_caps(loads: &[Load]) -> Result<(), Error> {
    let counts = || loads.iter().map(|load| load.ranks);
    match (counts().sum::<u64>(), counts().max().unwrap_or(0)) {
        (total, _) if total > MAX_RANKS.into() => Err(Error::PastJobCap(total)),
        (_, most) if most > MAX_RANKS_PER_NODE.into() => Err(Error::PastNodeCap(most)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Offer;

    /// The host of each rank as a letter, or the refusal.
    fn place(slots: &[u32], apps: &[(Option<u32>, Option<u32>)], oversubscribe: bool) -> String {
        let hosts: Vec<_> = slots.iter().map(|&slots| Offer { slots, max_slots: None }).collect();
        let demand = |&(ranks, ranks_per_node)| Demand {
            ranks,
            ranks_per_node,
            hosts: (0..hosts.len()).collect(),
        };
        let apps: Vec<_> = apps.iter().map(demand).collect();
        match map(&Request { hosts: &hosts, apps: &apps, oversubscribe }) {
            Ok(it) => it
                .layout
                .seats()
                .map(|seat| (b'a' + it.hosts[seat.node.index()] as u8) as char)
                .collect(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn hosts_fill_in_order() {
        assert_eq!(place(&[2, 0, 3], &[(None, None)], false), "aaccc");
        assert_eq!(place(&[2, 3], &[(Some(3), None)], false), "aab");
        assert_eq!(place(&[2, 3], &[(Some(1), None), (None, None)], false), "aabbb");
        assert_eq!(place(&[4, 4, 4], &[(Some(3), Some(2))], false), "aab");
    }

    #[test]
    fn extra_ranks_spread_evenly() {
        assert_eq!(place(&[2, 2], &[(Some(11), None)], true), "aaaaaabbbbb");
        assert_eq!(place(&[1, 1], &[(None, Some(2))], true), "aabb");
    }

    #[test]
    fn refusals_give_the_numbers() {
        assert_eq!(place(&[4, 4], &[(Some(6), None); 2], false), "12 ranks do not fit in 8 slots");
        assert_eq!(
            place(&[4, 1], &[(None, Some(2))], false),
            "2 ranks per node do not fit in 1 free slot"
        );
        assert_eq!(
            place(&[4], &[(Some(3), Some(2))], false),
            "3 ranks at 2 per node need 2 nodes, not 1"
        );
        assert_eq!(place(&[4], &[(None, None); 2], false), "no slot is free for program 2");
        assert_eq!(
            place(&[4], &[(Some(70_000), None)], true),
            "70000 ranks on one node are past the cap of 65535"
        );
    }

    proptest! {
        #[test]
        fn oversubscription_places_all_that_max_slots_allows(
            offers in prop::collection::vec((0..4u32, prop::option::of(0..4u32)), 1..6),
            ranks in 1..30u32,
        ) {
            let offer = |&(slots, extra): &(u32, Option<u32>)| Offer { slots, max_slots: extra.map(|it| slots + it) };
            let hosts: Vec<_> = offers.iter().map(offer).collect();
            let apps = [Demand { ranks: Some(ranks), ranks_per_node: None, hosts: (0..hosts.len()).collect() }];
            let room: u32 = hosts.iter().filter(|host| host.slots > 0).map(|host| host.max_slots.unwrap_or(ranks)).sum();
            let placed = map(&Request { hosts: &hosts, apps: &apps, oversubscribe: true });
            prop_assert_eq!(placed.is_ok(), ranks <= room);
            if let Ok(Placement { layout, hosts: used }) = placed {
                prop_assert_eq!(layout.size(), ranks);
                for (node, host) in (0..).map(NodeId).zip(used) {
                    let count = layout.seats_on(node).count() as u32;
                    prop_assert!((1..=hosts[host].max_slots.unwrap_or(ranks)).contains(&count));
                }
            }
        }
    }
}
