//! The steps of a run that ships files.
//!
//! ```text
//! Searching -> Staging -> ReadingSlots          Active -> Collecting -> Closing
//! ```
//!
//! Every node that the run may use gets a copy before any job is placed, so spares and spawned jobs
//! find one too. The copy stays through restarts. At the end each node removes it, unless ranks have
//! written in it. Such results are then fetched for `--collect`, or the user is told where they are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use protocol::shipping::{ShipDown, ShipReply, ShipRequest, ShipUp};
use protocol::{DaemonId, Problem, RunDown, Warning};
use ship::{Error, Notice};

use super::transfer::Transfer;
use super::{Run, State, supervisor};
use crate::head::account::Milestone;
use crate::head::cluster::Cluster;
use crate::head::failure::Cause;
use crate::head::interface::{ClientAction, Printout};

/// How many nodes send results at once. Each has one piece under way.
const MAX_FETCHES: usize = 16;

#[derive(Debug, Default)]
pub struct Shipping {
    /// Where ranks start, on each node that has a copy.
    copies: BTreeMap<DaemonId, String>,
    transfer: Option<Transfer>,
    collection: Collection,
}

#[derive(Debug, Default)]
struct Collection {
    /// The user had asked for the end before the collection began.
    was_cancelled: bool,
    /// The nodes have been told to check their copies.
    has_begun: bool,
    /// The nodes that have results, and wait for their turn to send them.
    waiting: BTreeSet<DaemonId>,
    fetching: BTreeSet<DaemonId>,
    /// Each with the hosts that it is about.
    notices: BTreeMap<Notice, Vec<String>>,
}

impl Run {
    /// Starts to send the files to the nodes that lack them. Tells whether there are any.
    pub(super) fn stage(&mut self, cluster: &Cluster) -> bool {
        if self.policy.shipping.is_none() || self.policy.views.dry_run {
            return false;
        }
        let nodes = self.nodes(cluster).all.into_iter().map(|node| node.daemon);
        let lacking = BTreeSet::from_iter(
            nodes.filter(|it| cluster.is_linked(*it) && !self.shipping.copies.contains_key(it)),
        );
        if !lacking.is_empty() {
            lacking.iter().for_each(|&daemon| _ = self.out.include(daemon));
            self.shipping.transfer = Some(Transfer::start(lacking, &mut self.out));
            (self.state, self.deadline) = (State::Staging, None);
        }
        self.state == State::Staging
    }

    pub(super) fn advance_staging(&mut self, now: Instant) {
        let has_failed = self.has_failed();
        let Some(transfer) = &mut self.shipping.transfer else { return };
        // Waiting for all answers lets one message name every host whose disk is full.
        let must_end = has_failed && transfer.have_all_answered();
        if must_end || transfer.is_done() || self.supervisor.state() == supervisor::State::Ending {
            self.out.tell_client(ClientAction::Ship(ShipRequest::Progress(None)));
            (self.shipping.transfer, self.state) = (None, State::Searching);
            if must_end {
                self.end(now);
            }
        } else {
            transfer.advance(&mut self.out, now);
        }
    }

    pub(super) fn handle_ship_reply(&mut self, reply: ShipReply, cluster: &Cluster, now: Instant) {
        let transfer = self.shipping.transfer.as_mut().zip(self.policy.shipping.as_ref());
        match (reply, transfer) {
            (ShipReply::Scanned(listing), Some((transfer, policy))) => {
                transfer.offer(listing, policy, &mut self.out)
            }
            (ShipReply::Block(block, bytes), Some((transfer, _))) => {
                transfer.send(block, bytes, &mut self.out)
            }
            (ShipReply::Failed(error), Some(_)) => self.fail(cause(error), now),
            (ShipReply::Notice(notice), _) if self.state <= State::Collecting => {
                self.out.print(Printout::Warning(Warning::Shipping(notice), Vec::new()))
            }
            (ShipReply::Stored(daemon, result), _)
                if self.shipping.collection.fetching.contains(&daemon) =>
            {
                match result {
                    Ok(true) => self.out.send(daemon, RunDown::Ship(ShipDown::Remove)),
                    Ok(false) => self.out.send(daemon, RunDown::Ship(ShipDown::Fetch)),
                    Err(error) => self.fail_to_collect(daemon, error, cluster),
                }
            }
            _ => {}
        }
    }

