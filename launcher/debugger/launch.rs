//! `prun --gdb`: the process that the user started becomes the prompt, and its child launches the job.
//!
//! The child is an ordinary prun whose ranks are held at exec. It is outside the terminal's foreground
//! group, so Ctrl-C does not reach it, and it is killed if the prompt is.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::time::Duration;
use std::{process, thread};

use nix::sys::signal::Signal::{self, SIGALRM, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU};
use nix::sys::signal::kill;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;

use super::connection::ask;
use super::events::{Event, Events};
use super::input;
use super::prompt::{Outcome, Prompt, Target};
use super::screen::Screen;
use crate::head::control::Request;
use crate::setup::{Launch, timer};
use crate::socket::{Address, Kind};
use crate::status;
use crate::ui::message::Message;

/// The wait before looking again for the child's socket.
const RETRY_DELAY: Duration = Duration::from_millis(20);
const READ_SIZE: usize = 64 << 10;

/// Returns in the process that is to launch the job. Without `--gdb`, that is this one.
pub fn split_off_prompt(mut launch: Launch) -> Launch {
    let Some(debugger) = launch.debugger.take() else { return launch };
    // The timer has a thread, which a fork would lose.
    timer::stop();
    let result = match pfexec::fork_into_background(input::has_editor()) {
        Ok(None) => {
            timer::start(launch.request.policy.timeout);
            return launch;
        }
        Ok(Some((child, output))) => {
            drop(launch);
            run(child, output, debugger)
        }
        Err(error) => Err(error),
    };
    match result {
        Ok(status) => process::exit(status.into()),
        Err(error) => {
            Message::error(format!("cannot start the prompt: {error}")).exit(status::SYSTEM)
        }
    }
}

/// The child, as far as its events have told.
struct Launcher {
    pid: Pid,
    screen: Screen,
    status: Option<u8>,
    /// Somebody else has sent SIGTERM, so its status is not that of a clean end.
    was_terminated: bool,
}

impl Launcher {
    fn handle(&mut self, event: Event) {
        match event {
            Event::Output(bytes) => _ = self.screen.write(&bytes),
            Event::Exited(status) => self.status = Some(status),
            Event::Signal(signal) => {
                self.was_terminated |= signal == SIGTERM;
                self.signal(signal)
            }
            _ => {}
        }
    }

    fn signal(&self, signal: Signal) {
        if self.status.is_none() {
            _ = kill(self.pid, signal);
        }
    }
}

fn run(pid: Pid, output: Option<PipeReader>, debugger: Vec<OsString>) -> io::Result<u8> {
    let (events, screen) = (Events::new(&[SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU])?, Screen::default());
    events.add_source(move |send| follow(pid, output, send))?;
    events.add_source(move |send| await_hold(pid, send))?;
    let mut launcher =
        Launcher { pid, screen: screen.clone(), status: None, was_terminated: false };
    let mut outcome = Outcome::NoRankLeft;
    let status = loop {
        if let Some(status) = launcher.status {
            break status;
        }
        match events.next(None) {
            Some(Event::Held(job, overview)) => {
                let ranks = (0..overview.jobs.first().map_or(0, |it| it.size)).into();
                let target = Target { job, ranks, debugger: debugger.clone(), is_held: true };
                let launch = &mut |event| launcher.handle(event);
                outcome = Prompt { events: &events, screen: &screen, launch: Some(launch) }
                    .run(target)?;
                if !matches!(outcome, Outcome::NoRankLeft) {
                    launcher.signal(SIGTERM);
                }
            }
            event => event.into_iter().for_each(|event| launcher.handle(event)),
        }
    };
    Ok(match outcome {
        _ if launcher.was_terminated || status != pfexec::Signal::TERM.status() => status,
        Outcome::Quit => 0,
        Outcome::Failed(own) => own,
        Outcome::NoRankLeft => status,
    })
}

/// Passes on the child's output, and then its exit.
fn follow(child: Pid, output: Option<PipeReader>, send: &dyn Fn(Event)) {
    if let Some(mut output) = output.map(|it| BufReader::with_capacity(READ_SIZE, it)) {
        while let Ok(piece @ [_, ..]) = output.fill_buf() {
            let mut piece = piece.to_vec();
            output.consume(piece.len());
            // After a full pipe, the rest of the line is on its way.
            if piece.len() > READ_SIZE / 2 && !piece.ends_with(b"\n") {
                _ = output.by_ref().take(READ_SIZE as u64).read_until(b'\n', &mut piece);
            }
            send(Event::Output(piece));
        }
    }
    send(Event::Exited(match waitpid(child, None) {
        Ok(WaitStatus::Exited(_, code)) => code as u8,
        Ok(WaitStatus::Signaled(_, signal, _)) => 128 + signal as u8,
        _ => status::SYSTEM,
    }));
}

/// If the launch fails, there is no event, and the child has said why.
fn await_hold(child: Pid, send: &dyn Fn(Event)) {
    let is_childs = |it: &Address| it.pid == child.as_raw() as u32 && it.connect().is_ok();
    let job = loop {
        match Address::find(Kind::Job).into_iter().find(is_childs) {
            Some(job) => break job,
            None => thread::sleep(RETRY_DELAY),
        }
    };
    if let Ok(overview) = ask(&job, Request::AwaitStart { restarts: 0 }, None) {
        send(Event::Held(job, overview.into()));
    }
}
