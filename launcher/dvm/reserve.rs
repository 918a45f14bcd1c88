//! Waiting for a job's turn on a set, and turning the slots that it gets into its hosts and placement.

use std::io::ErrorKind;
use std::time::Duration;

use prm::hosts::Slots;
use rmaps::{RangeSet, Topology};

use super::view::{Offer, View};
use super::{Client, Reply, Request};
use crate::head::Cause;
use crate::spec::{Policy, Run};

/// Returns once the run has its slots, and is narrowed to them.
pub fn reserve(run: &mut Run) -> Result<(), Cause> {
    let Some(set) = &run.reach.set else { return Ok(()) };
    let members = &set.description.members;
    let view = View::new(&run.job, &run.hosts, members);
    // A job that can never fit does not wait to hear so.
    let alone = view.offer_alone()?;
    let (mut placement, claim) =
        if run.job.views.dry_run { alone } else { wait_for_turn(set, view, &run.policy)? };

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
    Ok(())
}

fn wait_for_turn(set: &Client, mut view: View<'_>, policy: &Policy) -> Result<Offer, Cause> {
    pfexec::ignore_signals_for_ranks();
    let ask = |request: Request| {
        let left = policy.timeout.map(|it| it.saturating_sub(policy.began.elapsed()));
        // To a socket, no time at all would be any time.
        let patience = left.map(|it| it.max(Duration::from_millis(1)));
        set.send(&request).and_then(|()| set.receive(patience)).map_err(|error| {
            match error.kind() {
                ErrorKind::WouldBlock => Cause::NeverStarted(policy.timeout.unwrap_or_default()),
                _ => Cause::SetLost(error.to_string()),
            }
        })
    };
    let (mut reply, mut offer) = (ask(Request::Queue)?, None::<Offer>);
    while let Reply::Turn { version, busy } = reply {
        view.busy = busy;
        offer = view.offer()?;
        let claim = offer.as_ref().map(|(_, claim)| Request::Claim(claim.clone()));
        reply = ask(claim.unwrap_or(Request::Pass(version)))?;
    }
    offer.ok_or_else(|| Cause::SetLost("it granted slots that were not claimed".into()))
}
