//! Writing answers and the job's output above the line that the user is editing.
//!
//! rustyline's own printer is not used: with it, pasted text shows only at the next key.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustyline::highlight::{CmdKind, Highlighter};

#[derive(Clone, Default)]
pub struct Screen(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    prompt: String,
    /// While a line is edited: its text before the cursor, and after it.
    line: Option<(String, String)>,
    /// The last output did not end with a newline.
    is_in_a_line: bool,
}

impl Screen {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self, text: &[u8]) -> io::Result<()> {
        self.lock().write(text, &mut io::stdout())
    }

    pub fn write_error(&self, text: impl ToString) {
        _ = self.lock().write(text.to_string().as_bytes(), &mut io::stderr());
    }

    pub fn begin_editing(&self, prompt: &str) {
        let mut state = self.lock();
        state.prompt = prompt.to_owned();
        if std::mem::take(&mut state.is_in_a_line) {
            _ = write_now(&mut io::stdout(), b"\n");
        }
    }

    pub fn end_editing(&self) {
        self.lock().line = None;
    }

    /// Takes the prompt off the screen, if it is there.
    pub fn erase_prompt(&self) {
        let mut state = self.lock();
        _ = state.erase();
        state.line = None;
    }
}

impl State {
    fn write(&mut self, text: &[u8], stream: &mut impl Write) -> io::Result<()> {
        self.erase()?;
        write_now(stream, text)?;
        self.is_in_a_line = !text.ends_with(b"\n");
        let Some((before, after)) = &self.line else { return Ok(()) };
        let newline = if std::mem::take(&mut self.is_in_a_line) { "\n" } else { "" };
        // The two escapes save and restore the cursor.
        let line = format!("{newline}{}{before}\x1b7{after}\x1b8", self.prompt);
        write_now(&mut io::stdout(), line.as_bytes())
    }

    fn erase(&self) -> io::Result<()> {
        let Some((before, _)) = &self.line else { return Ok(()) };
        let columns = usize::from(console::Term::stdout().size().1).max(1);
        let rows = (self.prompt.len() + console::measure_text_width(before)) / columns;
        write_now(&mut io::stdout(), format!("\r{}\x1b[J", "\x1b[A".repeat(rows)).as_bytes())
    }
}

fn write_now(stream: &mut impl Write, text: &[u8]) -> io::Result<()> {
    stream.write_all(text).and_then(|()| stream.flush())
}

/// rustyline calls this at each change of the line or the cursor, and a last time when the line is done.
impl Highlighter for Screen {
    fn highlight_char(&self, line: &str, cursor: usize, kind: CmdKind) -> bool {
        let halves = line.split_at_checked(cursor).filter(|_| kind != CmdKind::ForcedRefresh);
        self.lock().line = halves.map(|(before, after)| (before.into(), after.into()));
        false
    }
}

impl rustyline::completion::Completer for Screen {
    type Candidate = String;
}

impl rustyline::hint::Hinter for Screen {
    type Hint = String;
}

impl rustyline::validate::Validator for Screen {}

impl rustyline::Helper for Screen {}
