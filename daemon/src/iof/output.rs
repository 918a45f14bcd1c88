//! From the ranks' pipes to the head.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use rmaps::Proc;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;

use super::lines::Lines;
use crate::driver::Events;
use crate::node::Event;
use crate::protocol::{Output, Stream, Up, Window};

/// An unfinished line is let out after this long, so that prompts show.
const SILENCE: Duration = Duration::from_millis(200);
/// What a pipe holds.
const READ_SIZE: usize = 64 << 10;

/// How a rank's output shows that it lives.
#[derive(Debug, Default)]
pub struct Signs {
    pub reads: Cell<u64>,
    /// How many of its streams wait for a slow reader, which is not the rank's fault.
    pub held_up: Cell<u8>,
}

/// What the streams of all ranks on a node share.
pub struct Outlet {
    window: Cell<Window>,
    /// Fair, so that a rank that writes without end does not starve the others.
    credit: [Semaphore; 2],
    swept: watch::Sender<bool>,
    events: Events,
}

impl Outlet {
    pub fn new(events: Events) -> Rc<Self> {
        let credit = [Semaphore::new(0), Semaphore::new(0)];
        Rc::new(Self {
            window: Cell::new(Window(0)),
            credit,
            swept: watch::Sender::new(false),
            events,
        })
    }

    pub fn open(&self, window: Window) {
        self.window.set(window);
        self.credit.iter().for_each(|credit| credit.add_permits(window.0 as usize));
    }

    pub fn credit(&self, stream: Stream, cost: u32) {
        self.credit[stream as usize].add_permits(cost as usize);
    }

    /// From now on an empty pipe counts as closed: whoever still holds it is not ours to wait for.
    pub fn close_when_empty(&self) {
        self.swept.send_replace(true);
    }

    pub async fn forward(
        self: Rc<Self>,
        pipe: Receiver,
        proc: Proc,
        pid: u32,
        stream: Stream,
        signs: Rc<Signs>,
    ) {
        let (mut lines, mut swept) = (Lines::default(), self.swept.subscribe());
        let mut open = true;
        while open {
            let readable = tokio::select! {
                biased;
                ready = pipe.readable() => ready.is_ok(),
                _ = swept.wait_for(|&swept| swept) => false,
                () = sleep(SILENCE), if lines.is_waiting() => false,
            };
            let bytes = match read(&pipe, readable, &mut lines) {
                Ok(bytes) => {
                    signs.reads.update(|it| it + 1);
                    bytes
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && readable => continue,
                Err(error) => {
                    open = error.kind() == io::ErrorKind::WouldBlock && !*swept.borrow();
                    lines.flush()
                }
            };
            signs.held_up.update(|it| it + 1);
            if !bytes.is_empty()
                && let Ok(credit) = self.credit[stream as usize]
                    .acquire_many(self.window.get().cost(bytes.len()))
                    .await
            {
                credit.forget();
                self.events.push(Event::Report(Up::Output(Output {
                    proc,
                    pid,
                    stream,
                    bytes: bytes.into(),
                })));
            }
            signs.held_up.update(|it| it - 1);
        }
        self.events.push(Event::StreamClosed(proc.job));
    }
}

/// Where the runtime has not called the pipe `readable`, the kernel may still know better.
fn read(pipe: &Receiver, readable: bool, lines: &mut Lines) -> io::Result<Vec<u8>> {
    let mut buffer = Vec::with_capacity(READ_SIZE);
    let length = if readable {
        pipe.try_read_buf(&mut buffer)?
    } else {
        buffer.resize(READ_SIZE, 0);
        nix::unistd::read(pipe, &mut buffer)?
    };
    if length == 0 {
        Err(io::ErrorKind::UnexpectedEof.into())
    } else {
        Ok(lines.push(&buffer[..length]))
    }
}
