//! prun's standard output and error during a farm, with the progress bar as the last line.

use std::io::{self, Write};
use std::mem;

use console::Term;
use protocol::Stream;

use crate::head::Progress;
use crate::ui::console::Style;
use crate::ui::console::line_writer::LineWriter;
use crate::ui::message::progress;

const CLEAR_TO_END_OF_LINE: &str = "\x1b[K";

pub struct Screen<'a, W> {
    files: [W; 2],
    /// One for each stream, or one for both if they lead to the same file.
    line_writers: Vec<LineWriter<'a>>,
    /// The text of the bar, while the farm has one.
    bar: Option<String>,
    is_bar_visible: bool,
}

impl<'a, W: Write> Screen<'a, W> {
    pub fn new(style: &'a Style, files: [W; 2], is_one_file: bool) -> Self {
        let line_writers =
            (0..if is_one_file { 1 } else { 2 }).map(|_| LineWriter::new(style)).collect();
        Self { files, line_writers, bar: None, is_bar_visible: false }
    }

    /// Erases the bar, lets `write` write to the stream, and flushes it.
    pub fn write(
        &mut self,
        stream: Stream,
        write: impl FnOnce(&mut LineWriter<'a>, &mut W) -> io::Result<()>,
    ) -> io::Result<()> {
        self.erase_bar();
        let index = stream as usize % self.line_writers.len();
        let file = &mut self.files[stream as usize];
        write(&mut self.line_writers[index], file).and_then(|()| file.flush())
    }

    pub fn show_progress(&mut self, progress: &Progress) {
        // Some terminals start a new line when the last column is written.
        let width = usize::from(Term::stderr().size().1).saturating_sub(1);
        self.bar = Some(progress::bar(progress, width));
        self.draw_bar();
    }

    /// Draws the bar again if output has erased it.
    pub fn restore_bar(&mut self) {
        if !self.is_bar_visible {
            self.draw_bar();
        }
    }

    pub fn remove_bar(&mut self) {
        self.bar = None;
        self.erase_bar();
    }

    fn draw_bar(&mut self) {
        let is_in_line = self.line_writers.last().is_some_and(LineWriter::is_in_line);
        if let Some(bar) = self.bar.as_ref().filter(|_| !is_in_line) {
            self.is_bar_visible = true;
            replace_line(&mut self.files[Stream::Stderr as usize], bar);
        }
    }

    fn erase_bar(&mut self) {
        if mem::take(&mut self.is_bar_visible) {
            replace_line(&mut self.files[Stream::Stderr as usize], "");
        }
    }
}

/// An error is ignored, since a bar that cannot be drawn is no reason to end the farm.
fn replace_line(terminal: &mut impl Write, text: &str) {
    _ = write!(terminal, "\r{text}{CLEAR_TO_END_OF_LINE}").and_then(|()| terminal.flush());
}
