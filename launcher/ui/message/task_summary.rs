//! The messages at the end of a farm: its failed tasks, folded by cause, and the totals.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use pfexec::Exit;
use protocol::{Problem, Template, Trip};
use rmaps::JobId;

use super::{Advice, Message, counted, folded, progress, shorten, who};
use crate::head::{Cause, Failure, Progress, Stop, Summary, Task, TryOutcome, TryRecord};

/// The most causes that get a message of their own.
const MAX_CAUSES: usize = 8;
/// The most ranges of task numbers that are kept for one cause. It is far more than are shown,
/// because tasks end out of order and their ranges join later.
const MAX_RANGES: usize = 4096;

/// Collects the failures of a farm, in bounded memory.
pub struct TaskSummary {
    template: Arc<Template>,
    /// The name of the file that the tasks come from.
    source_name: Option<String>,
    has_log: bool,
    /// In the order in which the causes first came, so the first one has set the exit status.
    groups: Vec<Group>,
    /// The tasks whose causes came after [`MAX_CAUSES`] others.
    others: TaskNumbers,
    retries: u64,
}

/// The tasks that failed with one cause.
struct Group {
    numbers: TaskNumbers,
    hosts: BTreeSet<String>,
    /// The task with the lowest number, and its failure.
    first: (Task, Failure),
    /// The causes name different files.
    names_differ: bool,
}

impl TaskSummary {
    pub fn new(template: Arc<Template>, source_name: Option<String>, has_log: bool) -> Self {
        let (groups, others) = Default::default();
        Self { template, source_name, has_log, groups, others, retries: 0 }
    }

    pub fn add(&mut self, record: &TryRecord) {
        self.retries += u64::from(record.id.number > 1);
        let has_failed = matches!(record.outcome, TryOutcome::Failed | TryOutcome::Lost);
        let Some(failure) = record.failure.as_ref().filter(|_| has_failed && record.is_last) else {
            return;
        };
        let example = || (record.task.clone(), failure.clone());
        let known = self.groups.iter().position(|it| is_same(&it.first.1.cause, &failure.cause));
        let index = known.unwrap_or(self.groups.len());
        if index == MAX_CAUSES {
            return self.others.insert(record.task.number);
        }
        if known.is_none() {
            let (numbers, hosts) = Default::default();
            self.groups.push(Group { numbers, hosts, first: example(), names_differ: false });
        }
        let group = &mut self.groups[index];
        group.numbers.insert(record.task.number);
        group.names_differ |=
            matches!(failure.cause, Cause::Problem(_)) && failure.cause != group.first.1.cause;
        if failure.hosts.is_empty() {
            group.hosts.extend(record.hosts.iter().map(|host| host.to_string()));
        }
        group.hosts.extend(failure.hosts.iter().cloned());
        if record.task.number < group.first.0.number {
            group.first = example();
        }
    }

    pub fn messages(&self, summary: &Summary, advice: Advice, is_quiet: bool) -> Vec<Message> {
        let Summary { progress, stop } = summary;
        let mut messages = Vec::from_iter(self.groups.iter().map(|it| self.describe(it, advice)));
        if self.others.count > 0 {
            let title =
                format!("{} failed for other reasons", counted(self.others.count, "more task"));
            let hint = if self.has_log { "the task log has" } else { "--task-log FILE records" };
            let message = Message::error(title).detail("tasks", self.others.list());
            messages.push(message.hint(format!("{hint} the status of each")));
        }
        messages.extend(stop.map(|stop| self.describe_stop(stop, progress)));
        if !is_quiet || progress.failed > 0 || stop.is_some() {
            let can_resume = self.has_log && progress.failed > 0 && stop.is_none();
            let hint = "the same command with --resume runs only the tasks that failed";
            messages.push(self.totals(progress).hint(if can_resume { hint } else { "" }));
        }
        messages
    }

