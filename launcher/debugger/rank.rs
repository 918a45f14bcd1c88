//! The state of one rank's gdb, as its output tells it. This does no I/O.
//!
//! gdb runs in all-stop mode and reads no command while the rank runs. SIGINT to gdb stops the rank.

use std::collections::VecDeque;

use protocol::{GdbEvent, GdbProblem};
use serde_json::Value;

use super::mi::{self, Record};
use super::stack;

/// A longer line is cut into several, and a longer answer is shown before its end.
const MAX_TEXT: usize = 4 << 20;
/// The start of each line that gdb prints for every process, and that tells the user nothing.
const ROUTINE_LINES: [&str; 4] =
    ["Continuing.", "[Thread debugging using", "Using host libthread_db", "[Switching to "];
const EXEC_NOTICE: &str = " is executing new program: ";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// The node has not said yet whether gdb can run.
    #[default]
    Starting,
    Attaching,
    Stopped,
    Running,
    /// The rank has ended, or gdb has left it.
    Ended,
}

/// Why a command was sent, which says what to make of its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Query {
    Console,
    Resume,
    Stack,
    Summary,
    /// The answer is not shown.
    Silent,
}

/// What the session has to do for the rank.
#[derive(Debug)]
pub enum Effect {
    Attach {
        pid: u32,
    },
    Answer(String),
    AskForSummary,
    Interrupt,
    /// gdb has no process any more.
    StopGdb,
}

#[derive(Debug, Default)]
pub struct RankGdb {
    pub state: State,
    pub has_run: bool,
    pub is_shell: bool,
    /// Why gdb could not attach.
    pub problem: Option<GdbProblem>,
    /// The commands that have no result yet, each with its token.
    pub queries: VecDeque<(u32, Query)>,
    unfinished_line: Vec<u8>,
    /// What gdb has said since the last answer.
    text: String,
    /// How many of its lines were there at the last call of [`Self::take_loose_lines`].
    old_lines: usize,
    wants_stop: bool,
    /// There is more than one while gdb follows a fork.
    processes: u32,
    effects: Vec<Effect>,
}

impl RankGdb {
    pub fn handle(&mut self, event: GdbEvent) -> Vec<Effect> {
        match event {
            _ if self.state == State::Ended => {}
            GdbEvent::Started { pid, is_shell } => {
                (self.state, self.is_shell) = (State::Attaching, is_shell);
                self.effects.push(Effect::Attach { pid });
            }
            GdbEvent::Output(bytes) => {
                for piece in bytes.split_inclusive(|&it| it == b'\n') {
                    let line = &mut self.unfinished_line;
                    line.extend(piece);
                    if line.pop_if(|it| *it == b'\n').is_some() || line.len() > MAX_TEXT {
                        let record = mi::parse(&std::mem::take(line));
                        self.handle_record(record);
                    }
                }
            }
            GdbEvent::Ended(result) if self.is_starting() => {
                let last_line = self.text.trim().lines().last().unwrap_or("it has ended at once");
                self.fail(result.err().unwrap_or(GdbProblem::NotStarted(last_line.into())));
            }
            GdbEvent::Ended(Ok(())) => {
                self.text += "\ngdb has ended";
                self.end();
            }
            // The job can be over before gdb has told of its last rank's exit.
            GdbEvent::Ended(Err(_)) => {
                self.note_exit(0);
                self.end();
            }
        }
        std::mem::take(&mut self.effects)
    }

    pub fn is_starting(&self) -> bool {
        matches!(self.state, State::Starting | State::Attaching)
    }

    /// Tells whether gdb is to get SIGINT now. If the rank is only about to run, that comes later.
    pub fn interrupt(&mut self) -> bool {
        let is_about_to_run = self.queries.iter().any(|&(_, query)| query == Query::Resume);
        let is_new = !self.wants_stop;
        self.wants_stop = is_about_to_run || self.state == State::Running;
        match self.state {
            State::Running => is_new,
            // The command may have called a function that blocks.
            _ => matches!(self.queries.front(), Some((_, Query::Console))),
        }
    }

    /// Whether there are lines that should not wait for an answer, such as those of `dprintf`.
    pub fn has_loose_lines(&self) -> bool {
        let is_loose = self.queries.is_empty() || self.text.len() > MAX_TEXT;
        is_loose && !self.is_starting() && self.text.contains('\n')
    }

    /// Unless `takes_all`, lines that are new since the last call stay. They may be the start of the
    /// report of a stop.
    pub fn take_loose_lines(&mut self, takes_all: bool) -> String {
        if !self.has_loose_lines() {
            return String::new();
        }
        let count = if takes_all { usize::MAX } else { self.old_lines };
        let end = self.text.match_indices('\n').take(count).last().map_or(0, |(at, _)| at + 1);
        let lines = self.take_text(end);
        self.old_lines = self.text.matches('\n').count();
        lines
    }

