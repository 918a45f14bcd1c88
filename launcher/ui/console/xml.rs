//! `--xml`: the ranks' output as one XML document, with an element for each line.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use protocol::Output;

use super::files::replace;
use super::stdio::Blocking;
use crate::ui::message::with_path;

/// How long the end of the document waits for another thread that is still opening its file.
const OPEN_TIMEOUT: Duration = Duration::from_millis(500);
const OPEN_POLL_INTERVAL: Duration = Duration::from_millis(5);

type Writer = BufWriter<Blocking<File>>;

/// A document that starts when it is first used. All methods may block.
pub struct Document {
    /// `None` stands for standard output.
    path: Option<PathBuf>,
    writer: Mutex<Option<io::Result<Writer>>>,
}

impl Document {
    pub fn new(path: Option<PathBuf>) -> Self {
        Self { path, writer: Mutex::new(None) }
    }

    /// Opens the file now. If that fails, each later write fails.
    pub fn open(&self) {
        self.lock().get_or_insert_with(|| self.start());
    }

    pub fn write(&self, output: &Output) -> io::Result<()> {
        let (name, rank) = (output.stream.name(), output.proc.rank);
        self.append(|writer| {
            String::from_utf8_lossy(&output.bytes).split_inclusive('\n').try_for_each(|line| {
                writeln!(writer, "<{name} rank=\"{rank}\">{}</{name}>", escaped(line))
            })
        })
    }

    /// Writes the closing tag. It does nothing if [`Self::open`] is blocked, so that later messages are
    /// still printed.
    pub fn end(&self) -> io::Result<()> {
        let start = Instant::now();
        while self.writer.try_lock().is_err() {
            if start.elapsed() > OPEN_TIMEOUT {
                return Ok(());
            }
            thread::sleep(OPEN_POLL_INTERVAL);
        }
        self.append(|writer| writeln!(writer, "</mpirun>"))
    }

    fn append(&self, write: impl FnOnce(&mut Writer) -> io::Result<()>) -> io::Result<()> {
        match self.lock().get_or_insert_with(|| self.start()) {
            Ok(writer) => write(writer).and_then(|()| writer.flush()),
            Err(error) => Err(io::Error::other(error.to_string())),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Option<io::Result<Writer>>> {
        self.writer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn start(&self) -> io::Result<Writer> {
        let file = match &self.path {
            Some(path) => replace(path).map_err(|error| with_path(path, error))?,
            None => io::stdout().as_fd().try_clone_to_owned()?.into(),
        };
        let mut writer = BufWriter::new(Blocking(file));
        writeln!(writer, "<mpirun>").map(|()| writer)
    }
}

/// XML has no way to write most control characters, so those are replaced.
fn escaped(text: &str) -> String {
    let letter = |letter: char| match letter {
        '&' => "&amp;".into(),
        '<' => "&lt;".into(),
        '>' => "&gt;".into(),
        '\t' | '\n' | '\r' => format!("&#{:03};", letter as u32),
        ..' ' | '\u{fffe}' | '\u{ffff}' => char::REPLACEMENT_CHARACTER.into(),
        _ => letter.to_string(),
    };
    text.chars().map(letter).collect()
}
