//! Output on its way to the user. A node gets its credit back only when the bytes are written.

use std::collections::VecDeque;
use std::sync::Arc;

use protocol::{DaemonId, Down, Output, Plan, Stream, Window};

use super::{Action, Actions, Printout};

#[derive(Debug, Default)]
struct Queue {
    /// For each printout that is not done, the message that lets its author go on.
    pending: VecDeque<Option<(DaemonId, Down)>>,
    /// Nobody reads this stream any more.
    discards: bool,
}

#[derive(Debug)]
pub(super) struct Printer {
    pub window: Window,
    queues: [Queue; 2],
}

impl Printer {
    pub fn new(hosts: usize) -> Self {
        Self { window: Window::shared_by(hosts), queues: Default::default() }
    }

    pub fn print(
        &mut self,
        daemon: DaemonId,
        output: Output,
        plan: Arc<Plan>,
        actions: &mut Actions,
    ) {
        let credit = (
            daemon,
            Down::Run(
                super::RUN,
                protocol::RunDown::Credit(output.stream, self.window.cost(output.bytes.len())),
            ),
        );
        self.push(Printout::Output(output, plan), Some(credit), actions);
    }

    /// Prints a message of prun's own.
    pub fn notify(&mut self, printout: Printout, actions: &mut Actions) {
        self.push(printout, None, actions);
    }

    pub fn push(
        &mut self,
        printout: Printout,
        credit: Option<(DaemonId, Down)>,
        actions: &mut Actions,
    ) {
        let stream = printout.stream();
        let queue = &mut self.queues[stream as usize];
        queue.pending.push_back(credit);
        match queue.discards {
            true => self.printed(stream, actions),
            false => actions.push_back(Action::Print(printout)),
        }
    }

    pub fn printed(&mut self, stream: Stream, actions: &mut Actions) {
        if let Some(Some((daemon, credit))) = self.queues[stream as usize].pending.pop_front() {
            actions.push_back(Action::Send(daemon, credit));
        }
    }

    pub fn discard(&mut self, stream: Stream, actions: &mut Actions) {
        self.queues[stream as usize].discards = true;
        while self.is_busy(stream) {
            self.printed(stream, actions);
        }
    }

    /// Gives up on the streams that are behind, and tells whether there were any.
    pub fn discard_stalled(&mut self, actions: &mut Actions) -> bool {
        let was_busy = !self.is_idle();
        for stream in [Stream::Stdout, Stream::Stderr] {
            if self.is_busy(stream) {
                self.discard(stream, actions);
            }
        }
        was_busy
    }

    fn is_busy(&self, stream: Stream) -> bool {
        !self.queues[stream as usize].pending.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        !self.is_busy(Stream::Stdout) && !self.is_busy(Stream::Stderr)
    }
}
