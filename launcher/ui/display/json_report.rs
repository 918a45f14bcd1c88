//! The JSON document of `--report`. `docs/watching.md` describes the fields.

use std::collections::BTreeMap;
use std::io::{self, Write};

use pfexec::Usage;
use pnet::Device;
use pnet::pif::Interface;
use protocol::Machine;
use rmaps::Rank;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Place, places};
use crate::head::{Account, HostAccount, Milestone, TryAccount};
use crate::ui::message::{Advice, Message};

/// The version of the format. Within one version, fields may be added but are never removed or changed.
const VERSION: u32 = 1;

#[derive(Serialize)]
struct Document<'a> {
    version: u32,
    outcome: Value,
    timings: BTreeMap<Milestone, f64>,
    traffic: Value,
    tries: Vec<Value>,
    nodes: Vec<NodeRecord<'a>>,
    ranks: Vec<RankRecord<'a>>,
}

#[derive(Serialize)]
struct NodeRecord<'a> {
    host: &'a str,
    #[serde(flatten)]
    machine: &'a Machine,
    interfaces: &'a [Interface],
    devices: &'a [Device],
}

impl<'a> From<&'a HostAccount> for NodeRecord<'a> {
    fn from(HostAccount { host, machine, interfaces, devices }: &'a HostAccount) -> Self {
        Self { host, machine, interfaces, devices }
    }
}

#[derive(Serialize)]
struct RankRecord<'a> {
    #[serde(flatten)]
    place: Place<'a>,
    status: Option<u8>,
    usage: Option<UsageRecord>,
}

#[derive(Serialize)]
pub struct UsageRecord {
    cpu_seconds: f64,
    memory_bytes: u64,
    read_bytes: u64,
    written_bytes: u64,
}

impl From<&Usage> for UsageRecord {
    fn from(usage: &Usage) -> Self {
        Self {
            cpu_seconds: usage.cpu.as_secs_f64(),
            memory_bytes: usage.memory,
            read_bytes: usage.read,
            written_bytes: usage.written,
        }
    }
}

pub fn write(account: &Account, advice: Advice, out: &mut impl Write) -> io::Result<()> {
    let messages =
        Vec::from_iter(account.failures.iter().map(|it| Message::failure(it, advice).to_string()));
    let (count, bytes) = protocol::link::traffic();
    let document = Document {
        version: VERSION,
        outcome: json!({ "status": account.status, "messages": messages }),
        timings: account
            .times
            .iter()
            .map(|(&milestone, time)| (milestone, time.as_secs_f64()))
            .collect(),
        traffic: json!({ "messages": count, "bytes": bytes, "wire_up_messages": account.wire_up_messages }),
        tries: account.tries.iter().map(|it| try_record(it, advice)).collect(),
        nodes: account.hosts.iter().map(NodeRecord::from).collect(),
        ranks: account
            .placed
            .iter()
            .flat_map(|it| places(it))
            .map(|place| RankRecord::new(place, account))
            .collect(),
    };
    serde_json::to_writer_pretty(&mut *out, &document)?;
    writeln!(out)?;
    out.flush()
}

fn try_record(
    TryAccount { started, ended, status, failure, hosts }: &TryAccount,
    advice: Advice,
) -> Value {
    let cause = failure.as_ref().map(|failure| {
        json!({
            "message": Message::failure(failure, advice).title(),
            "rank": failure.ranks.first(),
            "host": failure.hosts.first(),
            "exception": failure.exception.as_ref().map(|it| &it.text),
        })
    });
    json!({ "start": started.as_secs_f64(), "end": ended.as_secs_f64(), "status": status, "hosts": hosts, "cause": cause })
}

impl<'a> RankRecord<'a> {
    fn new(place: Place<'a>, account: &Account) -> Self {
        let rank = Rank(place.rank);
        Self {
            place,
            status: account.exits.get(&rank).map(|exit| exit.status()),
            usage: account.usage.get(&rank).map(UsageRecord::from),
        }
    }
}
