//! The writer thread of a task farm: the tasks' output, the task log, the progress bar and the summary.
//!
//! A try's output is held in the `spool` until the try ends, unless tags let it be printed at once.
//! Its record goes to the log after that, so `--resume` runs a task again if its output was lost.

mod files;
mod order;
mod screen;
mod spool;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::SystemTime;

use nix::libc::{S_IFIFO, S_IFMT};
use nix::sys::stat::fstat;
use protocol::{Stream, Template};

use self::files::TaskFiles;
use self::order::Order;
use self::screen::Screen;
use self::spool::{Held, Spool};
use super::line_writer::LineWriter;
use super::pattern::OutputSource;
use super::{OnWritten, Pattern, Style, UnwrittenFailures, lock, messages, stdio};
use crate::head::{
    Cause, Failure, FarmReport, Printout, Summary, TaskOutput, TryId, TryOutcome, TryRecord,
    WriteError,
};
use crate::ui::message::{Advice, TaskSummary};

/// What a farm's console needs besides the [`Style`].
pub struct FarmOutput {
    pub template: Arc<Template>,
    /// The name of the file that the tasks come from, for messages.
    pub source_name: Option<String>,
    pub keeps_order: bool,
    pub spool_directory: PathBuf,
    pub log: Option<Box<dyn TryLog>>,
    /// When prun started. The times in a record count from then.
    pub began: SystemTime,
}

/// The task log. Its errors are shown as they are, so they must name the file.
pub trait TryLog: Send {
    fn write(
        &mut self,
        record: &TryRecord,
        template: &Template,
        began: SystemTime,
    ) -> io::Result<()>;

    fn flush(&mut self) -> io::Result<()>;
}

/// The body of the thread.
pub(super) fn write_all(
    printouts: &Receiver<Printout>,
    mut style: Style,
    advice: Advice,
    options: FarmOutput,
    failures: &UnwrittenFailures,
    on_written: &OnWritten,
) {
    style.tag = style.tag.map(Pattern::for_tasks);
    let (stdout, stderr) = (io::stdout(), io::stderr());
    let files = [stdout.as_fd(), stderr.as_fd()].map(stdio::buffered);
    let screen = Screen::new(&style, files, stdio::is_one_file());
    // A pipe's reader, such as tee, may be about to print on the terminal. The bar then stays away
    // until the next report of progress.
    let is_piped = fstat(stdout.as_fd()).is_ok_and(|it| it.st_mode & S_IFMT == S_IFIFO);
    let mut writer = FarmWriter::new(&style, advice, options, screen);
    writer.unwritten_failures = failures.clone();
    writer.run(printouts, !is_piped, on_written);
}

