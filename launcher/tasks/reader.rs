//! The thread that reads a farm's tasks, one batch for each request.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::task::{Poll, ready};

use protocol::Template;

use super::error::Error;
use super::lines::Lines;
use super::resume::{Filter, Succeeded};
use super::source::{Source, is_stdin, unreadable};
use crate::head::{Task, TaskBatch};
use crate::ui::console::stdio::{Blocking, LazyThread};

const MAX_BATCH_TASKS: usize = 1024;
const MAX_BATCH_BYTES: usize = 256 << 10;

/// A batch ends after this many tasks were read, even if all were skipped, so that progress shows.
const MAX_READ_PER_BATCH: u64 = 32 << 10;

/// The tasks in this many bytes are counted for the total before the first batch. It is little, so
/// that the first tasks start at once.
const FIRST_COUNT_BYTES: usize = 256 << 10;

/// This much more is counted before each later batch, while the earlier tasks run.
const LATER_COUNT_BYTES: usize = 32 << 20;

/// With `wants_total`, the tasks of a regular file are counted ahead. A request after the last batch
/// gets an empty batch with the same end.
pub fn reader(
    source: Source,
    stdin: OwnedFd,
    template: Arc<Template>,
    done: Succeeded,
    wants_total: bool,
    deliver: impl Fn(TaskBatch) + Send + 'static,
) -> LazyThread<()> {
    LazyThread::new(move |requests| {
        let mut batches = Batches::open(source, stdin, Filter::new(done, template), wants_total);
        for () in requests {
            deliver(match &mut batches {
                Ok(batches) => batches.next_batch(),
                Err(error) => TaskBatch { end: Some(Err(error.to_string())), ..Default::default() },
            });
        }
    })
}

enum Input {
    Array(Box<dyn Iterator<Item = Task>>),
    File(Lines),
    /// Anything but a regular file. A read may wait for as long as the writer likes.
    Pipe(Lines),
}

struct Batches {
    input: Input,
    filter: Filter,
    counter: Option<Counter>,
    read_count: u64,
    total: Option<u64>,
    /// Set when the input has ended. The filter may still hold tasks then.
    end: Option<Result<(), String>>,
}

impl Batches {
    fn open(
        source: Source,
        stdin: OwnedFd,
        filter: Filter,
        wants_total: bool,
    ) -> Result<Self, Error> {
        let (input, counter, total) = match source {
            Source::Array(array) => {
                let total = array.total();
                let task =
                    |(value, number): (String, _)| Task { number, line: None, value: value.into() };
                let tasks = array.into_values().zip(1..=total).map(task);
                (Input::Array(Box::new(tasks)), None, Some(total))
            }
            Source::Lines(path) | Source::Values(path) => {
                let file = if is_stdin(&path) { Ok(stdin.into()) } else { File::open(&path) };
                let file = file.map_err(|it| unreadable(&path, it))?;
                let is_regular = file.metadata().is_ok_and(|it| it.is_file());
                let counter = (is_regular && wants_total).then(|| Counter::new(&path, &file));
                let lines = Lines::new(&path, Blocking(file))?;
                let input = if is_regular { Input::File(lines) } else { Input::Pipe(lines) };
                (input, counter.flatten(), None)
            }
        };
        Ok(Self { input, filter, counter, read_count: 0, total, end: None })
    }

    fn next_batch(&mut self) -> TaskBatch {
        let (mut batch, mut bytes) = (TaskBatch::default(), 0);
        let read_before = self.read_count;
        while batch.tasks.len() < MAX_BATCH_TASKS && bytes < MAX_BATCH_BYTES {
            let task = self.filter.pop();
            batch.skipped += self.filter.take_skipped();
            if let Some(task) = task {
                bytes += task.value.len();
                batch.tasks.push(task);
            } else if self.end.is_some() {
                batch.end = self.end.clone();
                break;
            } else if self.read_count - read_before >= MAX_READ_PER_BATCH
                || self.read_task(batch.tasks.is_empty() && batch.skipped == 0).is_pending()
            {
                break;
            }
        }
        if self.end.is_none()
            && let Some(Poll::Ready(total)) = self.counter.as_mut().map(Counter::advance)
        {
            (self.total, self.counter) = (total, None);
        }
        // The file may have grown since it was counted.
        TaskBatch { total: self.total.map(|it| it.max(self.read_count)), ..batch }
    }

    /// Passes the next task, or the end, to the filter.
    fn read_task(&mut self, may_wait: bool) -> Poll<()> {
        let next = match &mut self.input {
            Input::Array(tasks) => Ok(tasks.next()),
            Input::File(lines) => ready!(lines.next_task(true)),
            Input::Pipe(lines) => ready!(lines.next_task(may_wait)),
        };
        if let Ok(Some(task)) = next {
            self.read_count += 1;
            self.filter.push(task);
        } else {
            self.filter.finish();
            self.total = Some(self.read_count);
            self.end = Some(next.map(drop).map_err(|it| it.to_string()));
        }
        Poll::Ready(())
    }
}

/// Counts the tasks of a regular file, a part at a time.
struct Counter {
    lines: Lines,
    count: u64,
}

