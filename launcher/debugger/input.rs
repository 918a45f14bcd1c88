//! Reading commands, one at each request: with a line editor in a terminal, and plainly otherwise.

use std::io::{self, BufRead, IsTerminal, Read};
use std::sync::mpsc::{self, Sender};

use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use rustyline::error::ReadlineError;
use rustyline::history::MemHistory;
use rustyline::{ColorMode, Config, Editor};

use super::command;
use super::events::{Event, Events, Input, take_ctrl_z};
use super::screen::Screen;

const MAX_LINE_KIB: usize = 64;

pub struct Commands {
    prompts: Sender<String>,
    is_reading: bool,
    screen: Screen,
    /// The terminal's modes from before the editor changed them.
    modes: Option<Termios>,
}

pub fn has_editor() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

impl Commands {
    pub fn start(events: &Events, screen: &Screen) -> io::Result<Self> {
        let (prompts, requests) = mpsc::channel::<String>();
        let editor = has_editor().then(|| new_editor(screen)).transpose();
        let mut editor = editor.map_err(io::Error::other)?;
        let modes = editor.as_ref().and_then(|_| tcgetattr(io::stdin()).ok());
        let shared = screen.clone();
        events.add_source(move |send| {
            take_ctrl_z(true);
            let mut last_line = String::new();
            for prompt in requests {
                send(Event::Typed(match &mut editor {
                    Some(editor) => edit(editor, &shared, &prompt, &mut last_line),
                    None => read_plainly(&shared, &prompt),
                }));
            }
        })?;
        take_ctrl_z(false);
        Ok(Self { prompts, is_reading: false, screen: screen.clone(), modes })
    }

    /// The answer is an [`Event::Typed`].
    pub fn request(&mut self, prompt: String) {
        if !std::mem::replace(&mut self.is_reading, true) {
            _ = self.prompts.send(prompt);
        }
    }

    pub fn note_answer(&mut self) {
        self.is_reading = false;
    }
}

/// The job may end while a line is edited. The editor's thread cannot be told so.
impl Drop for Commands {
    fn drop(&mut self) {
        take_ctrl_z(true);
        if let Some(modes) = self.modes.as_ref().filter(|_| self.is_reading) {
            self.screen.erase_prompt();
            _ = tcsetattr(io::stdin(), SetArg::TCSANOW, modes);
        }
    }
}

fn new_editor(screen: &Screen) -> rustyline::Result<Editor<Screen, MemHistory>> {
    // Without colours, rustyline would not tell the screen about the line.
    let config = Config::builder().color_mode(ColorMode::Forced);
    let config = config.auto_add_history(true).bracketed_paste(false).build();
    let mut editor = Editor::with_history(config, MemHistory::new())?;
    editor.set_helper(Some(screen.clone()));
    Ok(editor)
}

fn edit(
    editor: &mut Editor<Screen, MemHistory>,
    screen: &Screen,
    prompt: &str,
    last_line: &mut String,
) -> Input {
    screen.begin_editing(prompt);
    let result = editor.readline(prompt);
    screen.end_editing();
    match result {
        Ok(line) => {
            if !line.is_empty() || !command::repeats(last_line) {
                *last_line = line;
            }
            Input::Bytes(last_line.clone().into())
        }
        Err(ReadlineError::Interrupted) => Input::CtrlC,
        Err(ReadlineError::Eof) => Input::End,
        Err(error) => Input::Failed(io::Error::other(error)),
    }
}

fn read_plainly(screen: &Screen, prompt: &str) -> Input {
    if io::stdin().is_terminal() {
        screen.write_error(prompt);
    }
    let (mut line, limit) = (Vec::new(), MAX_LINE_KIB << 10);
    match io::stdin().lock().take(limit as u64 + 1).read_until(b'\n', &mut line) {
        Ok(0) => Input::End,
        Ok(length) if length > limit => {
            Input::Failed(io::Error::other(format!("a line is past the cap of {MAX_LINE_KIB} KiB")))
        }
        Ok(_) => Input::Bytes(line),
        Err(error) => Input::Failed(error),
    }
}
