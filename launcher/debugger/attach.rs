//! `prun-ctl attach`: gdb's own prompt for one rank. gdb runs on the rank's node, and this process
//! carries the keys there and the output back.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::{env, process};

use nix::sys::signal::Signal::{SIGCONT, SIGINT, SIGWINCH};
use pfexec::stdio::TerminalSize;
use pfexec::{Keys, RawInput};
use protocol::{GdbCommand, GdbEvent, GdbOrder, Typed};

use super::connection::{Gdbs, explain};
use super::events::{Event, Events, Input};
use super::prompt::Target;
use super::screen::Screen;
use crate::status;
use crate::ui::message::Message;

const READ_SIZE: usize = 16 << 10;

/// Returns the exit status.
pub fn run(Target { job, ranks, debugger: mut words, is_held }: Target) -> io::Result<u8> {
    let (events, screen) = (Events::new(&[SIGWINCH, SIGCONT])?, Screen::default());
    if is_held {
        Message::note("the job is held, and the other ranks stay so")
            .hint(format!("prun-ctl release {} lets them run", job.pid))
            .print();
    }
    let size = || TerminalSize::of(io::stdin());
    let terminal = size().map(|size| (size, env::var_os("TERM").unwrap_or("dumb".into())));
    let raw_input = || RawInput::new(io::stdin().as_fd(), process::id(), Keys::All);
    let mut raw_input = terminal.as_ref().map(|_| raw_input()).transpose()?;
    words.push("--quiet".into());
    let command = GdbCommand { words, terminal, attaches: true };
    let mut gdb = Gdbs::start(&job, ranks.clone(), command, &events)?;
    let (mut status, mut has_started) = (0, false);
    while let Some(event) = events.next(None) {
        let order = match event {
            Event::Gdb(_, GdbEvent::Started { .. }) => {
                has_started = true;
                raw_input.iter_mut().for_each(RawInput::apply);
                events.add_source(read_keys)?;
                continue;
            }
            Event::Gdb(_, GdbEvent::Output(bytes)) => match screen.write(&bytes) {
                Ok(()) => continue,
                Err(_) => {
                    status = pfexec::Signal::PIPE.status();
                    GdbOrder::Stop
                }
            },
            Event::Gdb(rank, GdbEvent::Ended(Err(problem))) if !has_started => {
                explain(&job, &problem, &[rank].into()).print();
                return Ok(status::SYSTEM);
            }
            Event::Gdb(_, GdbEvent::Ended(Ok(()))) => break,
            Event::Gdb(_, GdbEvent::Ended(Err(_))) | Event::Closed => {
                screen.write_error(format!("\n{}", Message::note("the rank has ended")));
                break;
            }
            Event::Typed(Input::Bytes(keys)) => GdbOrder::Input(Typed::Keys(keys.into())),
            // gdb first does the commands that it has not read yet.
            Event::Typed(_) if raw_input.is_none() => {
                GdbOrder::Input(Typed::Keys("\nquit\n".into()))
            }
            Event::Signal(SIGINT) => GdbOrder::Interrupt,
            Event::Signal(SIGWINCH | SIGCONT) => {
                raw_input.iter_mut().for_each(RawInput::apply);
                let Some(size) = size() else { continue };
                GdbOrder::Input(Typed::Resize(size))
            }
            Event::Signal(signal) => {
                status = 128 + signal as u8;
                GdbOrder::Stop
            }
            _ => GdbOrder::Stop,
        };
        gdb.order(ranks.clone(), order);
    }
    Ok(status)
}

fn read_keys(send: &dyn Fn(Event)) {
    let mut keys = [0; READ_SIZE];
    while let Ok(length @ 1..) = io::stdin().read(&mut keys) {
        send(Event::Typed(Input::Bytes(keys[..length].to_vec())));
    }
    send(Event::Typed(Input::End));
}
