//! The record of a run, for `--timing`, `--report-usage` and `--report`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pfexec::{Exit, Usage};
use pnet::Device;
use pnet::pif::Interface;
use protocol::Machine;
use rmaps::Rank;
use serde::Serialize;

use super::{Action, Failure, Head, Placed, Printout};

/// In the order in which a run usually passes them. The names are also those in JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Milestone {
    Up,
    HostsUp,
    Ready,
    FirstFence,
    FirstExit,
    LastExit,
    End,
}

/// Ranks are those of the first job.
#[derive(Debug, Default)]
pub struct Account {
    pub status: u8,
    pub failures: Vec<Failure>,
    pub placed: Option<Arc<Placed>>,
    /// Since prun started.
    pub times: BTreeMap<Milestone, Duration>,
    pub exits: BTreeMap<Rank, Exit>,
    pub usage: BTreeMap<Rank, Usage>,
    pub hosts: Vec<HostAccount>,
    /// Fences that nodes entered, and requests and answers between nodes for a rank's data.
    pub wire_up_messages: u64,
}

#[derive(Debug, Serialize)]
pub struct HostAccount {
    pub host: String,
    #[serde(flatten)]
    pub machine: Machine,
    pub interfaces: Vec<Interface>,
    pub devices: Vec<Device>,
}

impl Head {
    pub(super) fn mark(&mut self, milestone: Milestone, now: Instant) {
        self.account.times.entry(milestone).or_insert(now - self.policy.began);
    }

    pub(super) fn render_account(&mut self, now: Instant) {
        self.mark(Milestone::End, now);
        let (status, failures) = (self.outcome.status(), self.outcome.failures.clone());
        let account = Arc::new(Account { status, failures, ..std::mem::take(&mut self.account) });
        if self.spec.views.usage && !account.usage.is_empty() {
            self.printer.notify(Printout::Usage(account.clone()), &mut self.actions);
        }
        if self.spec.views.statuses && !account.exits.is_empty() {
            self.printer.notify(Printout::Statuses(account.clone()), &mut self.actions);
        }
        if self.spec.views.xml {
            self.printer.notify(Printout::EndOfXml, &mut self.actions);
        }
        if self.spec.views.timing {
            self.printer.notify(Printout::Timing(account.clone()), &mut self.actions);
        }
        self.awaits_report = true;
        self.actions.push_back(Action::Report(account));
    }
}