    fn describe(&self, group: &Group, advice: Advice) -> Message {
        let (task, failure) = &group.first;
        // The usual message for a problem would list the hosts a second time.
        let is_problem = matches!(failure.cause, Cause::Problem(_));
        let hosts = if is_problem { BTreeSet::new() } else { group.hosts.clone() };
        let of_all = Failure { job: None, hosts, ..failure.clone() };
        let mut usual = Message::failure(&of_all, advice);
        // The usual hints for these speak of ranks.
        let hint = match failure.cause {
            Cause::Tripped(Trip::OutOfMemory) => "with --memory-per-rank, fewer tasks share a host",
            Cause::Problem(Problem::Resources(_)) => "check ulimit -u and the free memory",
            _ => "",
        };
        if !hint.is_empty() {
            usual = Message::error(usual.title).hint(hint);
        }

        let text = self.template.text(task.number, &task.value);
        let text_has_value = text != self.template.text(task.number, "".as_ref());
        let text = shorten(text.to_string_lossy().into_owned());
        let first = match (&self.source_name, task.line) {
            (Some(name), Some(line)) => format!("{name}:{line}: {text}"),
            _ => text,
        };
        let title = match group.names_differ {
            true => format!("{} tasks failed like the first: {}", group.numbers.count, usual.title),
            false => title(group.numbers.count, &failure.cause, &usual.title),
        };
        let mut message =
            Message::error(title).detail("tasks", group.numbers.list()).detail("first", first);
        if !text_has_value {
            message = message.detail("its value", shorten(task.value.display().to_string()));
        }
        if !failure.ranks.is_empty() {
            let ranks = who(JobId::FIRST, &failure.ranks, &folded(&failure.hosts));
            message = message.detail("failed in the first", ranks);
        }
        message = message.detail("on", folded(&group.hosts));
        message.lines.extend(usual.lines);
        message
    }

    fn describe_stop(&self, stop: Stop, progress: &Progress) -> Message {
        let reason = match stop {
            Stop::Interrupted(signal) => &format!("was ended early by {signal}"),
            Stop::Ended => "was ended early",
            Stop::MaxFailures => "stopped at the limit of --max-failures",
            Stop::AllocationEnds => "stopped because the allocation ends soon",
        };
        let left = progress.total.map(|total| total.saturating_sub(progress::done(progress)));
        // None are left if the farm has stopped at a bad line, since the rest was not counted.
        let left = left
            .filter(|&left| left > 0)
            .map(|left| format!(", with {} left", counted(left, "task")));
        Message::warning(format!("the farm {reason}{}", left.unwrap_or_default())).hint(
            if self.has_log {
                "to go on, run the same command with --resume"
            } else {
                "with --task-log FILE, --resume could go on from here"
            },
        )
    }

    fn totals(&self, progress: &Progress) -> Message {
        let tasks = counted(progress.succeeded + progress.failed, "task");
        let seconds = progress.elapsed.as_secs_f64();
        let mut text = format!("{tasks} in {seconds:.1} s: {} succeeded", progress.succeeded);
        let counts = [(progress.failed, "failed"), (progress.skipped, "skipped")];
        text.extend(
            counts.iter().filter(|it| it.0 > 0).map(|(count, what)| format!(", {count} {what}")),
        );
        match self.retries {
            0 => {}
            1 => text += "; 1 retry",
            retries => text += &format!("; {retries} retries"),
        }
        if progress.slots > 0 && progress.busy > 0.0 {
            text += &format!("; {}", progress::slot_use(progress));
        }
        Message::note(text)
    }
}

/// Time-outs are the same cause however long their tasks were queued. A file's name does not count
/// either, because it may hold the task's value.
fn is_same(one: &Cause, other: &Cause) -> bool {
    use Problem::*;
    match (one, other) {
        (Cause::Problem(one), Cause::Problem(other)) => match (one, other) {
            (NoProgram(_), NoProgram(_))
            | (NoLaterProgram(_), NoLaterProgram(_))
            | (NoInterpreter(_), NoInterpreter(_)) => true,
            (NotExecutable(_, one), NotExecutable(_, other))
            | (Directory(_, one), Directory(_, other)) => one == other,
            _ => one == other,
        },
        (Cause::TimedOut { limit, .. }, Cause::TimedOut { limit: other, .. }) => limit == other,
        _ => one == other,
    }
}

