//! Waiting for a job's turn on a set, and turning the slots that it gets into its hosts and placement.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::time::Duration;

use daemon::protocol::DaemonId;
use prm::hosts::Slots;
use rmaps::{Binding, Bindings, NodeId, Placement, RangeSet, Topology};

use super::{Client, Error, Member, Reply, Request};
use crate::head::placement::place;
use crate::head::{Cause, LOCAL, Node};
use crate::spec::{JobSpec, ListedHost, Run};

/// Returns once the run has its slots, and is narrowed to them. The inner error is why it never will.
pub fn reserve(run: &mut Run) -> Result<Result<(), Cause>, Error> {
    let Some(set) = &run.reach.set else { return Ok(Ok(())) };
    let members = &set.description.members;
    let by_name = HashMap::<_, usize>::from_iter(members.iter().map(Member::name).zip(0..));
    let hosts =
        Vec::from_iter(run.hosts.iter().map(|listed| (listed, by_name[listed.host.name.as_str()])));
    let mut view =
        View { spec: &run.job, set, hosts, busy: vec![Some(RangeSet::default()); members.len()] };

    let mut offer = None;
    let mut request = Request::Queue;
    let (mut placement, claim) = loop {
        // Of hosts that are lost, we only hear with a turn.
        let alone = match view.place(true) {
            Ok(alone) => alone,
            Err(cause) => return Ok(Err(cause)),
        };
        if run.job.views.dry_run {
            break view.claim(alone, true);
        }
        if let Request::Pass(version) = request {
            offer = view
                .place(false)
                .ok()
                .filter(|it| it.layout.size() == alone.layout.size() && view.has_room(it))
                .map(|it| view.claim(it, false));
            request = offer
                .as_ref()
                .map_or(Request::Pass(version), |(_, claim)| Request::Claim(claim.clone()));
        }
        let left = run
            .policy
            .timeout
            .map(|it| it.saturating_sub(run.policy.began.elapsed()).max(Duration::from_millis(1)));
        match (set.send(&request).and_then(|()| set.receive(left)), offer.take()) {
            (Ok(Reply::Turn { version, busy }), _) => {
                (request, view.busy) = (Request::Pass(version), busy)
            }
            (Ok(Reply::Granted), Some(offer)) => break offer,
            (Ok(Reply::Granted), None) => return Err(Error::Lost(ErrorKind::InvalidData.into())),
            (Err(error), _) if error.kind() == ErrorKind::WouldBlock => {
                return Ok(Err(Cause::NeverStarted(run.policy.timeout.unwrap_or_default())));
            }
            (Err(error), _) => return Err(Error::Lost(error)),
        }
    };

    let granted = |(&host, (_, slots)): (&usize, &(usize, RangeSet))| {
        let mut listed = run.hosts[host].clone();
        listed.host.slots = Slots::Stated(slots.iter().count() as u32);
        listed
    };
    // Bindings count within the CPUs that the set may use. Under another `taskset` we cannot serve them ourselves.
    let own = members.iter().find(|it| it.is_launchers);
    run.policy.own_daemon = own.is_none_or(|it| *it.topology != Topology::discover());
    run.hosts = placement.hosts.iter().zip(&claim).map(granted).collect();
    placement.hosts = (0..run.hosts.len()).collect();
    run.job.demands.apps.iter_mut().for_each(|app| app.hosts.clear());
    run.job.demands.list.clear();
    run.job.reserved = Some(placement);
    Ok(Ok(()))
}

/// The set as one job sees it.
struct View<'a> {
    spec: &'a JobSpec,
    set: &'a Client,
    /// The job's hosts, each with its number in the set.
    hosts: Vec<(&'a ListedHost, usize)>,
    busy: Vec<Option<RangeSet>>,
}

impl View<'_> {
    fn member(&self, host: usize) -> &Member {
        &self.set.description.members[self.hosts[host].1]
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
    fn claim(
        &self,
        mut placement: Placement,
        is_alone: bool,
    ) -> (Placement, Vec<(usize, RangeSet)>) {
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
                let cores = std::collections::HashSet::<_>::from_iter(
                    slots.iter().filter(|it| is_bound_to(it)).map(share),
                );
                slots.truncate(bindings.len().max(cores.len()));
            }
            claim.push((self.hosts[host].1, slots.into_iter().collect()));
            nodes.push(bindings);
        }
        placement.bindings = Bindings::new(nodes.into_iter());
        (placement, claim)
    }
}
