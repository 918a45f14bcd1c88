//! Numbering a program's ranks. This changes no rank's host or binding.

use std::collections::VecDeque;

use crate::host_state::{HostState, PlacedRank};
use crate::rules::Rules;
use crate::shares::Share;
use crate::values::Ranking;
use crate::{Object, Topology};

/// Sorts `placed` into rank order. On entry it is grouped by host, in the order of `shares`.
pub(crate) fn order(
    placed: &mut Vec<PlacedRank>,
    shares: &[Share],
    states: &[HostState<'_>],
    rules: &Rules<'_>,
    wraps: bool,
) {
    if rules.ranking == Ranking::Slot && !wraps {
        return;
    }
    // The sort key is the round, then the host, then the order on that host.
    let mut keys = Vec::with_capacity(placed.len());
    for (host, (share, placed)) in
        (0u32..).zip(shares.iter().zip(placed.chunk_by(|a, b| a.host == b.host)))
    {
        let topology = &states[share.host].offer.topology;
        let cycled = if let Ranking::Object(kind) = rules.ranking {
            order_by_object(placed, topology, rules.mapping.object(), kind)
        } else {
            Vec::new()
        };
        let mut seen = vec![0; topology.objects(rules.mapping.object()).len()];
        for (index, rank) in (0..).zip(placed) {
            let round = if wraps {
                ((share.before + u64::from(index)) / share.per_round) as u32
            } else {
                0
            };
            seen[rank.object as usize] += 1;
            keys.push(match rules.ranking {
                Ranking::Slot => (round, host, index),
                Ranking::Node => (index, host, 0),
                Ranking::Fill => (round, host, rank.object << u16::BITS | index),
                Ranking::Span => (seen[rank.object as usize], host, rank.object),
                Ranking::Object(_) => (round, host, cycled[index as usize]),
            });
        }
    }
    if !keys.is_sorted() {
        let mut keyed = Vec::from_iter(keys.into_iter().zip(placed.drain(..)));
        keyed.sort_unstable_by_key(|&(key, _)| key);
        placed.extend(keyed.into_iter().map(|(_, rank)| rank));
    }
}

/// Numbers one host's ranks. The objects of `kind` take turns, and each takes the next rank whose
/// mapped object overlaps it. Returns the number of each entry of `placed`.
fn order_by_object(
    placed: &[PlacedRank],
    topology: &Topology,
    mapped: Object,
    kind: Object,
) -> Vec<u32> {
    let mapped_objects = topology.objects(mapped);
    let mut waiting = vec![VecDeque::new(); mapped_objects.len()];
    (0..).zip(placed).for_each(|(index, rank)| waiting[rank.object as usize].push_back(index));
    let cycled = Some(topology.objects(kind)).filter(|it| !it.is_empty()).unwrap_or(mapped_objects);
    let (mut numbers, mut next) = (vec![0; placed.len()], 0);
    for object in cycled.iter().cycle() {
        let overlapping = mapped_objects
            .iter()
            .zip(&mut waiting)
            .filter(|(mapped, _)| mapped.start < object.end && object.start < mapped.end);
        let earliest = overlapping
            .map(|(_, queue)| queue)
            .min_by_key(|queue| queue.front().copied().unwrap_or(usize::MAX));
        if let Some(index) = earliest.and_then(VecDeque::pop_front) {
            numbers[index] = next;
            next += 1;
        }
        if next as usize == placed.len() {
            break;
        }
    }
    numbers
}
