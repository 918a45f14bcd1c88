//! Numbering a program's ranks. It moves none of them.

use std::collections::VecDeque;

use crate::board::{Board, Spot};
use crate::rules::Rules;
use crate::shares::Share;
use crate::words::Ranking;
use crate::{Object, Topology};

/// Sorts `spots`, which stand host by host as in `shares`, into the order of their ranks.
pub(crate) fn order(
    spots: &mut Vec<Spot>,
    shares: &[Share],
    boards: &[Board<'_>],
    rules: &Rules<'_>,
    wraps: bool,
) {
    if rules.ranking == Ranking::Slot && !wraps {
        return;
    }
    // Ranks are numbered round by round, in a round host by host, and on a host by place.
    let mut keys = Vec::with_capacity(spots.len());
    for (host, (share, spots)) in
        (0u32..).zip(shares.iter().zip(spots.chunk_by(|a, b| a.host == b.host)))
    {
        let topology = &boards[share.host].offer.topology;
        let walked = if let Ranking::Object(kind) = rules.ranking {
            walk(spots, topology, rules.mapping.object(), kind)
        } else {
            Vec::new()
        };
        let mut seen = vec![0; topology.objects(rules.mapping.object()).len()];
        for (index, spot) in (0..).zip(spots) {
            let turn =
                if wraps { ((share.before + u64::from(index)) / share.turn) as u32 } else { 0 };
            seen[spot.object as usize] += 1;
            keys.push(match rules.ranking {
                Ranking::Slot => (turn, host, index),
                Ranking::Node => (index, host, 0),
                Ranking::Fill => (turn, host, spot.object << u16::BITS | index),
                Ranking::Span => (seen[spot.object as usize], host, spot.object),
                Ranking::Object(_) => (turn, host, walked[index as usize]),
            });
        }
    }
    if !keys.is_sorted() {
        let mut keyed = Vec::from_iter(keys.into_iter().zip(spots.drain(..)));
        keyed.sort_unstable_by_key(|&(key, _)| key);
        spots.extend(keyed.into_iter().map(|(_, spot)| spot));
    }
}

/// The place of each spot, when the objects of `kind` take in turn a spot that they overlap.
fn walk(spots: &[Spot], topology: &Topology, mapped: Object, kind: Object) -> Vec<u32> {
    let homes = topology.objects(mapped);
    let mut waiting = vec![VecDeque::new(); homes.len()];
    (0..).zip(spots).for_each(|(index, spot)| waiting[spot.object as usize].push_back(index));
    let walked = Some(topology.objects(kind)).filter(|it| !it.is_empty()).unwrap_or(homes);
    let (mut places, mut next) = (vec![0; spots.len()], 0);
    for object in walked.iter().cycle() {
        let overlapping = homes
            .iter()
            .zip(&mut waiting)
            .filter(|(home, _)| home.start < object.end && object.start < home.end);
        let earliest = overlapping
            .map(|(_, queue)| queue)
            .min_by_key(|queue| queue.front().copied().unwrap_or(usize::MAX));
        if let Some(index) = earliest.and_then(VecDeque::pop_front) {
            places[index] = next;
            next += 1;
        }
        if next as usize == spots.len() {
            break;
        }
    }
    places
}
