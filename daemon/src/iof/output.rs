//! From the ranks' pipes to the head.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use protocol::{Output, RunUp, Stream, Window};
use rmaps::Proc;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;

use super::lines::Lines;
use crate::node::{StepEvent, StepEvents};

/// What a pipe holds.
const READ_SIZE: usize = 64 << 10;

/// What the heartbeat sensor needs to know about a rank's output.
#[derive(Debug, Default)]
pub struct OutputActivity {
    pub reads: Cell<u64>,
    /// How many of its streams wait for a slow reader, which is not the rank's fault.
    pub blocked: Cell<u8>,
}

/// How much more output the ranks of one run may send to the head.
pub struct Credit {
    window: Window,
    /// One for each stream. They are fair, so a rank that writes without end does not starve the others.
    available: [Semaphore; 2],
}

impl Credit {
    pub fn new(window: Window) -> Self {
        Self { window, available: [(); 2].map(|()| Semaphore::new(window.0 as usize)) }
    }

    pub fn add(&self, stream: Stream, cost: u32) {
        self.available[stream as usize].add_permits(cost as usize);
    }
}

/// One stream of one rank.
pub struct Forwarder {
    pub proc: Proc,
    pub pid: u32,
    pub stream: Stream,
    /// False for a terminal in which the user types, whose echo must show at once.
    pub keeps_lines_whole: bool,
    /// An unfinished line is let out after this much silence, so that prompts show.
    pub line_timeout: Duration,
    pub credit: Rc<Credit>,
    pub activity: Rc<OutputActivity>,
    pub events: StepEvents,
}

impl Forwarder {
    /// Once the step is `swept`, an empty pipe counts as closed: whoever still holds it is not ours to
    /// wait for.
    pub async fn run(self, pipe: Receiver, mut swept: watch::Receiver<bool>) {
        let (mut lines, mut open) = (Lines::default(), true);
        while open {
            let readable = tokio::select! {
                biased;
                ready = pipe.readable() => ready.is_ok(),
                _ = swept.wait_for(|&swept| swept) => false,
                () = sleep(self.line_timeout), if lines.is_waiting() => false,
            };
            let bytes = match read(&pipe, readable, &mut lines) {
                Ok(mut bytes) => {
                    if !self.keeps_lines_whole {
                        bytes.extend(lines.flush());
                    }
                    self.activity.reads.update(|it| it + 1);
                    bytes
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && readable => continue,
                Err(error) => {
                    open = error.kind() == io::ErrorKind::WouldBlock && !*swept.borrow();
                    lines.flush()
                }
            };
            if !bytes.is_empty() {
                self.take_credit(bytes.len()).await;
                let Self { proc, pid, stream, .. } = self;
                self.events.report(RunUp::Output(Output {
                    proc,
                    pid,
                    stream,
                    bytes: bytes.into(),
                }));
            }
        }
        self.events.push(StepEvent::StreamClosed);
    }

    async fn take_credit(&self, length: usize) {
        let available = &self.credit.available[self.stream as usize];
        let cost = self.credit.window.cost(length);
        let is_blocked = available.available_permits() < cost as usize;
        if is_blocked {
            self.activity.blocked.update(|it| it + 1);
            self.events.push(StepEvent::StreamBlocked);
        }
        if let Ok(permit) = available.acquire_many(cost).await {
            permit.forget();
        }
        if is_blocked {
            self.activity.blocked.update(|it| it - 1);
            self.events.push(StepEvent::StreamResumed);
        }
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
