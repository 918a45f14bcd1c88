//! Where the ranks' output and prun's own words go: standard output, standard error and files.

mod files;
mod fold;
mod pattern;
mod screen;
pub mod stdio;
mod xml;

use std::io::{self, BufWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use nix::sys::stat::fstat;
use protocol::{Plan, Stream};
use rmaps::RangeSet;

pub use self::files::replace;
use self::files::{Claims, Files};
pub use self::pattern::Pattern;
use self::screen::Screen;
use self::stdio::{Blocking, LazyThread, NoThread};
use crate::head::{Printout, Record};
use crate::message::{Advice, Message};
use crate::{display, plog, report};

const BUFFER: usize = 64 << 10;

/// What the output options ask for. Arrays are by [`Stream`].
#[derive(Clone, Debug, Default)]
pub struct Style {
    pub tag: Option<Pattern>,
    pub timestamps: bool,
    pub folds: bool,
    pub merges: bool,
    /// The only ranks that are shown. Files get all.
    pub ranks: Option<RangeSet>,
    pub files: [Option<Pattern>; 2],
    /// What goes to files is not shown too.
    pub hides: [bool; 2],
    pub is_quiet: bool,
    /// All output goes into an XML document: in this file, or else on standard output.
    pub xml: Option<Option<PathBuf>>,
}

/// Writes a line for `--report-pid` or `--report-uri`. `-` is standard output, and `+` standard error.
pub fn announce(path: &Path, text: &str) -> io::Result<()> {
    let line = format!("{text}\n");
    let written = match path.to_str() {
        Some("-") => io::stdout().write_all(line.as_bytes()),
        Some("+") => io::stderr().write_all(line.as_bytes()),
        _ => replace(path).and_then(|mut file| file.write_all(line.as_bytes())),
    };
    written.map_err(|error| crate::message::naming(path, error))
}

/// Told of each printout, in order, once it is written.
type Receipt = Arc<dyn Fn(Stream, io::Result<()>) + Send + Sync>;

pub struct Console {
    /// One for each stream. Streams that lead to one file share one, or their lines could mix.
    writers: Vec<LazyThread<Printout>>,
    style: Style,
    advice: Advice,
    claims: Claims,
    receipt: Receipt,
    has_lost_stderr: bool,
}

impl Console {
    pub fn new(
        style: Style,
        advice: Advice,
        receipt: impl Fn(Stream, io::Result<()>) + Send + Sync + 'static,
    ) -> Self {
        let receipt: Receipt = Arc::new(receipt);
        let identity = |file: BorrowedFd<'_>| fstat(file).map(|found| (found.st_dev, found.st_ino));
        let is_one_file = identity(io::stdout().as_fd()) == identity(io::stderr().as_fd());
        let files = if is_one_file || style.xml.is_some() { 1 } else { 2 };
        let writer = |_| {
            let (style, receipt) = (style.clone(), receipt.clone());
            LazyThread::new(move |printouts| write_all(&printouts, &style, advice, &receipt))
        };
        Self {
            writers: (0..files).map(writer).collect(),
            style,
            advice,
            claims: Claims::default(),
            receipt,
            has_lost_stderr: false,
        }
    }

    pub fn open(&mut self, plan: &Plan) -> io::Result<()> {
        self.claims.add(&self.style, plan)
    }

    pub fn empty_files(&mut self) -> io::Result<()> {
        self.claims.empty()
    }

    pub fn print(&mut self, printout: Printout) {
        let stream = printout.stream();
        let index = stream as usize % self.writers.len();
        let Err(error) = self.writers[index].send(printout) else { return };
        // Without its thread the output is lost, but the user must still hear why.
        if let NoThread(Printout::Failure(failure)) = &error {
            Message::failure(failure, self.advice).print();
            return (self.receipt)(stream, Ok(()));
        }
        // The head prints no more to a stream that has failed, not even its message about that.
        if stream == Stream::Stderr && !std::mem::replace(&mut self.has_lost_stderr, true) {
            Message::error(&error).print();
        }
        (self.receipt)(stream, Err(io::Error::other(error.to_string())));
    }
}

fn write_all(printouts: &Receiver<Printout>, style: &Style, advice: Advice, receipt: &Receipt) {
    let (stdout, stderr) = (io::stdout(), io::stderr());
    let mut streams = [stdout.as_fd(), stderr.as_fd()]
        .map(|file| BufWriter::with_capacity(BUFFER, Blocking(file)));
    let (mut screen, mut files) = (Screen::new(style), Files::new(style));
    let is_shown = |printout: &Printout| match printout {
        Printout::Output(output, _) => {
            let is_filed = style.files[output.stream as usize].is_some()
                && style.hides[output.stream as usize];
            !is_filed && style.ranks.as_ref().is_none_or(|ranks| ranks.contains(output.proc.rank.0))
        }
        Printout::Warning(..) | Printout::Record(Record { is_alert: true, .. }) => !style.is_quiet,
        _ => true,
    };
    let mut document = style.xml.as_ref().map(|path| xml::Document::start(path.as_deref()));
    let mut in_document = |write: &dyn Fn(&mut xml::Document) -> io::Result<()>| match &mut document
    {
        Some(Ok(document)) => write(document),
        Some(Err(error)) => Err(io::Error::other(error.to_string())),
        None => Ok(()),
    };
    while let Ok(first) = printouts.recv() {
        let batch = if style.folds { fold::gather(first, printouts) } else { vec![first] };
        let mut folded = style.folds.then(|| fold::fold(batch.iter().filter(|it| is_shown(it))));
        for printout in &batch {
            // Nothing else may go where the document does.
            let stream = if style.xml == Some(None) { Stream::Stderr } else { printout.stream() };
            let file = &mut streams[stream as usize];
            let shown = match (printout, &mut folded) {
                _ if !is_shown(printout) => Ok(()),
                (Printout::Output(output, _), _) if style.xml.is_some() => {
                    in_document(&|document| document.write(output))
                }
                (Printout::EndOfXml, _) => in_document(&xml::Document::end),
                (Printout::Output(output, plan), None) => screen.write(output, plan, file),
                (Printout::Output(output, plan), Some(folded)) => folded
                    .next()
                    .into_iter()
                    .flatten()
                    .try_for_each(|line| screen.write_folded(&line, output, plan, file)),
                (Printout::Warning(warning, hosts), _) => {
                    screen.interject(&Message::about_hosts(warning, hosts), file)
                }
                (Printout::Failure(failure), _) => {
                    screen.interject(&Message::failure(failure, advice), file)
                }
                (Printout::Record(record), _) => screen.interject(
                    &String::from_iter(plog::lines(record).map(|line| line + "\n")),
                    file,
                ),
                (Printout::Default(setting, host), _) => {
                    screen.interject(&Message::note(format!("default on {host}: {setting}")), file)
                }
                (Printout::Timing(account), _) => {
                    screen.interject(&display::account::timing(account), file)
                }
                (Printout::Usage(account), _) => {
                    screen.interject(&display::account::usage(account), file)
                }
                (Printout::Statuses(account), _) => {
                    screen.interject(&display::account::statuses(account), file)
                }
                (Printout::Report(account), _) => {
                    screen.close_line(file).and_then(|()| report::write(account, advice, file))
                }
                (Printout::View(view, placed), _) => display::show(*view, placed, file),
            };
            let filed = if let Printout::Output(output, plan) = printout {
                files.write(output, plan)
            } else {
                Ok(())
            };
            receipt(printout.stream(), shown.and_then(|()| file.flush()).and(filed));
        }
    }
}
