//! Properties of every placement, on random topologies. Recorded placements are in `tests/`.

use std::collections::HashSet;
use std::sync::Arc;

use mca::{Entry, Settings};
use proptest::prelude::*;
use proptest::sample::select;

use crate::*;

fn policy(pairs: &[(&str, &str)]) -> Policy {
    let entries = pairs.iter().map(|(name, value)| {
        Entry::from_option("--mca", &format!("rmaps_base_{name}"), value).unwrap()
    });
    let (settings, _) = Settings::gather(&Default::default(), entries.collect()).unwrap();
    Policy::select(&settings).unwrap()
}

fn offer() -> impl Strategy<Value = Offer> {
    ([1..3u32, 1..3, 1..3, 1..4, 1..3], 0..12u32, prop::option::of(0..4u32)).prop_map(
        |([pack, numa, l3, core, pu], slots, extra)| Offer {
            topology: Arc::new(
                Topology::described(&format!(
                    "pack:{pack} numa:{numa} l3:{l3} core:{core} pu:{pu}"
                ))
                .unwrap(),
            ),
            slots,
            max_slots: extra.map(|extra| slots + extra),
            is_elastic: false,
            is_launchers: false,
            occupants: 0,
            taken: RangeSet::default(),
            pinning: None,
        },
    )
}

fn demand(ranks: u32, wraps: bool, hosts: usize) -> Demand {
    Demand {
        ranks: Some(ranks),
        wraps,
        hosts: (0..hosts).map(|host| Claim { host, slots: None }).collect(),
        ..Demand::default()
    }
}

/// Every rank's program, host and CPUs, from the compact form.
fn expand(placement: &Placement) -> Vec<(AppId, usize, RangeSet)> {
    let mut ranks = vec![None; placement.layout.size() as usize];
    for (node, &host) in (0..).map(NodeId).zip(&placement.hosts) {
        assert_eq!(placement.layout.locations_on(node).count(), placement.bindings.on(node).len());
        for (location, binding) in
            placement.layout.locations_on(node).zip(placement.bindings.on(node))
        {
            assert_eq!(placement.layout.location(location.rank), Some(location));
            assert_eq!(
                ranks[location.rank.index()].replace((location.app, host, binding.cpus.clone())),
                None
            );
        }
    }
    ranks.into_iter().map(Option::unwrap).collect()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn every_rank_is_placed_once_within_slots_and_cpus(
        hosts in prop::collection::vec(offer(), 1..5),
        sizes in prop::collection::vec(1..10u32, 1..3),
        mapping in select(&["", "slot", "node", "core", "package", "numa:SPAN", "l3cache", "hwthread", "ppr:2:numa", "slot:PE=2", "package:PE=3"][..]),
        ranking in select(&["slot", "node", "fill", "span", "core", "package"][..]),
        binding in select(&["", "none", "core", "hwthread", "numa", "core:overload-allowed"][..]),
        defaults in select(&["safe", "ompi5"][..]),
        oversubscribe: bool, wraps: bool,
    ) {
        let apps: Vec<_> = sizes.iter().map(|&ranks| demand(ranks, wraps, hosts.len())).collect();
        let placed = |ranking| {
            let over = oversubscribe.to_string();
            let policy = policy(&[("mapping_policy", mapping), ("ranking_policy", ranking), ("binding_policy", binding), ("defaults", defaults), ("oversubscribe", &over)]);
            place(&Request { policy: &policy, hosts: &hosts, apps: &apps, list: &[], list_wraps: false }).map(|it| expand(&it))
        };
        let Ok(ranks) = placed(ranking) else { return Ok(()) };

        let programs = (0..).zip(&sizes).flat_map(|(app, &size)| (0..size).map(move |_| AppId(app)));
        prop_assert!(ranks.iter().map(|it| it.0).eq(programs));
        for (host, offer) in hosts.iter().enumerate() {
            let sets: Vec<_> = ranks.iter().filter(|it| it.1 == host).map(|it| &it.2).collect();
            let limit = if oversubscribe && offer.slots > 0 { offer.max_slots.unwrap_or(u32::MAX) } else { offer.slots };
            prop_assert!(sets.len() as u32 <= limit);
            let cpus: Vec<_> = sets.iter().flat_map(|it| it.iter()).collect();
            prop_assert!(cpus.iter().all(|&cpu| cpu < offer.topology.count(Object::Thread)));
            // With prun's own defaults, `--oversubscribe` allows ranks to share.
            if ["core", "hwthread"].contains(&binding) && !(oversubscribe && defaults == "safe") {
                prop_assert!(sets.iter().all(|it| !it.is_empty()));
                prop_assert_eq!(HashSet::<_>::from_iter(&cpus).len(), cpus.len(), "two ranks share a CPU");
            }
        }

        // Ranking only renumbers.
        let sorted = |ranks: Vec<_>| {
            let mut lines = Vec::from_iter(ranks.iter().map(|it| format!("{it:?}")));
            lines.sort();
            lines
        };
        prop_assert_eq!(sorted(ranks), sorted(placed("slot").unwrap()));
    }

    #[test]
    fn oversubscription_places_all_that_max_slots_allows(
        hosts in prop::collection::vec(offer(), 1..5),
        ranks in 1..60u32,
        mapping in select(&["", "node", "core", "package:SPAN"][..]),
    ) {
        let policy = policy(&[("mapping_policy", mapping), ("oversubscribe", "1")]);
        let capacity: u32 = hosts.iter().filter(|it| it.slots > 0).map(|it| it.max_slots.unwrap_or(ranks)).sum();
        let request = Request { policy: &policy, hosts: &hosts, apps: &[demand(ranks, false, hosts.len())], list: &[], list_wraps: false };
        prop_assert_eq!(place(&request).is_ok(), ranks <= capacity);
    }

    #[test]
    fn a_listed_placement_expands_to_its_list(hosts in prop::collection::vec(offer(), 3), order in prop::collection::vec(0..3usize, 1..30)) {
        let hosts: Vec<_> = hosts.into_iter().map(|it| Offer { slots: 30, ..it }).collect();
        let list: Vec<_> = order.iter().map(|&host| Assignment::anywhere_on(host)).collect();
        let request = Request { policy: &policy(&[]), hosts: &hosts, apps: &[Demand::default()], list: &list, list_wraps: false };
        prop_assert!(expand(&place(&request).unwrap()).iter().map(|it| it.1).eq(order));
    }
}
