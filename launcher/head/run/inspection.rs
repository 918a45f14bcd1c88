//! Asking the nodes what a run's ranks are doing, and collecting the answers.

use std::collections::BTreeMap;
use std::time::Instant;

use protocol::{DaemonId, NodeState, RunDown};

use super::outbox::Outbox;
use super::queries::Inquiry;
use crate::head::control::inspection_timeout;

/// Who waits for the answers.
#[derive(Debug)]
pub enum Purpose {
    /// The message about a time-out.
    Timeout,
    /// The report at the end.
    Account,
    /// The request of `prun-ctl` with this number.
    Control(u64),
    /// A rank's or a tool's query.
    Inquiry(Inquiry),
}

/// The answer of each daemon. It is `None` for one that has not answered.
pub type States = BTreeMap<DaemonId, Option<NodeState>>;

#[derive(Debug)]
struct Inspection {
    purpose: Purpose,
    states: States,
    missing: usize,
    deadline: Instant,
}

#[derive(Debug, Default)]
pub struct Inspections {
    last_serial: u64,
    open: BTreeMap<u64, Inspection>,
}

impl Inspections {
    pub fn start(
        &mut self,
        purpose: Purpose,
        wants_stacks: bool,
        daemons: impl Iterator<Item = DaemonId>,
        out: &mut Outbox,
        now: Instant,
    ) {
        self.last_serial += 1;
        let (serial, states) = (self.last_serial, States::from_iter(daemons.map(|it| (it, None))));
        for &daemon in states.keys() {
            out.send(daemon, RunDown::Inspect { serial, wants_stacks });
        }
        let deadline = now + inspection_timeout(wants_stacks);
        self.open.insert(serial, Inspection { purpose, missing: states.len(), states, deadline });
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.open.values().map(|it| it.deadline).min()
    }

    pub fn answered(&mut self, serial: u64, daemon: DaemonId, state: NodeState) {
        if let Some(inspection) = self.open.get_mut(&serial)
            && let Some(answer @ None) = inspection.states.get_mut(&daemon)
        {
            *answer = Some(state);
            inspection.missing -= 1;
        }
    }

    pub fn forget_daemon(&mut self, daemon: DaemonId) {
        for inspection in self.open.values_mut() {
            if matches!(inspection.states.get(&daemon), Some(None)) {
                inspection.states.remove(&daemon);
                inspection.missing -= 1;
            }
        }
    }

    /// An inspection that has all its answers, or has run out of time.
    pub fn poll_done(&mut self, now: Instant) -> Option<(Purpose, States)> {
        let mut done = self.open.extract_if(.., |_, it| it.missing == 0 || it.deadline <= now);
        done.next().map(|(_, it)| (it.purpose, it.states))
    }
}
