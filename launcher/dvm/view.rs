//! A set as one job sees it: where its ranks would go, and which slots that would take.

use std::collections::{HashMap, HashSet};

use prm::hosts::Slots;
use protocol::DaemonId;
use rmaps::{Binding, Bindings, NodeId, Placement, RangeSet};

use super::Member;
use crate::head::placement::place;
use crate::head::{Cause, LOCAL, Node};
use crate::spec::{JobSpec, ListedHost};

/// A placement, and the slots that it takes on each member.
pub(super) type Offer = (Placement, Vec<(usize, RangeSet)>);

pub(super) struct View<'a> {
    spec: &'a JobSpec,
    members: &'a [Member],
    /// The job's hosts, each with its number in the set.
    hosts: Vec<(&'a ListedHost, usize)>,
    /// The slots that are in use on each member, unless it is lost.
    pub busy: Vec<Option<RangeSet>>,
}

impl<'a> View<'a> {
    pub fn new(spec: &'a JobSpec, hosts: &'a [ListedHost], members: &'a [Member]) -> Self {
        let by_name = HashMap::<_, usize>::from_iter(members.iter().map(Member::name).zip(0..));
        let hosts = hosts.iter().map(|listed| (listed, by_name[listed.host.name.as_str()]));
        let busy = vec![Some(RangeSet::default()); members.len()];
        Self { spec, members, hosts: hosts.collect(), busy }
    }

    /// What the job would get if it had the set to itself.
    pub fn offer_alone(&self) -> Result<Offer, Cause> {
        Ok(self.claim(self.place(true)?, true))
    }

    /// What it can have now, if that is as many ranks. The error is why it can never run.
    pub fn offer(&self) -> Result<Option<Offer>, Cause> {
        let size = self.place(true)?.layout.size();
        let now = self.place(false).ok().filter(|it| it.layout.size() == size && self.has_room(it));
        Ok(now.map(|it| self.claim(it, false)))
    }

    fn member(&self, host: usize) -> &Member {
        &self.members[self.hosts[host].1]
    }

    fn free(&self, host: usize, is_alone: bool) -> Vec<u32> {
        let Some(busy) = &self.busy[self.hosts[host].1] else { return Vec::new() };
        (0..self.member(host).slots).filter(|&slot| is_alone || !busy.contains(slot)).collect()
    }

    fn place(&self, is_alone: bool) -> Result<Placement, Cause> {
        let node = |(host, &(listed, number)): (usize, &(&ListedHost, usize))| {
            let Member { slots, topology, is_launchers, .. } = self.member(host);
            let mut node = Node::new(
                if *is_launchers { LOCAL } else { DaemonId(number as u32 + 1) },
                listed,
                topology.clone(),
            );
            let free = self.free(host, is_alone).len() as u32;
            node.listed.host.slots =
                Slots::Stated(listed.host.slots.stated().unwrap_or(free).min(free));
            let busy = self.busy[number].iter().flat_map(RangeSet::iter).filter(|_| !is_alone);
            node.taken.extend(busy.map(|slot| topology.share(slot, *slots)));
            node
        };
        let (nodes, mut demands) =
            (Vec::from_iter(self.hosts.iter().enumerate().map(node)), self.spec.demands.clone());
        for claim in demands.apps.iter_mut().flat_map(|app| &mut app.hosts) {
            claim.slots = claim.slots.min(nodes[claim.host].listed.host.slots.stated());
        }
        Ok(place(self.spec, &nodes, &demands)?.0)
    }

    /// A job may oversubscribe only hosts that it has to itself, and is not bound to the cores of another.
    fn has_room(&self, placement: &Placement) -> bool {
        (0..).map(NodeId).zip(&placement.hosts).all(|(node, &host)| {
            let (free, member, bindings) =
                (self.free(host, false).len(), self.member(host), placement.bindings.on(node));
            let mut busy = self.busy[self.hosts[host].1]
                .iter()
                .flat_map(RangeSet::iter)
                .map(|slot| member.topology.share(slot, member.slots));
            let intrudes = !self.spec.placement.leaves_binding_open()
                && busy.any(|cores| bindings.iter().any(|it| it.cpus.meets(&cores)));
            free > 0 && !intrudes && (bindings.len() <= free || free == member.slots as usize)
        })
    }

    /// Chooses the slots. Unless the job asked for more, each rank is bound to its own slot's cores.
    fn claim(&self, mut placement: Placement, is_alone: bool) -> Offer {
        let threads =
            self.spec.demands.apps.iter().map(|it| it.threads as usize).max().unwrap_or(1);
        let (mut claim, mut nodes) = (Vec::new(), Vec::new());
        for (node, &host) in (0..).map(NodeId).zip(&placement.hosts) {
            let (member, mut slots, mut bindings) = (
                self.member(host),
                self.free(host, is_alone),
                placement.bindings.on(node).to_vec(),
            );
            let share = |slot: &u32| member.topology.share(*slot, member.slots);
            if self.spec.placement.leaves_binding_open() {
                slots.truncate(bindings.len());
                let has_room = slots.len() == bindings.len() && threads <= share(&0).len();
                bindings.fill(Binding::default());
                bindings
                    .iter_mut()
                    .zip(&slots)
                    .filter(|_| has_room)
                    .for_each(|(binding, slot)| binding.cpus = share(slot).into());
            } else {
                // Where slots share cores, those that are bound to do not count twice.
                let is_bound_to =
                    |slot: &u32| bindings.iter().any(|it| it.cpus.meets(&share(slot)));
                slots.sort_by_key(|slot| !is_bound_to(slot));
                let cores =
                    HashSet::<_>::from_iter(slots.iter().filter(|it| is_bound_to(it)).map(share));
                slots.truncate(bindings.len().max(cores.len()));
            }
            claim.push((self.hosts[host].1, slots.into_iter().collect()));
            nodes.push(bindings);
        }
        placement.bindings = Bindings::new(nodes.into_iter());
        (placement, claim)
    }
}
