//! The record of a run, for `--timing`, `--report-usage` and `--report`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use pfexec::{Exit, Usage};
use pnet::Device;
use pnet::pif::Interface;
use protocol::Machine;
use rmaps::Rank;
use serde::{Deserialize, Serialize};

use super::failure::Failure;
use super::plan::Placed;
use super::restart::TryAccount;

/// In the order in which a run usually passes them. The names are also those in JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Milestone {
    /// The launcher has read its options and examined its own node.
    Up,
    HostsUp,
    Ready,
    FirstFence,
    FirstExit,
    LastExit,
    End,
}

/// It covers the ranks of the job on the command line, and not those of spawned jobs.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Account {
    pub status: u8,
    pub failures: Vec<Failure>,
    pub placed: Option<Arc<Placed>>,
    /// Counted from the start of prun.
    pub times: BTreeMap<Milestone, Duration>,
    pub exits: BTreeMap<Rank, Exit>,
    pub usage: BTreeMap<Rank, Usage>,
    pub hosts: Vec<HostAccount>,
    /// The other fields are about the last of these.
    pub tries: Vec<TryAccount>,
    /// The number of fence messages, plus the number of requests and replies for ranks' data.
    pub wire_up_messages: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct HostAccount {
    pub host: String,
    pub machine: Machine,
    pub interfaces: Vec<Interface>,
    pub devices: Vec<Device>,
}

impl Account {
    /// Keeps the first time at which the run reached `milestone`.
    pub(super) fn mark(&mut self, milestone: Milestone, age: Duration) {
        self.times.entry(milestone).or_insert(age);
    }
}
