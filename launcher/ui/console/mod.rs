//! Writing the ranks' output and prun's own messages to standard output, standard error and files.
//!
//! Threads do all the writing, so a stalled reader or file system never blocks the event loop.

mod farm;
mod files;
mod fold;
mod line_writer;
mod messages;
mod pattern;
pub mod stdio;
mod xml;

use std::collections::VecDeque;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pfexec::FileTask;
use protocol::{Plan, Stream};
use rmaps::{RangeSet, Rank};

pub use self::farm::{FarmOutput, TryLog};
pub use self::files::replace;
use self::files::{FileWriter, OutputFiles};
use self::line_writer::LineWriter;
use self::pattern::OutputSource;
pub use self::pattern::Pattern;
use self::stdio::{LazyThread, NoThread, in_background};
use crate::head::{Printout, WriteError};
use crate::ui::message::{Advice, Message};

/// What the output options ask for. The arrays are indexed by [`Stream`].
#[derive(Clone, Debug, Default)]
pub struct Style {
    pub tag: Option<Pattern>,
    pub timestamps: bool,
    pub folds: bool,
    pub merges: bool,
    /// If set, only these ranks are shown. Files still get the output of all ranks.
    pub ranks: Option<RangeSet>,
    /// The same for the ranks' numbers on their nodes.
    pub local_ranks: Option<RangeSet>,
    pub files: [Option<Pattern>; 2],
    /// Output that goes to a file is not also shown.
    pub hides: [bool; 2],
    pub is_quiet: bool,
    /// All output goes into an XML document: in this file, or else on standard output.
    pub xml: Option<Option<PathBuf>>,
}

impl Style {
    /// Whether this output goes to prun's own standard output or error.
    fn shows(&self, rank: Rank, stream: Stream) -> bool {
        let is_only_in_file = self.files[stream as usize].is_some() && self.hides[stream as usize];
        !is_only_in_file && self.ranks.as_ref().is_none_or(|ranks| ranks.contains(rank.0))
    }
}

/// Like [`write_line`], on another thread. `done` gets the result.
pub fn announce(path: PathBuf, text: String, done: impl FnOnce(io::Result<()>) + Send + 'static) {
    in_background(move || write_line(&path, &text), done)
}

/// Writes the line of `--report-pid` or `--report-uri`, and may block. The path `-` is standard
/// output, and `+` is standard error.
pub fn write_line(path: &Path, text: &str) -> io::Result<()> {
    let line = format!("{text}\n");
    let written = match path.to_str() {
        Some("-") => io::stdout().write_all(line.as_bytes()),
        Some("+") => io::stderr().write_all(line.as_bytes()),
        _ => replace(path).and_then(|mut file| file.write_all(line.as_bytes())),
    };
    written.map_err(|error| crate::ui::message::with_path(path, error))
}

/// The callback that gets the result of each printout, in order, once it is written.
type OnWritten = Box<dyn Fn(Stream, Result<(), WriteError>) + Send + Sync>;

type UnwrittenFailures = Arc<Mutex<VecDeque<String>>>;

fn lock(failures: &UnwrittenFailures) -> MutexGuard<'_, VecDeque<String>> {
    failures.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Passes output and messages to the writer threads. None of its methods blocks.
pub struct Console {
    /// One thread for each stream. Streams that lead to the same file share a thread, so that their
    /// lines cannot mix.
    writers: Vec<LazyThread<Printout>>,
    shared: Arc<Shared>,
    /// The threads that empty output files.
    emptying: Vec<FileTask<()>>,
    has_lost_stderr: bool,
    /// In a farm: the failures that its thread has not written yet. They may wait behind output to a
    /// stalled reader until prun exits.
    unwritten_failures: Option<UnwrittenFailures>,
}

/// What the console shares with its threads.
struct Shared {
    style: Style,
    advice: Advice,
    files: OutputFiles,
    document: Option<xml::Document>,
    on_written: OnWritten,
}

impl Console {
    pub fn new(
        style: Style,
        advice: Advice,
        on_written: impl Fn(Stream, Result<(), WriteError>) + Send + Sync + 'static,
    ) -> Self {
        let threads = if stdio::is_one_file() || style.xml.is_some() { 1 } else { 2 };
        let shared = Arc::new(Shared {
            document: style.xml.clone().map(xml::Document::new),
            style,
            advice,
            files: OutputFiles::default(),
            on_written: Box::new(on_written),
        });
        let writer = |_| {
            let shared = shared.clone();
            LazyThread::new(move |printouts| write_all(&printouts, &shared))
        };
        let writers = (0..threads).map(writer).collect();
        Self {
            writers,
            shared,
            emptying: Vec::new(),
            has_lost_stderr: false,
            unwritten_failures: None,
        }
    }

    /// A console for a task farm. One thread writes both streams and the task log.
    pub fn for_farm(
        style: Style,
        advice: Advice,
        output: FarmOutput,
        on_written: impl Fn(Stream, Result<(), WriteError>) + Send + Sync + 'static,
    ) -> Self {
        // The thread has the style to itself, so that `open` creates no files for the tasks' jobs.
        let mut console = Self::new(Style::default(), advice, on_written);
        let shared = console.shared.clone();
        let failures = console.unwritten_failures.insert(Arc::default()).clone();
        console.writers = vec![LazyThread::new(move |printouts| {
            farm::write_all(&printouts, style, advice, output, &failures, &shared.on_written)
        })];
        console
    }

