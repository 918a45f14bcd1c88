//! The log: where `PMIx_Log` and prun's own alerts go, beside the standard streams.

mod json;
mod syslog;

use std::io;

use daemon::protocol::Warning;
use mca::{Component, Framework, Settings};
use pmix::{Channel, LogEntry};
use rmaps::{JobId, RangeSet};

use crate::head::Record;
use crate::message::{Inert, Message};

/// Reads a component's parameters. Nothing is opened before the first record.
type Select = fn(&Settings) -> Result<Option<Box<dyn Sink>>, mca::Error>;

pub static FRAMEWORK: Framework<Select> = Framework::new(
    "plog",
    "Where logged messages go",
    &[&STREAMS, &syslog::COMPONENT, &json::COMPONENT],
)
.shared_with_libpmix(&["default", "smtp"]);

/// These go the way of the ranks' output, so that lines never mix.
static STREAMS: Component<Select> =
    Component::new("stdfd", "prun's standard output and error", |_| Ok(None));

pub trait Sink {
    /// An alert is one of prun's own messages.
    fn write(&mut self, record: &Record, is_alert: bool) -> io::Result<()>;
}

pub struct Log {
    selected: Vec<&'static str>,
    sinks: Vec<(&'static str, Box<dyn Sink>)>,
}

impl Log {
    pub fn select(settings: &Settings) -> Result<Self, mca::Error> {
        let (selected, mut sinks) = (FRAMEWORK.select(settings)?, Vec::new());
        for component in &selected {
            sinks.extend((component.implementation)(settings)?.map(|sink| (component.name, sink)));
        }
        Ok(Self { selected: selected.iter().map(|it| it.name).collect(), sinks })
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

    /// A sink that fails is given up. Returns a warning for each.
    pub fn write(&mut self, record: &Record, is_alert: bool) -> Vec<Warning> {
        let mut warnings = Vec::new();
        let mut complain = |name: &str, error: io::Error| {
            warnings.push(Warning::Unlogged(name.into(), error.to_string()))
        };
        self.sinks.retain_mut(|(name, sink)| {
            sink.write(record, is_alert).map_err(|error| complain(name, error)).is_ok()
        });
        warnings
    }

    pub fn alert(&mut self, message: &Message, priority: i32) -> Vec<Warning> {
        let entry = LogEntry {
            channel: Channel::Stderr,
            priority: priority as u8,
            text: message.to_string(),
        };
        self.write(
            &Record { entry, job: JobId::FIRST, ranks: RangeSet::default(), repeats: 0 },
            true,
        )
    }
}

/// A record for people. Each line starts with its authors, so no text can pass for another's.
pub fn lines(Record { entry, job, ranks, repeats }: &Record) -> impl Iterator<Item = String> {
    let authors = if ranks.is_empty() { String::new() } else { format!("[{job},{ranks}]") };
    let tag = match repeats {
        0 if authors.is_empty() => authors,
        0 => authors + " ",
        _ => format!("{authors}({repeats} more) "),
    };
    entry.text.lines().map(move |line| format!("{tag}{}", Inert(line)))
}
