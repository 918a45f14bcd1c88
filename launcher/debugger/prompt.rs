//! The merged gdb prompt: the I/O of a [`Session`], for `prun --gdb` and `prun-ctl debug`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::time::Instant;

use nix::sys::signal::Signal;
use protocol::GdbCommand;
use rmaps::RangeSet;

use super::connection::{Gdbs, ask, explain};
use super::events::{Event, Events, Input};
use super::input::Commands;
use super::screen::Screen;
use super::session::{Action, Ending, Mode, Session};
use crate::head::control::Request;
use crate::socket::Address;
use crate::status;
use crate::ui::message::{Message, shorten};

/// Each rank has a gdb, which takes tens of megabytes on its node.
const MAX_RANKS: usize = 4096;
/// What each gdb does first. Libraries are not loaded yet when a launch stops, so breakpoints in
/// them must stay pending. SIGCONT is how prun releases a held rank.
const SETTINGS: [&str; 5] = [
    "set breakpoint pending on",
    "set confirm off",
    "set print thread-events off",
    "set width unlimited",
    "handle SIGCONT nostop noprint",
];

/// What is to be debugged.
pub struct Target {
    pub job: Address,
    pub ranks: RangeSet,
    /// gdb's name, and the user's options for it.
    pub debugger: Vec<OsString>,
    pub is_held: bool,
}

pub(super) enum Outcome {
    Quit,
    NoRankLeft,
    /// The message has been shown. Holds the exit status.
    Failed(u8),
}

pub(super) struct Prompt<'a> {
    pub events: &'a Events,
    pub screen: &'a Screen,
    /// If the job was launched for the prompt, this takes its events, and all signals but SIGINT.
    pub launch: Option<&'a mut dyn FnMut(Event)>,
}

/// `prun-ctl debug`. Returns the exit status.
pub fn debug_running_job(target: Target) -> io::Result<u8> {
    let (events, screen) = (Events::new(&[])?, Screen::default());
    Ok(match (Prompt { events: &events, screen: &screen, launch: None }).run(target)? {
        Outcome::Quit | Outcome::NoRankLeft => 0,
        Outcome::Failed(status) => status,
    })
}

impl Prompt<'_> {
    pub fn run(mut self, target: Target) -> io::Result<Outcome> {
        let Target { job, ranks, debugger: mut words, is_held } = target;
        if ranks.iter().nth(MAX_RANKS).is_some() {
            let message = Message::error(format!("one prompt debugs at most {MAX_RANKS} ranks"))
                .hint(
                    "choose some with prun-ctl debug --ranks; --stop-on-exec holds a job for that",
                );
            self.screen.write_error(message);
            return Ok(Outcome::Failed(status::USAGE));
        }
        words.extend(["--quiet", "--interpreter=mi"].map(Into::into));
        words.extend(SETTINGS.into_iter().flat_map(|it| ["-ex", it]).map(Into::into));
        let (is_launch, is_interactive) = (self.launch.is_some(), io::stdin().is_terminal());
        let mut session = Session::new(&ranks, Mode { is_launch, is_interactive });
        let command = GdbCommand { words, terminal: None, attaches: false };
        let mut gdbs = Gdbs::start(&job, ranks, command, self.events)?;
        let mut commands = Commands::start(self.events, self.screen)?;
        let mut failure = None;
        loop {
            let (event, now) = (self.events.next(session.poll_timeout()), Instant::now());
            if let Some(Event::Typed(_)) = event {
                commands.note_answer();
            }
            match (event, &mut self.launch) {
                (None, _) => {}
                (Some(Event::Gdb(rank, event)), _) => session.handle_gdb(rank, event, now),
                (Some(Event::Closed), _) => session.handle_closed(now),
                (Some(Event::Signal(Signal::SIGINT) | Event::Typed(Input::CtrlC)), _) => {
                    session.handle_interrupt(now)
                }
                (Some(Event::Typed(Input::Bytes(line))), _) => {
                    session.handle_line(&String::from_utf8_lossy(&line), now)
                }
                (Some(Event::Typed(Input::End)), _) => session.quit(),
                (Some(Event::Typed(Input::Failed(error))), _) => {
                    self.screen
                        .write_error(Message::error(format!("cannot read a command: {error}")));
                    failure = Some(status::USAGE);
                    session.quit();
                }
                (Some(event), Some(launch)) => launch(event),
                (Some(Event::Signal(signal)), None) => {
                    failure = Some(128 + signal as u8);
                    session.quit();
                }
                (Some(_), None) => {}
            }
            session.advance(now);
            while let Some(action) = session.poll_action() {
                match action {
                    Action::Order(ranks, order) => gdbs.order(ranks, order),
                    Action::Attached { shells } => {
                        if is_held {
                            // If this fails, the job has ended, and the connection closes.
                            _ = ask(&job, Request::Release, None);
                        }
                        if is_launch && !shells.is_empty() {
                            self.screen.write_error(about_shells(&shells));
                        }
                    }
                    Action::Show(text) => {
                        if let Err(error) = self.screen.write(text.as_bytes()) {
                            failure.get_or_insert_with(|| self.report_lost_output(&error));
                            session.quit();
                            session.advance(now);
                        }
                    }
                    Action::Refuse(reason) => self.screen.write_error(Message::error(reason)),
                    Action::Read(prompt) => commands.request(prompt),
                    Action::End(ending) => {
                        return Ok(
                            failure.map_or_else(|| self.finish(&job, ending), Outcome::Failed)
                        );
                    }
                }
            }
        }
    }

    fn finish(&self, job: &Address, ending: Ending) -> Outcome {
        match ending {
            Ending::Quit => Outcome::Quit,
            Ending::NoRankLeft => {
                if self.launch.is_none() {
                    self.screen.write_error(Message::note("no rank is left to debug"));
                }
                Outcome::NoRankLeft
            }
            Ending::NotAttached(problems) => {
                for (problem, ranks) in &problems {
                    self.screen.write_error(explain(job, problem, ranks));
                }
                Outcome::Failed(status::SYSTEM)
            }
        }
    }

    /// Returns the exit status.
    fn report_lost_output(&self, error: &io::Error) -> u8 {
        if error.kind() == io::ErrorKind::BrokenPipe {
            return pfexec::Signal::PIPE.status();
        }
        self.screen.write_error(Message::error(format!("cannot write gdb's answers: {error}")));
        status::SYSTEM
    }
}

fn about_shells(ranks: &RangeSet) -> Message {
    Message::warning(
        "gdb is attached to a shell, and follows only a program that the shell starts with exec",
    )
    .detail("ranks", shorten(ranks.to_string()))
    .hint("put exec before the program, or start the job without --gdb and use prun-ctl debug")
}
