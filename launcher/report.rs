//! `--report`: a run's record as JSON. `docs/watching.md` describes the fields.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use pfexec::Usage;
use rmaps::Rank;
use serde::Serialize;
use serde_json::{Value, json};

use crate::console;
use crate::display::{self, Place};
use crate::head::{Account, HostAccount, Milestone};
use crate::message::{Advice, Message, naming};

/// Fields are only ever added within one version.
const VERSION: u32 = 1;

pub enum Report {
    /// It is opened before the job, so that a wrong path costs no run.
    File(PathBuf, File),
    Stdout,
}

#[derive(Serialize)]
struct Document<'a> {
    version: u32,
    outcome: Value,
    timings: BTreeMap<Milestone, f64>,
    traffic: Value,
    nodes: &'a [HostAccount],
    ranks: Vec<RankRecord<'a>>,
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
    pub fn create(path: PathBuf) -> io::Result<Self> {
        if path.as_os_str() == "-" {
            return Ok(Self::Stdout);
        }
        let file = console::replace(&path).map_err(|error| naming(&path, error))?;
        Ok(Self::File(path, file))
    }

    pub fn write(&self, account: &Account, advice: Advice) -> io::Result<()> {
        match self {
            Self::File(path, file) => write(account, advice, &mut BufWriter::new(file))
                .map_err(|error| naming(path, error)),
            Self::Stdout => write(account, advice, &mut io::stdout()),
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
        nodes: &account.hosts,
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
