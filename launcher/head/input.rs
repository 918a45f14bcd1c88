//! Standard input on its way to ranks that cannot have the file itself.

use std::collections::BTreeMap;

use bytes::Bytes;
use protocol::{DaemonId, Down, Plan, Stdin};

use super::{Action, Actions};

/// How many pieces a node may be behind.
const WINDOW: u32 = 8;

#[derive(Debug, Default)]
pub(super) struct Input {
    /// The daemons that still have readers, each with the pieces that it has not passed on.
    behind: BTreeMap<DaemonId, u32>,
    /// How many of them are a whole window behind.
    full: usize,
    is_reading: bool,
}

impl Input {
    pub fn start(&mut self, plan: &Plan, actions: &mut Actions) {
        if let Stdin::Forwarded(readers) = &plan.stdin
            && !readers.is_empty()
        {
            let nodes = plan.layout.runs().filter(|(_, ranks)| readers.meets(ranks));
            self.behind.extend(nodes.map(|(node, _)| (plan.daemons[node.index()], 0)));
        }
        self.ask(actions);
    }

    pub fn read(&mut self, piece: Option<Bytes>, actions: &mut Actions) {
        self.is_reading = false;
        for (&daemon, behind) in &mut self.behind {
            *behind += 1;
            self.full += usize::from(*behind == WINDOW);
            actions.push_back(Action::Send(
                daemon,
                Down::Run(super::RUN, protocol::RunDown::Input(rmaps::JobId::FIRST, piece.clone())),
            ));
        }
        if piece.is_none() {
            self.behind.clear();
        }
        self.ask(actions);
    }

    pub fn fed(&mut self, daemon: DaemonId, wanted: bool, actions: &mut Actions) {
        let Some(behind) = self.behind.remove(&daemon) else { return };
        self.full -= usize::from(behind == WINDOW);
        if wanted {
            self.behind.insert(daemon, behind.saturating_sub(1));
        }
        self.ask(actions);
    }

    fn ask(&mut self, actions: &mut Actions) {
        if !self.is_reading && !self.behind.is_empty() && self.full == 0 {
            self.is_reading = true;
            actions.push_back(Action::ReadInput);
        }
    }
}
