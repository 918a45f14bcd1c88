//! `--report`: a run's record as JSON. `docs/watching.md` describes the fields.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;

use pfexec::Usage;
use pnet::Device;
use pnet::pif::Interface;
use protocol::Machine;
use rmaps::Rank;
use serde::Serialize;
use serde_json::{Value, json};

use crate::head::{Account, HostAccount, Milestone};
use crate::ui::console;
use crate::ui::console::stdio::in_background;
use crate::ui::display::{self, Place};
use crate::ui::message::{Advice, Message, naming};

/// Fields are only ever added within one version.
const VERSION: u32 = 1;

pub enum Report {
    /// The file is opened before the job starts, so that a wrong path is found early.
    File(PathBuf, File),
    Stdout,
}

#[derive(Serialize)]
struct Document<'a> {
    version: u32,
    outcome: Value,
    timings: BTreeMap<Milestone, f64>,
    traffic: Value,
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

impl Report {
    /// It may block, so it is called before the event loop starts.
    pub fn create(path: PathBuf) -> io::Result<Self> {
        if path.as_os_str() == "-" {
            return Ok(Self::Stdout);
        }
        let file = console::replace(&path).map_err(|error| naming(&path, error))?;
        Ok(Self::File(path, file))
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(match self {
            Self::File(path, file) => Self::File(path.clone(), file.try_clone()?),
            Self::Stdout => Self::Stdout,
        })
    }

    /// Writes the report on another thread, and calls `done` with the result.
    pub fn write(
        self,
        account: Arc<Account>,
        advice: Advice,
        done: impl FnOnce(io::Result<()>) + Send + 'static,
    ) {
        let work = move || match self {
            Self::File(path, file) => write(&account, advice, &mut BufWriter::new(file))
                .map_err(|error| naming(&path, error)),
            Self::Stdout => write(&account, advice, &mut io::stdout()),
        };
        in_background(work, done)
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
        nodes: account.hosts.iter().map(NodeRecord::from).collect(),
        ranks: account
            .placed
            .iter()
            .flat_map(|it| display::places(it))
            .map(|place| RankRecord::new(place, account))
            .collect(),
    };
    serde_json::to_writer_pretty(&mut *out, &document)?;
    writeln!(out)?;
    out.flush()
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