    fn take_text(&mut self, length: usize) -> String {
        let text = String::from_iter(self.text.drain(..length));
        self.old_lines = 0;
        let is_routine = |line: &str| {
            ROUTINE_LINES.iter().any(|it| line.starts_with(it))
                || (line.starts_with("process ") && line.contains(EXEC_NOTICE))
        };
        text.split_inclusive('\n').filter(|line| !is_routine(line)).collect()
    }

    fn handle_record(&mut self, record: Record) {
        match record {
            _ if self.state == State::Ended => {}
            Record::Text(text) => self.text += &text,
            Record::ProcessAdded => self.processes += 1,
            Record::ProcessGone => self.processes = self.processes.saturating_sub(1),
            Record::Error { message, .. } if self.is_starting() => {
                self.fail(attach_problem(message))
            }
            Record::Stopped(_) if self.is_starting() => {
                (self.state, self.text) = (State::Stopped, String::new());
            }
            _ if self.is_starting() => {}
            Record::Running { token } => {
                self.take_query(token);
                if self.state != State::Running && self.wants_stop {
                    self.effects.push(Effect::Interrupt);
                }
                (self.state, self.has_run) = (State::Running, true);
            }
            Record::Stopped(results) => self.handle_stop(&results),
            Record::Done { token, results } => {
                match self.take_query(Some(token)) {
                    Some(Query::Stack) => self.text += &stack::whole(&results["stack"]),
                    Some(Query::Summary) => self.text += &stack::summary(&results["stack"]),
                    Some(Query::Silent) => return self.text.clear(),
                    _ => {}
                }
                self.answer();
            }
            Record::Error { token, message } => {
                self.take_query(Some(token));
                (self.state, self.wants_stop) = (State::Stopped, false);
                // gdb has mostly printed the message as text too.
                if !self.text.contains(&message) {
                    self.text.extend(["\n", &message]);
                }
                self.answer();
            }
            Record::Other => {}
        }
    }

    fn take_query(&mut self, token: Option<u32>) -> Option<Query> {
        let index = self.queries.iter().position(|&(it, _)| Some(it) == token)?;
        self.queries.remove(index).map(|(_, query)| query)
    }

    fn handle_stop(&mut self, results: &Value) {
        let signal = results["signal-name"].as_str().unwrap_or_default();
        let was_wanted = std::mem::take(&mut self.wants_stop);
        self.state = State::Stopped;
        match results["reason"].as_str().unwrap_or_default() {
            "exited" | "exited-normally" => {
                let octal = results["exit-code"].as_str().unwrap_or("0");
                self.note_exit(u32::from_str_radix(octal, 8).unwrap_or_default());
            }
            "exited-signalled" => {
                self.cut_text_from("Program terminated with signal");
                self.text += &format!("killed by {signal}\n");
            }
            // gdb names the innermost function, which is another one in each rank that polls.
            "signal-received" if was_wanted && signal == "SIGINT" => {
                self.cut_text_from("received signal SIGINT");
                return self.effects.push(Effect::AskForSummary);
            }
            _ => {}
        }
        self.answer();
    }

    fn note_exit(&mut self, status: u32) {
        self.cut_text_from("[Inferior ");
        self.text += "\nended";
        self.text.extend((status != 0).then(|| format!(" with status {status}")));
    }

    /// Removes the last line that has these words, and all after it.
    fn cut_text_from(&mut self, words: &str) {
        if let Some(found) = self.text.rfind(words) {
            self.text.truncate(self.text[..found].rfind('\n').map_or(0, |it| it + 1));
        }
    }

    fn answer(&mut self) {
        if self.processes == 0 {
            self.effects.push(Effect::StopGdb);
            return self.end();
        }
        let text = self.take_text(self.text.len());
        self.effects.push(Effect::Answer(text));
    }

    fn end(&mut self) {
        let text = self.take_text(self.text.len());
        self.effects.push(Effect::Answer(text));
        (self.state, self.queries) = (State::Ended, VecDeque::new());
    }

    fn fail(&mut self, problem: GdbProblem) {
        (self.state, self.problem) = (State::Ended, Some(problem));
        self.text.clear();
    }
}

fn attach_problem(message: String) -> GdbProblem {
    if message.contains("Operation not permitted") {
        GdbProblem::Refused(None)
    } else if message.contains("No such process") {
        GdbProblem::RankEnded
    } else {
        GdbProblem::NotStarted(message)
    }
}
