//! What ranks log. A new entry goes out at once. Its repeats are counted, and go out later as one record.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;
use std::time::{Duration, Instant};

use nix::libc::LOG_WARNING;
use pmix::{Answer, Channel, LogEntry, Order, Status};
use protocol::RunDown;
use rmaps::{JobId, Proc};

use super::outbox::Outbox;
use crate::head::interface::{ClientAction, Printout, Record};
use crate::request::Asker;

/// For how long repeats are counted.
const REPEAT_WINDOW: Duration = Duration::from_secs(5);
/// The most bytes that are kept in order to recognize repeats.
const MAX_KEPT: usize = 1 << 20;

#[derive(Debug, Default)]
pub struct Log {
    /// The first record of each entry, and the ranks that have repeated it.
    firsts: Vec<(Record, BTreeSet<u32>)>,
    positions: HashMap<(JobId, LogEntry, bool), usize>,
    kept: usize,
    /// When to call [`Self::flush`].
    pub due: Option<Instant>,
}

impl Log {
    /// The rank is answered once the last entry is written, so a slow reader slows the rank.
    pub fn add(
        &mut self,
        asker: Asker,
        mut entries: Vec<LogEntry>,
        out: &mut Outbox,
        now: Instant,
    ) {
        let Some(last) = entries.pop() else {
            return out.answer(asker, Answer::Plain(Status::NotSupported));
        };
        for entry in entries {
            self.add_record(record(asker.proc, entry), None, out, now);
        }
        self.add_record(record(asker.proc, last), Some(asker), out, now);
    }

    /// Logs a warning of prun's own, which may apply to many ranks.
    pub fn warn(&mut self, proc: Proc, warning: impl Display, out: &mut Outbox, now: Instant) {
        let text = format!("prun: warning: {warning}");
        let entry = LogEntry { channel: Channel::Stderr, priority: LOG_WARNING as u8, text };
        self.add_record(Record { is_alert: true, ..record(proc, entry) }, None, out, now);
    }

    fn add_record(&mut self, record: Record, asker: Option<Asker>, out: &mut Outbox, now: Instant) {
        let key = (record.job, record.entry.clone(), record.is_alert);
        let position = *self.positions.entry(key).or_insert(self.firsts.len());
        if let Some((first, ranks)) = self.firsts.get_mut(position) {
            first.repeats += 1;
            ranks.extend(record.ranks.iter());
            if let Some(asker) = asker {
                out.answer(asker, Answer::Plain(Status::Success));
            }
            return;
        }
        self.kept += record.entry.text.len() + size_of_val(&record);
        self.due =
            if self.kept > MAX_KEPT { Some(now) } else { self.due.or(Some(now + REPEAT_WINDOW)) };
        self.firsts.push((record.clone(), BTreeSet::new()));
        write(record, asker, out);
    }

    /// Writes the repeats that have been counted.
    pub fn flush(&mut self, out: &mut Outbox) {
        let firsts = std::mem::take(self).firsts;
        for (first, ranks) in firsts.into_iter().filter(|(first, _)| first.repeats > 0) {
            write(Record { ranks: ranks.into_iter().collect(), ..first }, None, out);
        }
    }
}

fn record(proc: Proc, entry: LogEntry) -> Record {
    let ranks = [proc.rank.0].into_iter().collect();
    Record { entry, is_alert: false, job: proc.job, ranks, repeats: 0 }
}

fn write(record: Record, asker: Option<Asker>, out: &mut Outbox) {
    let answer = asker.map(|Asker { daemon, id, .. }| {
        (daemon, RunDown::Server(Order::Answer(id, Answer::Plain(Status::Success))))
    });
    out.tell_client(ClientAction::Log(record.clone()));
    match (record.entry.channel, answer) {
        (Channel::Syslog, Some((daemon, answer))) => out.send(daemon, answer),
        (Channel::Syslog, None) => {}
        (_, answer) => {
            let receipt = answer.map(|(daemon, message)| out.sending(daemon, message));
            out.print_with_receipt(Printout::Record(record), receipt)
        }
    }
}