    pub(super) fn handle_ship_report(
        &mut self,
        daemon: DaemonId,
        report: ShipUp,
        cluster: &Cluster,
    ) {
        let Shipping { copies, transfer, collection } = &mut self.shipping;
        match (report, transfer) {
            (ShipUp::Wants(blocks), Some(transfer)) => transfer.node_wants(daemon, blocks),
            (ShipUp::Reached(block), Some(transfer)) => transfer.node_reached(daemon, block),
            (ShipUp::Ready(path), Some(transfer)) => {
                transfer.remove(daemon);
                copies.insert(daemon, path);
            }
            (ShipUp::Failed(error), Some(transfer)) => {
                transfer.remove(daemon);
                self.record(cause(error), cluster.name(daemon));
            }
            _ if self.state != State::Collecting || !copies.contains_key(&daemon) => {}
            (ShipUp::Kept, _) if self.policy.shipping.as_ref().is_some_and(|it| it.collects) => {
                collection.waiting.insert(daemon);
            }
            (ShipUp::Kept, _) => self.leave_copy(daemon, Some(Notice::Kept), cluster),
            (ShipUp::Removed, _) => self.leave_copy(daemon, None, cluster),
            (ShipUp::Piece(piece), _) => {
                let request = ShipRequest::Store(daemon, cluster.name(daemon).into(), piece);
                self.out.tell_client(ClientAction::Ship(request));
            }
            (ShipUp::Failed(error), _) => self.fail_to_collect(daemon, error, cluster),
            (ShipUp::Wants(_) | ShipUp::Reached(_) | ShipUp::Ready(_), None) => {}
        }
    }

    /// The run can no longer reach the daemon.
    pub(super) fn lose_copy(&mut self, daemon: DaemonId, cluster: &Cluster) {
        self.shipping.transfer.iter_mut().for_each(|transfer| transfer.remove(daemon));
        let collects = self.policy.shipping.as_ref().is_some_and(|it| it.collects);
        if collects && self.state == State::Collecting && self.shipping.copies.contains_key(&daemon)
        {
            let error = Error::Uncollected("the results".into(), "the daemon was lost".into());
            self.fail_to_collect(daemon, error, cluster);
        } else {
            let has_run = self.account.times.contains_key(&Milestone::Ready);
            let policy = self.policy.shipping.as_ref();
            let may_have_results = has_run && policy.is_some_and(|it| it.relocation.starts_in_copy);
            self.leave_copy(daemon, may_have_results.then_some(Notice::NotCollected), cluster);
        }
    }

    fn fail_to_collect(&mut self, daemon: DaemonId, error: Error, cluster: &Cluster) {
        self.record(cause(error), cluster.name(daemon));
        self.leave_copy(daemon, Some(Notice::NotCollected), cluster);
    }

    /// Nothing more will be done with the node's copy. `notice` gets its path.
    fn leave_copy(
        &mut self,
        daemon: DaemonId,
        notice: Option<fn(String) -> Notice>,
        cluster: &Cluster,
    ) {
        let Shipping { copies, collection, .. } = &mut self.shipping;
        collection.waiting.remove(&daemon);
        collection.fetching.remove(&daemon);
        if let Some((path, notice)) = copies.remove(&daemon).zip(notice) {
            collection.notices.entry(notice(path)).or_default().push(cluster.name(daemon).into());
        }
    }

    /// Called when no rank is left. Tells whether there are copies in which ranks may have written.
    pub(super) fn begin_collecting(&mut self) -> bool {
        let has_run = self.account.times.contains_key(&Milestone::Ready);
        if self.policy.shipping.is_some() && has_run {
            self.shipping.collection.was_cancelled = self.supervisor.is_cancelled();
            // What the ranks have left running must not write while the copy is checked.
            self.jobs.all.values_mut().for_each(|job| job.drain(&mut self.out));
            (self.state, self.deadline) = (State::Collecting, None);
        }
        self.state == State::Collecting
    }

    /// Results are collected after a signal or a time-out too, but one that comes meanwhile ends that.
    pub(super) fn advance_collecting(&mut self, cluster: &Cluster) {
        let Shipping { copies, collection, .. } = &mut self.shipping;
        if self.supervisor.must_exit_at_once
            || self.supervisor.is_cancelled() != collection.was_cancelled
            || !self.out.has_client
            || copies.is_empty()
        {
            return self.end_collecting(cluster);
        }
        if !collection.has_begun
            && self.closing.is_empty()
            && self.jobs.all.values().all(|job| job.is_done())
        {
            collection.has_begun = true;
            self.out.send_among(&copies.keys().copied().collect(), RunDown::Ship(ShipDown::Check));
        }
        while collection.fetching.len() < MAX_FETCHES
            && let Some(daemon) = collection.waiting.pop_first()
        {
            collection.fetching.insert(daemon);
            self.out.send(daemon, RunDown::Ship(ShipDown::Fetch));
        }
    }

    /// The nodes that are not done keep their results.
    pub(super) fn end_collecting(&mut self, cluster: &Cluster) {
        for daemon in Vec::from_iter(self.shipping.copies.keys().copied()) {
            self.leave_copy(daemon, Some(Notice::NotCollected), cluster);
        }
        for (notice, hosts) in std::mem::take(&mut self.shipping.collection.notices) {
            self.out.print(Printout::Warning(Warning::Shipping(notice), hosts));
        }
        self.close_on_nodes(cluster);
    }
}

fn cause(error: Error) -> Cause {
    Cause::Problem(Problem::Shipping(error))
}
