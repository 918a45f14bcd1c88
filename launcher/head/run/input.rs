//! Forwarding standard input to the ranks of a job, at the pace of the slowest node.

use std::collections::BTreeMap;

use bytes::Bytes;
use protocol::{DaemonId, Plan, RunDown, Stdin};
use rmaps::JobId;

use super::outbox::Outbox;
use crate::head::interface::ClientAction;

/// How many pieces of input a node may be behind.
const WINDOW: u32 = 8;

#[derive(Debug, Default)]
pub struct Input {
    /// The daemons that still have readers, each with the number of pieces that it has not passed on.
    behind: BTreeMap<DaemonId, u32>,
    /// How many of them are a whole window behind.
    full: usize,
    is_reading: bool,
    /// A piece that came when no reader was left. It is for the next try.
    unsent: Option<Bytes>,
}

impl Input {
    pub fn start(&mut self, plan: &Plan, out: &mut Outbox) {
        if let Stdin::Forwarded(readers) = &plan.stdin
            && !readers.is_empty()
        {
            let nodes = plan.layout.runs().filter(|(_, ranks)| readers.overlaps(ranks));
            self.behind.extend(nodes.map(|(node, _)| (plan.daemons[node.index()], 0)));
        }
        match self.unsent.take() {
            Some(piece) => self.forward(plan.job, &Some(piece), out),
            None => self.read_more(out),
        }
    }

    /// What the next try takes over from this one: a read of a pipe or terminal cannot be taken back.
    pub fn hand_over(self) -> Self {
        Self { is_reading: self.is_reading, unsent: self.unsent, ..Self::default() }
    }

    /// The client has been asked for a piece, and has not answered.
    pub fn is_reading(&self) -> bool {
        self.is_reading
    }

    pub fn forward(&mut self, job: JobId, piece: &Option<Bytes>, out: &mut Outbox) {
        if std::mem::take(&mut self.is_reading) && self.behind.is_empty() {
            self.unsent.clone_from(piece);
        }
        for (&daemon, behind) in &mut self.behind {
            *behind += 1;
            self.full += usize::from(*behind == WINDOW);
            out.send(daemon, RunDown::Input(job, piece.clone()));
        }
        if piece.is_none() {
            self.behind.clear();
        }
        self.read_more(out);
    }

    /// The daemon has passed on one piece. It may want no more.
    pub fn passed_on(&mut self, daemon: DaemonId, wants_more: bool, out: &mut Outbox) {
        let Some(behind) = self.behind.remove(&daemon) else { return };
        self.full -= usize::from(behind == WINDOW);
        if wants_more {
            self.behind.insert(daemon, behind.saturating_sub(1));
        }
        self.read_more(out);
    }

    fn read_more(&mut self, out: &mut Outbox) {
        if !self.is_reading && !self.behind.is_empty() && self.full == 0 {
            self.is_reading = true;
            out.tell_client(ClientAction::ReadInput);
        }
    }
}
