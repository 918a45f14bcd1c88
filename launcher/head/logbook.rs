//! What ranks log. The first of a kind goes out at once, and its repeats as one record later.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use daemon::protocol::Down;
use pmix::{Answer, Channel, LogEntry, Order, Status};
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
    pub job: JobId,
    pub ranks: RangeSet,
    /// How many times it came again. The first record of a kind has 0.
    pub repeats: u64,
}

#[derive(Debug, Default)]
pub(super) struct Logbook {
    /// Each with its place in the order, its repeats, and the ranks that they came from.
    seen: HashMap<(JobId, LogEntry), (usize, u64, BTreeSet<u32>)>,
    remembered: usize,
    pub due: Option<Instant>,
}

impl Head {
    pub(super) fn handle_log(&mut self, asker: Asker, mut entries: Vec<LogEntry>, now: Instant) {
        entries.retain(|it| self.policy.log_channels.contains(&it.channel));
        let Some(last) = entries.pop() else {
            return self.answer(asker, Answer::Plain(Status::NotSupported));
        };
        entries.into_iter().for_each(|entry| self.log(asker.proc, entry, None, now));
        self.log(asker.proc, last, Some(asker), now);
    }

    /// The `asker` is answered once the entry is out, so a slow reader slows the rank.
    pub(super) fn log(&mut self, proc: Proc, entry: LogEntry, asker: Option<Asker>, now: Instant) {
        let (book, key) = (&mut self.logbook, (proc.job, entry));
        if let Some((_, repeats, ranks)) = book.seen.get_mut(&key) {
            *repeats += 1;
            ranks.insert(proc.rank.0);
            return asker
                .into_iter()
                .for_each(|it| self.answer(it, Answer::Plain(Status::Success)));
        }
        book.remembered += key.1.text.len() + size_of_val(&key);
        book.due = if book.remembered > MAX_REMEMBERED {
            Some(now)
        } else {
            book.due.or(Some(now + WINDOW))
        };
        book.seen.insert(key.clone(), (book.seen.len(), 0, BTreeSet::new()));
        self.put_on_record(
            Record {
                entry: key.1,
                job: proc.job,
                ranks: [proc.rank.0].into_iter().collect(),
                repeats: 0,
            },
            asker,
        );
    }

    pub(super) fn log_repeats(&mut self) {
        let mut repeated = Vec::from_iter(
            std::mem::take(&mut self.logbook)
                .seen
                .into_iter()
                .filter(|(_, (_, repeats, _))| *repeats > 0),
        );
        repeated.sort_by_key(|(_, (place, ..))| *place);
        for ((job, entry), (_, repeats, ranks)) in repeated {
            self.put_on_record(
                Record { entry, job, ranks: ranks.into_iter().collect(), repeats },
                None,
            );
        }
    }

    fn put_on_record(&mut self, record: Record, asker: Option<Asker>) {
        let answer = asker.map(|it| {
            (it.daemon, Down::Server(Order::Answer(it.ticket, Answer::Plain(Status::Success))))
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