/// `usual` is the title that a plain launch has for the cause.
fn title(count: u64, cause: &Cause, usual: &str) -> String {
    let were = if count == 1 { "was" } else { "were" };
    let what = match cause {
        Cause::Ended(Exit::Code(code)) => format!("exited with status {code}"),
        Cause::Ended(Exit::Killed(signal)) => format!("{were} killed by {signal}"),
        Cause::Aborted { code, .. } => format!("aborted with code {code}"),
        Cause::Unfinalized => "had a rank that exited without finalizing".into(),
        Cause::Awaited => "had a rank that ended while others waited for it".into(),
        Cause::UnservedProtocol(what) => format!("asked for {what}, which prun does not serve"),
        Cause::TimedOut { limit, .. } => format!("did not end within {} s", limit.as_secs_f64()),
        Cause::Hung(limit) => format!("showed no progress for {} s", limit.as_secs_f64()),
        Cause::KilledAfterGrace(_) => format!("{were} killed after the grace period"),
        Cause::Problem(Problem::RankSetup(reason)) => format!("could not start: {reason}"),
        Cause::Tripped(trip) => trip.to_string(),
        Cause::Lost(_) => format!("{were} running on a host that was lost"),
        Cause::Placement(..) | Cause::TooLittleMemory { .. } => format!("can never fit: {usual}"),
        _ => format!("failed: {usual}"),
    };
    format!("{} {what}", counted(count, "task"))
}

/// Counts tasks, and keeps the lowest of their numbers.
#[derive(Default)]
struct TaskNumbers {
    count: u64,
    /// In ascending order. They do not touch.
    ranges: Vec<Range<u64>>,
    /// The numbers from this one on are only counted.
    limit: Option<u64>,
}

impl TaskNumbers {
    fn insert(&mut self, number: u64) {
        self.count += 1;
        if self.limit.is_some_and(|limit| number >= limit) {
            return;
        }
        let from = self.ranges.partition_point(|it| it.end < number);
        let to = self.ranges.partition_point(|it| it.start <= number + 1);
        let joined = self.ranges.drain(from..to).fold(number..number + 1, |all, range| {
            all.start.min(range.start)..all.end.max(range.end)
        });
        self.ranges.insert(from, joined);
        if self.ranges.len() > MAX_RANGES {
            self.limit = self.ranges.pop().map(|range| range.start);
        }
    }