struct FarmWriter<'a, W> {
    style: &'a Style,
    advice: Advice,
    screen: Screen<'a, W>,
    files: TaskFiles<'a>,
    spool: Spool,
    /// The running tries that have output, by [`Stream`]. Tags and times are added as output comes.
    running: BTreeMap<TryId, [(LineWriter<'a>, Held); 2]>,
    order: Option<Order>,
    summary: TaskSummary,
    /// It is dropped at its first error.
    log: Option<Box<dyn TryLog>>,
    template: Arc<Template>,
    began: SystemTime,
    /// Why output was lost, if any was. From then on no try is logged as succeeded.
    loss: Option<Cause>,
    /// The errors that the head has not been told yet.
    errors: Vec<WriteError>,
    unwritten_failures: UnwrittenFailures,
}

impl<'a, W: Write> FarmWriter<'a, W> {
    fn new(style: &'a Style, advice: Advice, options: FarmOutput, screen: Screen<'a, W>) -> Self {
        let FarmOutput { template, source_name, keeps_order, spool_directory, log, began } =
            options;
        Self {
            style,
            advice,
            screen,
            files: TaskFiles::new(style),
            spool: Spool::new(spool_directory),
            running: BTreeMap::new(),
            order: keeps_order.then(Order::default),
            summary: TaskSummary::new(template.clone(), source_name, log.is_some()),
            log,
            template,
            began,
            loss: None,
            errors: Vec::new(),
            unwritten_failures: Arc::default(),
        }
    }

    fn run(
        &mut self,
        printouts: &Receiver<Printout>,
        restores_bar: bool,
        on_written: impl Fn(Stream, Result<(), WriteError>),
    ) {
        let mut next = None;
        while let Some(printout) = next.or_else(|| printouts.recv().ok()) {
            let stream = printout.stream();
            if let Printout::Failure(_) = printout {
                lock(&self.unwritten_failures).pop_front();
            }
            let result = self.write(printout);
            next = printouts.try_recv().ok();
            if next.is_none() {
                self.flush_log();
                if restores_bar {
                    self.screen.restore_bar();
                }
            }
            on_written(stream, self.answer(result));
        }
    }

    /// Fails only if prun's own text cannot be written. Other errors are kept for [`Self::answer`].
    fn write(&mut self, printout: Printout) -> io::Result<()> {
        let (style, advice, stream) = (self.style, self.advice, printout.stream());
        match printout {
            Printout::Farm(FarmReport::Output(output)) => {
                let result = self.files.write(&output).and(self.show_or_hold(&output));
                self.check(stream, result);
            }
            Printout::Farm(FarmReport::Ended(record)) => self.end_try(*record),
            Printout::Farm(FarmReport::Progress(_)) if style.is_quiet => {}
            Printout::Farm(FarmReport::Progress(progress)) => self.screen.show_progress(&progress),
            Printout::Farm(FarmReport::Summary(summary)) => return self.end_farm(&summary),
            _ => {
                let result = self.screen.write(stream, |line_writer, file| {
                    messages::write(&printout, style, advice, line_writer, file)
                });
                // After this error, the head drops the tasks' output to that stream.
                return result.inspect_err(|error| _ = self.record_loss(stream, error));
            }
        }
        Ok(())
    }

    /// The answer to a printout for which [`Self::write`] gave `result`.
    fn answer(&mut self, result: io::Result<()>) -> Result<(), WriteError> {
        result?;
        if self.errors.is_empty() { Ok(()) } else { Err(self.errors.remove(0)) }
    }

    fn show_or_hold(&mut self, output: &TaskOutput) -> io::Result<()> {
        let (style, source) = (self.style, OutputSource::of_task(output));
        if output.bytes.is_empty() || !style.shows(source.rank, source.stream) {
            return Ok(());
        }
        if style.tag.is_some() && self.order.is_none() {
            return self
                .screen
                .write(source.stream, |it, file| it.write(source, &output.bytes, file));
        }
        let new = || [(); 2].map(|()| (LineWriter::new(style), Held::default()));
        let streams = self.running.entry(output.id).or_insert_with(new);
        let (line_writer, held) = &mut streams[source.stream as usize];
        let mut bytes = Vec::new();
        line_writer.write(source, &output.bytes, &mut bytes)?;
        self.spool.push(held, &bytes)
    }

    fn end_try(&mut self, mut record: TryRecord) {
        self.files.close(record.id);
        self.end_output(record.id);
        if let Some(order) = self.order.as_mut().filter(|_| record.is_last) {
            order.finish(record.id.position);
            self.print_due();
        }
        self.summary.add(&record);
        if let (Some(cause), TryOutcome::Succeeded) = (&self.loss, record.outcome) {
            record.outcome = TryOutcome::Interrupted;
            record.failure = Some(Failure::of(cause.clone()));
        }
        let written = self.log.as_mut().map(|log| log.write(&record, &self.template, self.began));
        self.check_log(written);
    }

    /// Prints the output of a try, or stores it until its turn comes.
    fn end_output(&mut self, id: TryId) {
        let Some([(_, stdout), (_, stderr)]) = self.running.remove(&id) else { return };
        for (stream, held) in [(Stream::Stdout, stdout), (Stream::Stderr, stderr)] {
            let result = match &mut self.order {
                _ if held.is_empty() => Ok(()),
                Some(order) if !order.is_due(id.position) => {
                    self.spool.store(held).map(|stored| order.hold(id, stream, stored))
                }
                _ => self.print(stream, held),
            };
            self.check(stream, result);
        }
    }

    fn print_due(&mut self) {
        while let Some((stream, stored)) = self.order.as_mut().and_then(Order::pop_due) {
            let result = self.print(stream, stored.into());
            self.check(stream, result);
        }
    }

    fn print(&mut self, stream: Stream, held: Held) -> io::Result<()> {
        self.screen.write(stream, |line_writer, file| {
            if self.style.tag.is_some() || self.style.timestamps {
                line_writer.close_line(file)?;
            }
            self.spool.drain(held, |bytes| line_writer.copy(bytes, file))
        })
    }

    fn end_farm(&mut self, summary: &Summary) -> io::Result<()> {
        self.flush_log();
        self.screen.remove_bar();
        while let Some(&id) = self.running.keys().next() {
            self.end_output(id);
        }
        self.order.iter_mut().for_each(Order::finish_all);
        self.print_due();
        let messages = self.summary.messages(summary, self.advice, self.style.is_quiet);
        self.screen.write(Stream::Stderr, |line_writer, file| {
            messages.iter().try_for_each(|message| line_writer.write_message(message, file))
        })
    }

    /// Takes the result of writing or holding a task's output. Only the first error is reported.
    fn check(&mut self, stream: Stream, result: io::Result<()>) {
        if let Err(error) = result
            && self.record_loss(stream, &error)
        {
            self.errors.push(WriteError::TaskOutput(stream, Box::new(error.into())));
        }
    }

    /// Returns whether this is the first loss.
    fn record_loss(&mut self, stream: Stream, error: &io::Error) -> bool {
        self.loss.replace(Cause::Unwritable(stream, error.to_string())).is_none()
    }

    fn flush_log(&mut self) {
        let flushed = self.log.as_mut().map(|log| log.flush());
        self.check_log(flushed);
    }

    fn check_log(&mut self, result: Option<io::Result<()>>) {
        if let Some(Err(error)) = result {
            self.log = None;
            self.errors.push(WriteError::TaskLog(error.to_string()));
        }
    }
}