    /// Creates a job's output files, and calls `done` when the job may start. If there are no files,
    /// it calls `done` before it returns.
    pub fn open(&mut self, plan: Arc<Plan>, done: impl FnOnce(io::Result<()>) + Send + 'static) {
        let style = &self.shared.style;
        let has_xml_file = matches!(style.xml, Some(Some(_)));
        if style.files.iter().all(Option::is_none) && !has_xml_file {
            return done(Ok(()));
        }
        let shared = self.shared.clone();
        let create = move || {
            shared.document.iter().filter(|_| has_xml_file).for_each(xml::Document::open);
            shared.files.create(&shared.style, &plan)
        };
        in_background(create, done)
    }

    /// Truncates the opened files that hold an earlier run's output, before anything more is written to
    /// them. If that fails, the error is reported as the result of the next output that goes to a file.
    pub fn empty_files(&mut self) {
        if self.shared.files.schedule_emptying() {
            let shared = self.shared.clone();
            self.emptying.push(FileTask::start(move || shared.files.empty()));
        }
    }

    pub fn print(&mut self, printout: Printout) {
        let stream = printout.stream();
        if let (Printout::Failure(failure), Some(failures)) = (&printout, &self.unwritten_failures)
        {
            lock(failures).push_back(Message::failure(failure, self.shared.advice).to_string());
        }
        let index = stream as usize % self.writers.len();
        let Err(error) = self.writers[index].send(printout) else { return };
        // The thread could not be started. The output is lost, but a failure must still be shown.
        if let NoThread(Printout::Failure(failure)) = &error {
            self.unwritten_failures.iter().for_each(|it| _ = lock(it).pop_back());
            Message::failure(failure, self.shared.advice).print();
            return (self.shared.on_written)(stream, Ok(()));
        }
        // The head prints nothing more to a stream that has failed, so this error is printed here.
        if stream == Stream::Stderr && !std::mem::replace(&mut self.has_lost_stderr, true) {
            Message::error(&error).print();
        }
        (self.shared.on_written)(stream, Err(WriteError::Other(error.to_string())));
    }
}

impl Drop for Console {
    /// Waits until the output files are truncated. A job without output can end before that.
    fn drop(&mut self) {
        if let Some(failures) = &self.unwritten_failures {
            lock(failures).drain(..).for_each(|text| pfexec::print_unless_blocked(&text));
        }
        let has_emptied =
            !self.emptying.is_empty() && self.emptying.drain(..).all(|it| it.wait().is_some());
        if has_emptied && let Err(error) = self.shared.files.finish_emptying() {
            pfexec::print_unless_blocked(
                &Message::warning(format!("cannot empty {error}")).to_string(),
            );
        }
    }
}

/// The body of a writer thread.
fn write_all(printouts: &Receiver<Printout>, shared: &Shared) {
    let &Shared { ref style, advice, ref files, ref document, ref on_written } = shared;
    let (stdout, stderr) = (io::stdout(), io::stderr());
    let mut streams = [stdout.as_fd(), stderr.as_fd()].map(stdio::buffered);
    let (mut line_writer, mut files) = (LineWriter::new(style), FileWriter::new(style, files));
    let is_shown = |printout: &Printout| match printout {
        Printout::Output(output, plan) => {
            let has_rank = |it: &RangeSet| it.contains(OutputSource::of(output, plan).local_rank());
            style.shows(output.proc.rank, output.stream) && style.local_ranks.iter().all(has_rank)
        }
        _ => true,
    };
    while let Ok(first) = printouts.recv() {
        let batch = if style.folds { fold::collect_batch(first, printouts) } else { vec![first] };
        let mut folded = style.folds.then(|| fold::fold(batch.iter().filter(|it| is_shown(it))));
        for printout in &batch {
            // When standard output holds the XML document, everything else goes to standard error.
            let stream = if style.xml == Some(None) { Stream::Stderr } else { printout.stream() };
            let file = &mut streams[stream as usize];
            let shown = match (printout, &mut folded) {
                _ if !is_shown(printout) => Ok(()),
                (Printout::Output(output, _), _) if style.xml.is_some() => {
                    document.iter().try_for_each(|it| it.write(output))
                }
                (Printout::EndOfXml, _) => document.iter().try_for_each(xml::Document::end),
                (Printout::Output(output, plan), None) => {
                    line_writer.write(OutputSource::of(output, plan), &output.bytes, file)
                }
                (Printout::Output(output, plan), Some(folded)) => {
                    let source = OutputSource::of(output, plan);
                    let mut lines = folded.next().into_iter().flatten();
                    lines.try_for_each(|line| line_writer.write_folded(&line, source, file))
                }
                _ => messages::write(printout, style, advice, &mut line_writer, file),
            };
            let written = if let Printout::Output(output, plan) = printout {
                files.write(output, plan)
            } else {
                Ok(())
            };
            let result = shown.and_then(|()| file.flush()).and(written);
            on_written(printout.stream(), result.map_err(Into::into));
        }
    }
}
