//! What ranks log. The first of a kind goes out at once, and its repeats as one record later.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;
use std::time::{Duration, Instant};

use nix::libc::LOG_WARNING;
use pmix::{Answer, Channel, LogEntry, Order, Status};
use protocol::Down;
use rmaps::{JobId, Proc, RangeSet};

use super::service::Asker;
use super::{Action, Head, Printout};

/// How long repeats are gathered.
const WINDOW: Duration = Duration::from_secs(5);
/// How much text is remembered meanwhile.
const MAX_REMEMBERED: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Record {
    pub entry: LogEntry,
    /// These are prun's own words, and not the ranks'.
    pub is_alert: bool,
    pub job: JobId,
    pub ranks: RangeSet,
    /// How many times it came again. The first record of a kind has 0.
    pub repeats: u64,
}

#[derive(Debug, Default)]
pub(super) struct Logbook {
    /// The first record of each kind, and the ranks that have repeated it.
    firsts: Vec<(Record, BTreeSet<u32>)>,
    positions: HashMap<(JobId, LogEntry, bool), usize>,
    remembered: usize,
    pub due: Option<Instant>,
}

impl Record {
    fn new(proc: Proc, entry: LogEntry) -> Self {
        let ranks = [proc.rank.0].into_iter().collect();
        Self { entry, is_alert: false, job: proc.job, ranks, repeats: 0 }
    }
}

impl Head {
    pub(super) fn handle_log(&mut self, asker: Asker, mut entries: Vec<LogEntry>, now: Instant) {
        entries.retain(|it| self.policy.log_channels.contains(&it.channel));
        let Some(last) = entries.pop() else {
            return self.answer(asker, Answer::Plain(Status::NotSupported));
        };
        entries.into_iter().for_each(|entry| self.log(Record::new(asker.proc, entry), None, now));
        self.log(Record::new(asker.proc, last), Some(asker), now);
    }

    /// A warning that many ranks may earn alike.
    pub(super) fn warn_of(&mut self, proc: Proc, words: impl Display, now: Instant) {
        let text = format!("prun: warning: {words}");
        let entry = LogEntry { channel: Channel::Stderr, priority: LOG_WARNING as u8, text };
        self.log(Record { is_alert: true, ..Record::new(proc, entry) }, None, now);
    }

    /// The `asker` is answered once the record is out, so a slow reader slows the rank.
    fn log(&mut self, record: Record, asker: Option<Asker>, now: Instant) {
        let (book, kind) = (&mut self.logbook, (record.job, record.entry.clone(), record.is_alert));
        let position = *book.positions.entry(kind).or_insert(book.firsts.len());
        if let Some((first, ranks)) = book.firsts.get_mut(position) {
            first.repeats += 1;
            ranks.extend(record.ranks.iter());
            return asker
                .into_iter()
                .for_each(|it| self.answer(it, Answer::Plain(Status::Success)));
        }
        book.remembered += record.entry.text.len() + size_of_val(&record);
        let is_full = book.remembered > MAX_REMEMBERED;
        book.due = if is_full { Some(now) } else { book.due.or(Some(now + WINDOW)) };
        book.firsts.push((record.clone(), BTreeSet::new()));
        self.put_on_record(record, asker);
    }

    pub(super) fn log_repeats(&mut self) {
        let firsts = std::mem::take(&mut self.logbook).firsts;
        for (first, ranks) in firsts.into_iter().filter(|(first, _)| first.repeats > 0) {
            self.put_on_record(Record { ranks: ranks.into_iter().collect(), ..first }, None);
        }
    }

    fn put_on_record(&mut self, record: Record, asker: Option<Asker>) {
        let answer = asker.map(|it| {
            (
                it.daemon,
                Down::Run(
                    super::RUN,
                    protocol::RunDown::Server(Order::Answer(
                        it.ticket,
                        Answer::Plain(Status::Success),
                    )),
                ),
            )
        });
        self.actions.push_back(Action::Log(record.clone()));
        match record.entry.channel {
            Channel::Syslog => {
                self.actions.extend(answer.map(|(daemon, answer)| Action::Send(daemon, answer)))
            }
            _ => self.printer.push(Printout::Record(record), answer, &mut self.actions),
        }
    }
}
