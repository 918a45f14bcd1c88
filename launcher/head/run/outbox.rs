//! All that a run sends: messages to its nodes, printouts to its client, and requests to the head.
//!
//! A node gets the credit for its output back only when the client has written it. That bounds
//! the output that is on its way.

use std::collections::{BTreeSet, VecDeque};

use pmix::{Answer, Order};
use protocol::{DaemonId, Down, Output, RunDown, RunId, Stream, Window};
use rmaps::JobId;

use crate::head::farm;
use crate::head::interface::{Action, ClientAction, Printout};
use crate::head::queue::Entry;
use crate::request::Asker;

/// What a run needs the head to do.
#[derive(Debug)]
pub enum Effect {
    Act(Action),
    Enqueue(Entry),
    /// Remove the run's entries from the queue.
    Withdraw,
    RankEnded(JobId, DaemonId),
    /// Return the job's grant to the pool.
    Release(JobId),
    /// Close the link to a daemon that does not answer.
    Disconnect(DaemonId),
    /// The run that started the daemons has ended, so they must exit.
    Shutdown,
    Farm(farm::Request),
}

/// The daemons that take part in a run.
#[derive(Debug)]
pub enum Audience {
    /// All daemons. They exit when the run ends.
    Cluster,
    /// These daemons of a DVM.
    Some(BTreeSet<DaemonId>),
}

#[derive(Debug, Default)]
struct PrintQueue {
    /// One entry for each printout that has not been written yet, with what follows once it is.
    pending: VecDeque<Option<Effect>>,
    /// Nobody reads this stream any more.
    discards: bool,
}

#[derive(Debug)]
pub struct Outbox {
    pub run: RunId,
    pub audience: Audience,
    pub has_client: bool,
    window: Window,
    /// By [`Stream`].
    streams: [PrintQueue; 2],
    effects: VecDeque<Effect>,
}

impl Outbox {
    pub fn new(run: RunId, audience: Audience, window: Window) -> Self {
        Self {
            run,
            audience,
            has_client: true,
            window,
            streams: Default::default(),
            effects: VecDeque::new(),
        }
    }

    pub fn poll(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    pub fn request(&mut self, effect: Effect) {
        self.effects.push_back(effect);
    }

    pub fn tell_client(&mut self, action: ClientAction) {
        if self.has_client {
            self.request(Effect::Act(Action::Client(self.run, action)));
        }
    }

    pub fn includes(&self, daemon: DaemonId) -> bool {
        match &self.audience {
            Audience::Cluster => true,
            Audience::Some(daemons) => daemons.contains(&daemon),
        }
    }

    /// Adds a daemon to the audience, and tells whether it is new there.
    pub fn include(&mut self, daemon: DaemonId) -> bool {
        match &mut self.audience {
            Audience::Cluster => false,
            Audience::Some(daemons) => daemons.insert(daemon),
        }
    }

    /// Takes a daemon that does not answer out of the run. A DVM keeps it for its other runs.
    pub fn give_up(&mut self, daemon: DaemonId) {
        match &mut self.audience {
            Audience::Cluster => self.request(Effect::Disconnect(daemon)),
            Audience::Some(daemons) => {
                daemons.remove(&daemon);
                self.send(daemon, RunDown::Close);
            }
        }
    }

    pub fn send(&mut self, daemon: DaemonId, message: RunDown) {
        self.request(self.sending(daemon, message));
    }

    pub fn sending(&self, daemon: DaemonId, message: RunDown) -> Effect {
        Effect::Act(Action::Send(daemon, Down::Run(self.run, message)))
    }

    /// The receipt for output of this `length`.
    pub fn credit(&self, daemon: DaemonId, stream: Stream, length: usize) -> Effect {
        self.sending(daemon, RunDown::Credit(stream, self.window.cost(length)))
    }

    pub fn send_all(&mut self, message: RunDown) {
        let message = Down::Run(self.run, message);
        let action = match &self.audience {
            Audience::Cluster => Action::Broadcast(message),
            Audience::Some(daemons) => multicast(daemons, message),
        };
        self.request(Effect::Act(action));
    }

    pub fn send_among(&mut self, daemons: &BTreeSet<DaemonId>, message: RunDown) {
        self.request(Effect::Act(multicast(daemons, Down::Run(self.run, message))));
    }

    /// Sends a message to the audience, except for the `spared` daemons.
    pub fn send_to_others(&mut self, spared: &BTreeSet<DaemonId>, message: RunDown) {
        let ids = match &self.audience {
            Audience::Cluster => {
                let starts = [0].into_iter().chain(spared.iter().map(|it| it.0 + 1));
                let ends = spared.iter().map(|it| it.0).chain([u32::MAX]);
                starts.zip(ends).map(|(start, end)| start..end).collect()
            }
            Audience::Some(daemons) => daemons.difference(spared).map(|it| it.0).collect(),
        };
        self.request(Effect::Act(Action::Multicast(ids, Down::Run(self.run, message))));
    }

    /// Sends an order to the PMIx servers of all of the run's nodes.
    pub fn order_all(&mut self, order: Order) {
        self.send_all(RunDown::Server(order));
    }

    pub fn answer(&mut self, asker: Asker, answer: Answer) {
        self.send(asker.daemon, RunDown::Server(Order::Answer(asker.id, answer)));
    }

    pub fn print_output(&mut self, daemon: DaemonId, output: Output) {
        let credit = self.credit(daemon, output.stream, output.bytes.len());
        self.write(output.stream, ClientAction::Output(output), Some(credit));
    }

    pub fn print(&mut self, printout: Printout) {
        self.print_with_receipt(printout, None);
    }

    pub fn print_with_receipt(&mut self, printout: Printout, receipt: Option<Effect>) {
        self.write(printout.stream(), ClientAction::Print(printout), receipt);
    }

    fn write(&mut self, stream: Stream, action: ClientAction, receipt: Option<Effect>) {
        let queue = &mut self.streams[stream as usize];
        queue.pending.push_back(receipt);
        if queue.discards { self.printed(stream) } else { self.tell_client(action) }
    }

    pub fn printed(&mut self, stream: Stream) {
        if let Some(Some(receipt)) = self.streams[stream as usize].pending.pop_front() {
            self.request(receipt);
        }
    }

    /// Drops all that is printed to the stream, now and later.
    pub fn discard(&mut self, stream: Stream) {
        self.streams[stream as usize].discards = true;
        while self.is_printing(stream) {
            self.printed(stream);
        }
    }

    /// Discards the streams that have unwritten printouts, and tells whether there were any.
    pub fn discard_stalled(&mut self) -> bool {
        let was_printing = !self.has_printed_all();
        for stream in [Stream::Stdout, Stream::Stderr] {
            if self.is_printing(stream) {
                self.discard(stream);
            }
        }
        was_printing
    }

    fn is_printing(&self, stream: Stream) -> bool {
        !self.streams[stream as usize].pending.is_empty()
    }

    pub fn count_unprinted(&self) -> usize {
        self.streams.iter().map(|queue| queue.pending.len()).sum()
    }

    pub fn has_printed_all(&self) -> bool {
        !self.is_printing(Stream::Stdout) && !self.is_printing(Stream::Stderr)
    }
}

fn multicast(daemons: &BTreeSet<DaemonId>, message: Down) -> Action {
    Action::Multicast(daemons.iter().map(|daemon| daemon.0).collect(), message)
}