    /// As in "2,5-6".
    fn list(&self) -> String {
        let item = |range: &Range<u64>| match range.end - range.start {
            1 => range.start.to_string(),
            _ => format!("{}-{}", range.start, range.end - 1),
        };
        let items = self.ranges.iter().map(item).chain(self.limit.map(|_| "...".into()));
        shorten(Vec::from_iter(items).join(","))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rmaps::Rank;

    use super::*;
    use crate::head::TryId;

    fn failed(number: u64, host: &str, cause: Cause) -> TryRecord {
        TryRecord {
            id: TryId { position: number - 1, task: number, number: 1 },
            task: Task {
                number,
                line: Some(number + 10),
                value: format!("./app in.{number}").into(),
            },
            hosts: Vec::from_iter((!host.is_empty()).then(|| host.into())),
            started: Duration::ZERO,
            ended: Duration::ZERO,
            outcome: TryOutcome::Failed,
            failure: Some(Failure::of(cause)),
            usage: Default::default(),
            is_last: true,
        }
    }

    fn text(records: &[TryRecord], stop: Option<Stop>, has_log: bool, is_quiet: bool) -> String {
        let mut summary = TaskSummary::new(Arc::default(), Some("runs.txt".into()), has_log);
        records.iter().for_each(|record| summary.add(record));
        let failed = records.iter().filter(|it| it.is_last).count() as u64;
        let (total, elapsed) = (Some(600), Duration::from_millis(12_300));
        let progress = Progress {
            total,
            skipped: 20,
            succeeded: 497,
            failed,
            running: 0,
            elapsed,
            slots: 64,
            busy: 0.96,
        };
        let messages = summary.messages(&Summary { progress, stop }, Advice::Login, is_quiet);
        messages.iter().map(Message::to_string).collect()
    }

    #[test]
    fn equal_failures_of_last_tries_are_folded() {
        let exit = |number, host| failed(number, host, Cause::Ended(Exit::Code(1)));
        let mut retried = exit(5, "n1");
        retried.id.number = 2;
        let records =
            [TryRecord { is_last: false, ..exit(5, "n9") }, exit(6, "n2"), exit(2, "n1"), retried];
        insta::assert_snapshot!(text(&records, None, true, true), @r"
        prun: error: 3 tasks exited with status 1
          tasks: 2,5-6
          first: runs.txt:12: ./app in.2
          on: n[1-2]
        prun: 500 tasks in 12.3 s: 497 succeeded, 3 failed, 20 skipped; 1 retry; the 64 slots were 96% busy
          hint: the same command with --resume runs only the tasks that failed
        ");
    }

    #[test]
    fn each_cause_keeps_its_details_and_hint() {
        let mut parallel = failed(1, "n1", Cause::Unfinalized);
        let failure = parallel.failure.as_mut().unwrap();
        (failure.job, failure.ranks, failure.hosts) =
            (Some(JobId(7)), [Rank(3)].into(), ["n2".into()].into());
        let records = [
            parallel,
            failed(2, "n1", Cause::Problem(Problem::NoInterpreter("./app".into()))),
            failed(3, "", Cause::TooLittleMemory { ranks: 4, each: 1 << 30, room: 2 }),
        ];
        insta::assert_snapshot!(text(&records, Some(Stop::MaxFailures), false, false), @r"
        prun: error: 1 task had a rank that exited without finalizing
          tasks: 1
          first: runs.txt:11: ./app in.1
          failed in the first: rank 3 on n2
          on: n2
          hint: a rank that calls MPI_Init must call MPI_Finalize before it exits
        prun: error: 1 task failed: cannot find the interpreter that ./app names
          tasks: 2
          first: runs.txt:12: ./app in.2
          on: n1
          hint: check its #! line, which must not end in CRLF, or its dynamic loader
        prun: error: 1 task can never fit: 4 ranks with 1.00 GiB each do not fit in the hosts' memory, which holds 2
          tasks: 3
          first: runs.txt:13: ./app in.3
          hint: lower --memory-per-rank, or use more hosts
        prun: warning: the farm stopped at the limit of --max-failures, with 80 tasks left
          hint: with --task-log FILE, --resume could go on from here
        prun: 500 tasks in 12.3 s: 497 succeeded, 3 failed, 20 skipped; the 64 slots were 96% busy
        ");
    }

    #[test]
    fn causes_past_the_cap_are_counted_together() {
        let records = Vec::from_iter(
            (1..=20).map(|it| failed(it.into(), "n1", Cause::Ended(Exit::Code(it)))),
        );
        let text = text(&records, None, true, false);
        assert!(text.contains("12 more tasks failed for other reasons\n  tasks: 9-20\n"), "{text}");
    }

    #[test]
    fn a_quiet_farm_prints_nothing_only_if_all_succeeded() {
        assert_eq!(text(&[], None, true, true), "");
        assert!(
            text(&[], Some(Stop::Ended), true, true).contains("run the same command with --resume")
        );
    }

    #[test]
    fn a_list_that_has_dropped_numbers_says_so() {
        let mut numbers = TaskNumbers::default();
        (1..20_000).step_by(2).chain((2..20_000).step_by(2)).for_each(|it| numbers.insert(it));
        assert_eq!((numbers.count, numbers.list()), (19_999, "1-8192,...".into()));
    }
}
