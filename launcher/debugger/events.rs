//! The events of a debugging tool. Each source has a thread that blocks, and all share one queue.

use std::io;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::Instant;

use nix::sys::signal::SigSet;
use nix::sys::signal::Signal::{self, *};
use procfs::process::Process;
use protocol::GdbEvent;
use rmaps::Rank;

use crate::head::control::Overview;
use crate::socket::Address;

/// A source waits while this many events are queued.
const MAX_EVENTS: usize = 64;

pub enum Event {
    Gdb(Rank, GdbEvent),
    /// The job has closed the connection to its gdbs.
    Closed,
    Signal(Signal),
    Typed(Input),
    /// The job that `--gdb` has launched is held.
    Held(Address, Box<Overview>),
    /// That job's output for the terminal.
    Output(Vec<u8>),
    /// Its exit status, after all of its output.
    Exited(u8),
}

/// What came from standard input.
pub enum Input {
    Bytes(Vec<u8>),
    CtrlC,
    End,
    Failed(io::Error),
}

pub struct Events {
    sender: SyncSender<Event>,
    queue: Receiver<Event>,
}

impl Events {
    /// From now on, the usual signals and `more_signals` are events. No other thread may run yet.
    pub fn new(more_signals: &[Signal]) -> io::Result<Self> {
        let (sender, queue) = mpsc::sync_channel(MAX_EVENTS);
        let events = Self { sender, queue };
        let mut signals = SigSet::from_iter([SIGINT, SIGTERM, SIGQUIT]);
        signals.extend(more_signals.iter().copied());
        // Under nohup, SIGHUP must stay ignored.
        let ignored = Process::myself().and_then(|it| it.status()).map_or(0, |it| it.sigign);
        signals.extend((ignored & 1 << (SIGHUP as i32 - 1) == 0).then_some(SIGHUP));
        signals.thread_block()?;
        events.add_source(move |send| {
            while let Ok(signal) = signals.wait() {
                send(Event::Signal(signal));
            }
        })?;
        Ok(events)
    }

    pub fn add_source(&self, run: impl FnOnce(&dyn Fn(Event)) + Send + 'static) -> io::Result<()> {
        let sender = self.sender.clone();
        let source = move || {
            take_ctrl_z(false);
            run(&|event| _ = sender.send(event))
        };
        thread::Builder::new().spawn(source).map(drop)
    }

    /// `None` if the deadline comes first.
    pub fn next(&self, deadline: Option<Instant>) -> Option<Event> {
        match deadline {
            Some(it) => self.queue.recv_timeout(it.saturating_duration_since(Instant::now())).ok(),
            None => self.queue.recv().ok(),
        }
    }
}

/// Sets whether SIGTSTP may be delivered to this thread. The line editor sends that signal itself, and
/// then sets up the terminal again. If another thread took the signal, it would do so before the stop.
pub fn take_ctrl_z(is_taken: bool) {
    let signals = SigSet::from(SIGTSTP);
    _ = if is_taken { signals.thread_unblock() } else { signals.thread_block() };
}
