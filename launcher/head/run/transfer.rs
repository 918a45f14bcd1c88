//! Sending one stream of blocks to a set of nodes, at the pace of the slowest.
//!
//! A window limits how far the head is ahead of that node, which bounds the memory on all hosts. Other
//! messages wait behind the blocks on a link, so the window shrinks where blocks travel slowly.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use protocol::shipping::{Offer, REPORT_INTERVAL, ShipDown, ShipRequest, block_cost};
use protocol::{DaemonId, RunDown};
use rmaps::RangeSet;
use ship::Listing;

use super::outbox::Outbox;
use crate::head::interface::ClientAction;
use crate::request::ShipPolicy;

const MAX_WINDOW: u64 = 4 * REPORT_INTERVAL;
/// The window grows with each block that all nodes have unpacked within this time, and otherwise shrinks.
const TARGET_DELAY: Duration = Duration::from_millis(200);

#[derive(Debug, Default)]
pub struct Transfer {
    /// `None` while the client scans the files.
    listing: Option<Arc<Listing>>,
    /// The nodes whose copy is not complete.
    targets: BTreeMap<DaemonId, Target>,
    /// The same nodes, by the first block that they have not unpacked.
    by_progress: BTreeSet<(u32, DaemonId)>,
    /// Those that have not said which blocks they want.
    unanswered: BTreeSet<DaemonId>,
    /// The first block that the client has not been asked for.
    next: u32,
    /// The blocks that some node has not passed yet, each with the time at which it was asked for.
    under_way: VecDeque<(u32, Instant)>,
    cost_under_way: u64,
    window: u64,
    /// All nodes have unpacked this many blocks.
    passed: u32,
    /// The bytes in those blocks, and in all.
    bytes: (u64, u64),
}

#[derive(Debug, Default)]
struct Target {
    wanted: RangeSet,
    reached: u32,
}

impl Transfer {
    pub fn start(daemons: BTreeSet<DaemonId>, out: &mut Outbox) -> Self {
        out.tell_client(ClientAction::Ship(ShipRequest::Scan));
        Self {
            targets: daemons.iter().map(|&daemon| (daemon, Target::default())).collect(),
            by_progress: daemons.iter().map(|&daemon| (0, daemon)).collect(),
            unanswered: daemons,
            window: REPORT_INTERVAL,
            ..Self::default()
        }
    }

    pub fn offer(&mut self, listing: Arc<Listing>, policy: &ShipPolicy, out: &mut Outbox) {
        self.bytes.1 = listing.blocks.iter().map(|&(_, length)| u64::from(length)).sum();
        let offer = Offer {
            daemons: self.unanswered.iter().map(|daemon| daemon.0).collect(),
            listing: self.listing.insert(listing).clone(),
            relocation: policy.relocation.clone(),
            storage: policy.storage.clone(),
            collects: policy.collects,
        };
        out.send_among(&self.unanswered, RunDown::Ship(ShipDown::Offer(offer.into())));
        out.tell_client(ClientAction::Ship(ShipRequest::Progress(Some(self.bytes))));
    }

    pub fn node_wants(&mut self, daemon: DaemonId, wanted: RangeSet) {
        self.unanswered.remove(&daemon);
        self.targets.entry(daemon).and_modify(|target| target.wanted = wanted);
    }

    pub fn node_reached(&mut self, daemon: DaemonId, block: u32) {
        if let Some(target) = self.targets.get_mut(&daemon) {
            self.by_progress.remove(&(std::mem::replace(&mut target.reached, block), daemon));
            self.by_progress.insert((block, daemon));
        }
    }

    /// The node has its copy, has failed or is lost.
    pub fn remove(&mut self, daemon: DaemonId) {
        self.unanswered.remove(&daemon);
        if let Some(target) = self.targets.remove(&daemon) {
            self.by_progress.remove(&(target.reached, daemon));
        }
    }

    pub fn have_all_answered(&self) -> bool {
        self.unanswered.is_empty()
    }

    pub fn is_done(&self) -> bool {
        self.targets.is_empty()
    }

    /// Passes on a block that the client has read.
    pub fn send(&self, block: u32, bytes: Bytes, out: &mut Outbox) {
        let wanting = self.targets.iter().filter(|(_, target)| target.wanted.contains(block));
        let daemons = wanting.map(|(&daemon, _)| daemon).collect();
        out.send_among(&daemons, RunDown::Ship(ShipDown::Block(block, bytes)));
    }

    /// Asks the client for as many blocks as the window has room for.
    pub fn advance(&mut self, out: &mut Outbox, now: Instant) {
        let (Some(listing), Some(&(slowest, _))) = (&self.listing, self.by_progress.first()) else {
            return;
        };
        if slowest > self.passed {
            let blocks = &listing.blocks[self.passed as usize..slowest as usize];
            self.bytes.0 += blocks.iter().map(|&(_, length)| u64::from(length)).sum::<u64>();
            self.passed = slowest;
            out.tell_client(ClientAction::Ship(ShipRequest::Progress(Some(self.bytes))));
        }
        while let Some(&(block, asked)) = self.under_way.front().filter(|it| it.0 < slowest) {
            let cost = block_cost(listing, block);
            self.window = match now - asked <= TARGET_DELAY {
                true => (self.window + cost).min(MAX_WINDOW),
                false => self.window.saturating_sub(cost).max(REPORT_INTERVAL),
            };
            self.cost_under_way -= cost;
            self.under_way.pop_front();
        }
        while self.unanswered.is_empty()
            && self.cost_under_way < self.window
            && (self.next as usize) < listing.blocks.len()
        {
            if self.targets.values().any(|target| target.wanted.contains(self.next)) {
                out.tell_client(ClientAction::Ship(ShipRequest::Read(self.next)));
                self.under_way.push_back((self.next, now));
                self.cost_under_way += block_cost(listing, self.next);
            }
            self.next += 1;
        }
    }
}
