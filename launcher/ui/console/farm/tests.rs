use std::fs;
use std::path::Path;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use protocol::Stream::{Stderr, Stdout};
use rmaps::{RangeSet, Rank};

use super::*;
use crate::head::{Progress, Task};

/// A stream or a log that records what it gets, in the order in which it comes.
#[derive(Clone, Default)]
struct Recorder {
    bytes: Arc<Mutex<Vec<u8>>>,
    error: Option<io::ErrorKind>,
}

impl Recorder {
    fn failing(&self, error: io::ErrorKind) -> Self {
        Self { error: Some(error), ..self.clone() }
    }

    fn take(&self) -> String {
        String::from_utf8(std::mem::take(&mut self.bytes.lock().unwrap())).unwrap()
    }
}

impl Write for Recorder {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.error.map_or_else(|| self.bytes.lock().unwrap().write(bytes), |it| Err(it.into()))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl TryLog for Recorder {
    fn write(&mut self, record: &TryRecord, _: &Template, _: SystemTime) -> io::Result<()> {
        write!(self, "<{} {:?}>", record.id.task, record.outcome)
    }

    fn flush(&mut self) -> io::Result<()> {
        write!(self, "<flush>")
    }
}

type Writer<'a> = FarmWriter<'a, Recorder>;

/// A writer whose streams both go to the returned recorder.
fn writer(style: &Style, keeps_order: bool) -> (Writer<'_>, Recorder) {
    let (seen, spool_directory) = (Recorder::default(), std::env::temp_dir());
    let (template, began) = (Arc::default(), SystemTime::UNIX_EPOCH);
    let options =
        FarmOutput { template, source_name: None, keeps_order, spool_directory, log: None, began };
    let screen = Screen::new(style, [seen.clone(), seen.clone()], true);
    (FarmWriter::new(style, Advice::Login, options, screen), seen)
}

/// The number of a task, and that of its try.
type Numbers = (u64, u32);

fn id((task, number): Numbers) -> TryId {
    TryId { position: task - 1, task, number }
}

fn of_rank(numbers: Numbers, rank: Option<u32>, stream: Stream, text: &str) -> FarmReport {
    let (rank, bytes) = (rank.map(Rank), text.to_owned().into());
    FarmReport::Output(TaskOutput {
        id: id(numbers),
        rank,
        host: "n1".into(),
        pid: 9,
        stream,
        bytes,
    })
}

fn out(numbers: Numbers, text: &str) -> FarmReport {
    of_rank(numbers, None, Stdout, text)
}

/// A last try has succeeded, and any other has failed.
fn ended(numbers: Numbers, is_last: bool) -> FarmReport {
    FarmReport::Ended(Box::new(TryRecord {
        id: id(numbers),
        task: Task { number: numbers.0, line: None, value: "true".into() },
        hosts: Vec::new(),
        started: Duration::ZERO,
        ended: Duration::ZERO,
        outcome: if is_last { TryOutcome::Succeeded } else { TryOutcome::Failed },
        failure: None,
        usage: Default::default(),
        is_last,
    }))
}

fn summary() -> FarmReport {
    FarmReport::Summary(Summary { progress: Progress::default(), stop: None })
}

fn errors(
    writer: &mut Writer<'_>,
    reports: impl IntoIterator<Item = FarmReport>,
) -> Vec<WriteError> {
    let error = |report| {
        let result = writer.write(Printout::Farm(report));
        writer.answer(result).err()
    };
    reports.into_iter().filter_map(error).collect()
}

fn send(writer: &mut Writer<'_>, reports: impl IntoIterator<Item = FarmReport>) {
    let errors = errors(writer, reports);
    assert!(errors.is_empty(), "{errors:?}");
}

fn quiet() -> Style {
    Style { is_quiet: true, ..Style::default() }
}

#[test]
fn a_try_is_printed_whole_when_it_ends_and_then_logged() {
    let style = quiet();
    let (mut writer, seen) = writer(&style, false);
    writer.log = Some(Box::new(seen.clone()));
    let warning = of_rank((1, 1), None, Stderr, "oops\n");
    send(&mut writer, [out((1, 1), "a\n"), out((2, 1), "no newline"), warning, out((1, 1), "b\n")]);
    assert_eq!(seen.take(), "");
    send(&mut writer, [ended((2, 1), true), ended((1, 1), false), out((3, 1), "cut"), summary()]);
    assert_eq!(seen.take(), "no newline<2 Succeeded>a\nb\noops\n<1 Failed><flush>cut");
}

#[test]
fn each_printout_is_answered_and_the_log_is_flushed_before_the_last_answer() {
    let style = quiet();
    let (mut writer, seen) = writer(&style, false);
    writer.log = Some(Box::new(seen.clone()));
    let (sender, printouts) = mpsc::channel();
    for report in [out((1, 1), "a"), ended((1, 1), true), ended((2, 1), true)] {
        sender.send(Printout::Farm(report)).unwrap();
    }
    drop(sender);
    writer.run(&printouts, true, |stream, result| {
        result.unwrap();
        write!(seen.clone(), "({})", stream.name()).unwrap();
    });
    assert_eq!(seen.take(), "(stdout)a<1 Succeeded>(stderr)<2 Succeeded><flush>(stderr)");
}

#[test]
fn kept_order_waits_for_last_tries_and_ends_with_the_summary() {
    let style = quiet();
    let (mut writer, seen) = writer(&style, true);
    let whole = |numbers: Numbers, is_last| {
        [out(numbers, &format!("{}.{} ", numbers.0, numbers.1)), ended(numbers, is_last)]
    };
    let early = [((6, 1), true), ((3, 1), true), ((2, 1), false), ((5, 1), true), ((1, 1), false)];
    send(&mut writer, early.into_iter().flat_map(|(numbers, is_last)| whole(numbers, is_last)));
    assert_eq!(seen.take(), "1.1 ");
    send(&mut writer, [ended((1, 2), true)]);
    assert_eq!(seen.take(), "2.1 ");
    send(&mut writer, whole((2, 2), true));
    assert_eq!(seen.take(), "2.2 3.1 ");
    send(&mut writer, [summary()]);
    assert_eq!(seen.take(), "5.1 6.1 ");
}

#[test]
fn tagged_lines_come_at_once_unless_the_order_is_kept() {
    let (tag, ranks) = (Some(Pattern::of("[%r]%y ").for_tasks()), RangeSet::parse("0-1"));
    let style = Style { tag, ranks, ..quiet() };
    let rank = |rank| of_rank((2, 3), Some(rank), Stdout, "x\n");
    let pieces = || [rank(1), rank(2), out((1, 1), "a"), out((1, 1), "b"), rank(0)];
    let (mut streaming, seen) = writer(&style, false);
    send(&mut streaming, pieces());
    assert_eq!(seen.take(), "[2,1]3 x\n[1,0]1 ab\n[2,0]3 x\n");
    let (mut ordered, seen) = writer(&style, true);
    send(&mut ordered, pieces().into_iter().chain([ended((2, 3), true), ended((1, 1), true)]));
    assert_eq!(seen.take(), "[1,0]1 ab\n[2,1]3 x\n[2,0]3 x\n");
}

#[test]
fn a_try_whose_reader_has_gone_is_not_logged_as_succeeded() {
    let style = quiet();
    let (mut writer, seen) = writer(&style, false);
    writer.log = Some(Box::new(seen.clone()));
    writer.screen =
        Screen::new(&style, [seen.failing(io::ErrorKind::BrokenPipe), seen.clone()], false);
    let errors = errors(
        &mut writer,
        [1, 2].into_iter().flat_map(|it| [out((it, 1), "a"), ended((it, 1), true)]),
    );
    assert_eq!(format!("{errors:?}"), "[TaskOutput(Stdout, ReaderGone)]");
    assert_eq!(seen.take(), "<1 Interrupted><2 Interrupted>");
}

#[test]
fn a_spool_that_cannot_be_written_is_named() {
    let (style, directory) = (quiet(), tempfile::tempdir().unwrap());
    let (mut writer, seen) = writer(&style, false);
    writer.log = Some(Box::new(seen.clone()));
    writer.spool = Spool::new(directory.path().join("missing"));
    let large = "x".repeat(spool::MEMORY_BUDGET + 1);
    let errors = format!("{:?}", errors(&mut writer, [out((1, 1), &large), ended((1, 1), true)]));
    assert!(errors.contains("/missing: No such file") && errors.contains("TMPDIR"), "{errors}");
    assert_eq!(seen.take(), "<1 Interrupted>");
}

#[test]
fn a_full_log_is_reported_once_and_printing_goes_on() {
    let style = quiet();
    let (mut writer, seen) = writer(&style, false);
    writer.log = Some(Box::new(seen.failing(io::ErrorKind::StorageFull)));
    let errors = errors(&mut writer, [ended((1, 1), true), out((2, 1), "b"), ended((2, 1), true)]);
    assert!(matches!(errors[..], [WriteError::TaskLog(_)]), "{errors:?}");
    assert_eq!(seen.take(), "b");
}

#[test]
fn the_bar_is_erased_for_output_and_spares_an_unfinished_line() {
    let progress = || FarmReport::Progress(Progress::default());
    let (style, bar, erase) = (Style::default(), "\rprun: 0/? tasks, 0 running\x1b[K", "\r\x1b[K");
    let (mut loud, seen) = writer(&style, false);
    send(&mut loud, [progress(), out((1, 1), "a"), ended((1, 1), true), progress()]);
    assert_eq!(seen.take(), format!("{bar}{erase}a"));
    send(&mut loud, [out((2, 1), "b\n"), ended((2, 1), true), progress(), summary()]);
    loud.screen.restore_bar();
    assert_eq!(seen.take(), format!("b\n{bar}{erase}prun: 0 tasks in 0.0 s: 0 succeeded\n"));
    let style = quiet();
    let (mut silent, seen) = writer(&style, false);
    send(&mut silent, [progress(), FarmReport::SetAside { host: "n1".into(), failures: 5 }]);
    assert_eq!(seen.take(), "");
}

/// Each file below the directory, as `PATH=CONTENT`.
fn files_in(directory: &Path) -> Vec<String> {
    let describe = |entry: io::Result<fs::DirEntry>| {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().display();
        match fs::read_to_string(&path) {
            Ok(text) => vec![format!("{name}={text}")],
            Err(_) => files_in(&path).iter().map(|it| format!("{name}/{it}")).collect(),
        }
    };
    let mut files = Vec::from_iter(directory.read_dir().unwrap().flat_map(describe));
    files.sort();
    files
}

#[test]
fn a_later_run_numbers_its_tries_after_those_in_the_directory() {
    let directory = tempfile::tempdir().unwrap();
    let pattern = Some(Pattern::in_directory(directory.path().as_ref(), true));
    let style = Style { files: [pattern.clone(), pattern], hides: [true, false], ..quiet() };
    let (mut first, seen) = writer(&style, false);
    send(
        &mut first,
        [ended((1, 1), false), out((1, 2), "a"), out((1, 2), "b"), ended((1, 2), true)],
    );
    send(
        &mut first,
        [of_rank((2, 1), Some(3), Stderr, "c"), ended((2, 1), true), ended((3, 1), true)],
    );
    assert_eq!(seen.take(), "c");
    send(&mut writer(&style, false).0, [of_rank((1, 1), None, Stderr, "d"), out((1, 1), "e")]);
    let expected = [
        "task.1/try.2/stdout=ab",
        "task.1/try.3/stderr=d",
        "task.1/try.3/stdout=e",
        "task.2/try.1/rank.3/stderr=c",
    ];
    assert_eq!(files_in(directory.path()), expected);
}

#[test]
fn a_pattern_never_overwrites_a_file() {
    let directory = tempfile::tempdir().unwrap();
    let files =
        ["/out.%j", "/errors"].map(|it| Some(Pattern::of(it).after(directory.path().as_ref())));
    let style = Style { files, ..quiet() };
    for text in ["a", "b"] {
        let reports = [out((1, 1), text), out((1, 1), text), of_rank((1, 1), None, Stderr, text)];
        send(&mut writer(&style, false).0, reports);
    }
    assert_eq!(files_in(directory.path()), ["errors=ab", "out.1.2=bb", "out.1=aa"]);
}