impl Counter {
    fn new(path: &Path, file: &File) -> Option<Self> {
        let mut file = file.try_clone().ok()?;
        let offset = file.stream_position().ok()?;
        Some(Self { lines: Lines::new(path, OwnOffset { file, offset }).ok()?, count: 0 })
    }

    /// The result is `None` after an error. The reader reports that when it gets to the same line.
    fn advance(&mut self) -> Poll<Option<u64>> {
        let limit = if self.count == 0 { FIRST_COUNT_BYTES } else { LATER_COUNT_BYTES };
        let mut bytes = 0;
        while bytes < limit {
            match ready!(self.lines.next_task(true)) {
                Ok(Some(task)) => {
                    self.count += 1;
                    bytes += task.value.len() + 1;
                }
                end => return Poll::Ready(end.ok().map(|_| self.count)),
            }
        }
        Poll::Pending
    }
}

/// Reads a file without moving the offset that its descriptors share.
struct OwnOffset {
    file: File,
    offset: u64,
}

impl Read for OwnOffset {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(buffer, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{SeekFrom, Write};
    use std::sync::mpsc;
    use std::time::Duration;

    use super::super::array::Array;
    use super::super::resume::Success;
    use super::*;

    /// Returns a function that requests a batch and waits for it.
    fn start(
        source: Source,
        stdin: impl Into<OwnedFd>,
        done: Succeeded,
    ) -> impl FnMut() -> TaskBatch {
        let (sender, batches) = mpsc::channel();
        let deliver = move |batch| _ = sender.send(batch);
        let mut thread = reader(source, stdin.into(), Arc::default(), done, true, deliver);
        move || {
            thread.send(()).unwrap();
            batches.recv_timeout(Duration::from_secs(60)).unwrap()
        }
    }

    fn from_stdin(stdin: impl Into<OwnedFd>) -> impl FnMut() -> TaskBatch {
        start(Source::Lines("-".into()), stdin, Succeeded::default())
    }

    fn file_with(text: &str) -> File {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(text.as_bytes(), 0).unwrap();
        file
    }

    fn values(batch: &TaskBatch) -> Vec<&str> {
        batch.tasks.iter().map(|it| it.value.to_str().unwrap()).collect()
    }

    #[test]
    fn tasks_come_while_a_pipe_is_still_open() {
        let (output, mut input) = io::pipe().unwrap();
        let mut next = from_stdin(output);
        for (written, expected) in [
            ("1\n", &["1"][..]),
            ("2\n3\n# note\n\n", &["2", "3"]),
            ("4\nha", &["4"]),
            ("lf\n5", &["half"]),
        ] {
            input.write_all(written.as_bytes()).unwrap();
            let batch = next();
            assert_eq!((values(&batch), batch.total, &batch.end), (expected.into(), None, &None));
        }
        drop(input);
        let batch = next();
        assert_eq!(batch.tasks, [Task { number: 6, line: Some(8), value: "5".into() }]);
        assert_eq!((batch.total, batch.end), (Some(6), Some(Ok(()))));
    }

    #[test]
    fn a_regular_file_is_counted_early_from_its_offset() {
        let mut file = file_with(&"true\n# note\n".repeat(3001));
        file.seek(SeekFrom::Start(5)).unwrap();
        let mut next = from_stdin(file);
        for (length, end) in [(1024, None), (1024, None), (952, Some(Ok(()))), (0, Some(Ok(())))] {
            let batch = next();
            assert_eq!((batch.tasks.len(), batch.total, batch.end), (length, Some(3000), end));
        }
    }

    #[test]
    fn the_first_tasks_of_a_large_file_do_not_wait_for_its_total() {
        let mut next = from_stdin(file_with(&"./app --input some/file\n".repeat(20_000)));
        assert_eq!([next().total, next().total], [None, Some(20_000)]);
    }

    #[test]
    fn long_lines_make_short_batches() {
        let line = "x".repeat(90_000) + "\n";
        assert_eq!(from_stdin(file_with(&line.repeat(5)))().tasks.len(), 3);
    }

    #[test]
    fn an_error_comes_with_the_tasks_before_it() {
        let batch = from_stdin(file_with("a\nb\n\0\nc\n"))();
        assert_eq!(values(&batch), ["a", "b"]);
        assert!(batch.end.unwrap().unwrap_err().starts_with("standard input:3: "));
        let missing = Source::Values("/dev/null/values".into());
        let batch = start(missing, file_with(""), Succeeded::default())();
        assert!(batch.end.unwrap().unwrap_err().contains("from /dev/null/values: Not a directory"));
    }

    #[test]
    fn a_huge_array_has_its_total_at_once_and_skipping_shows_progress() {
        let done = (1..=40_000).map(|it| Success::new(it, it.to_string().as_bytes(), b""));
        let array = Source::Array(Array::parse("1-1000000000000").unwrap());
        let mut next = start(array, file_with(""), Succeeded::new(done.collect()));
        let (first, second) = (next(), next());
        assert_eq!((first.tasks.len(), first.total), (0, Some(1_000_000_000_000)));
        assert_eq!(first.skipped + second.skipped, 40_000);
        assert_eq!(second.tasks[0], Task { number: 40_001, line: None, value: "40001".into() });
    }
}
