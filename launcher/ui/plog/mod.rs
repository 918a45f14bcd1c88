//! The log, which sends `PMIx_Log` messages and prun's own alerts to places other than the standard
//! streams.

mod json;
mod syslog;

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;
use std::{io, thread};

use mca::{Component, Framework, Param, Settings};
use pmix::{Channel, LogEntry};
use rmaps::{JobId, RangeSet};

use crate::head::Record;
use crate::ui::message::{Escaped, Message};

/// Reads a component's parameters. Nothing is opened before the first record.
type Select = fn(&Settings) -> Result<Option<Box<dyn Sink>>, mca::Error>;

pub static FRAMEWORK: Framework<Select> = Framework::new(
    "plog",
    "Where logged messages go",
    &[&STREAMS, &syslog::COMPONENT, &json::COMPONENT],
)
.with(&[&TAGS.declaration, &BINDINGS.declaration, &MAP.declaration])
.shared_with_libpmix(&["default", "smtp"]);

pub static TAGS: Param<bool> =
    Param::new("plog_base_tag_output", "false", "As --tag-output").also(&["orte_tag_output"]);
pub static BINDINGS: Param<bool> =
    Param::new("plog_base_report_bindings", "false", "As --report-bindings")
        .also(&["hwloc_base_report_bindings"]);
pub static MAP: Param<bool> = Param::new("plog_base_display_map", "false", "As --display map")
    .also(&["rmaps_base_display_map"]);

/// The console writes these records together with the ranks' output, so that lines never mix.
static STREAMS: Component<Select> =
    Component::new("stdfd", "prun's standard output and error", |_| Ok(None));

/// How many records may wait to be written.
const BACKLOG: usize = 4096;
/// How long prun waits for those records when it exits.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub trait Sink: Send {
    fn takes(&self, record: &Record) -> bool;
    fn write(&mut self, record: &Record) -> io::Result<()>;
}

type Sinks = Vec<(&'static str, Box<dyn Sink>)>;

pub struct Log {
    selected: Vec<&'static str>,
    /// The sinks move to the writer thread when the first record arrives that one of them takes.
    sinks: Sinks,
    writer: Option<Writer>,
}

impl Log {
    pub fn select(settings: &Settings) -> Result<Self, mca::Error> {
        let (selected, mut sinks) = (FRAMEWORK.select(settings)?, Vec::new());
        for component in &selected {
            sinks.extend((component.implementation)(settings)?.map(|sink| (component.name, sink)));
        }
        Ok(Self { selected: selected.iter().map(|it| it.name).collect(), sinks, writer: None })
    }

    pub fn channels(&self) -> Vec<Channel> {
        let all = [
            (STREAMS.name, Channel::Stdout),
            (STREAMS.name, Channel::Stderr),
            (syslog::COMPONENT.name, Channel::Syslog),
        ];
        all.into_iter()
            .filter(|(name, _)| self.selected.contains(name))
            .map(|(_, channel)| channel)
            .collect()
    }

    pub fn write(&mut self, record: Record) {
        if self.sinks.iter().any(|(_, sink)| sink.takes(&record)) {
            self.writer = Writer::start(std::mem::take(&mut self.sinks));
        }
        if let Some(Writer { records, .. }) = &self.writer {
            // A sink that is this far behind is stuck, and must not hold up the job.
            _ = records.try_send(record);
        }
    }

    pub fn alert(&mut self, message: &Message, priority: i32) {
        let entry = LogEntry {
            channel: Channel::Stderr,
            priority: priority as u8,
            text: message.to_string(),
        };
        self.write(Record {
            entry,
            is_alert: true,
            job: JobId::FIRST,
            ranks: RangeSet::default(),
            repeats: 0,
        })
    }

    pub fn finish(&mut self) {
        if let Some(Writer { records, has_ended }) = self.writer.take() {
            drop(records);
            _ = has_ended.recv_timeout(FLUSH_TIMEOUT);
        }
    }
}

/// The thread that writes to the sinks, since a file or a socket may block.
struct Writer {
    records: SyncSender<Record>,
    has_ended: Receiver<()>,
}

impl Writer {
    fn start(mut sinks: Sinks) -> Option<Self> {
        let ((records, queue), (alive, has_ended)) = (mpsc::sync_channel(BACKLOG), mpsc::channel());
        let write_all = move || {
            for record in queue {
                let warn = |name: &str, error| {
                    Message::warning(format!("plog {name} is given up: {error}")).print()
                };
                sinks.retain_mut(|(name, sink)| {
                    !sink.takes(&record)
                        || sink.write(&record).map_err(|error| warn(name, error)).is_ok()
                });
            }
            drop(alive);
        };
        thread::Builder::new().spawn(write_all).ok().map(|_| Self { records, has_ended })
    }
}

/// A record as lines of text. Each starts with the ranks that logged it, so a rank cannot fake another's line.
pub fn lines(Record { entry, job, ranks, repeats, .. }: &Record) -> impl Iterator<Item = String> {
    let authors = if ranks.is_empty() { String::new() } else { format!("[{job},{ranks}]") };
    let tag = match repeats {
        0 if authors.is_empty() => authors,
        0 => authors + " ",
        _ => format!("{authors}({repeats} more) "),
    };
    entry.text.lines().map(move |line| format!("{tag}{}", Escaped(line)))
}
