//! Signals that a scheduler sends to its job's steps, for a launch that has no daemon to get them.

use pfexec::{Signal, Worker};
use prm::plm::Way;
use protocol::Up;

use super::{Events, Work};
use crate::head::{Event, LOCAL};
use crate::spec::Run;

pub fn listen(run: &Run, worker: &Worker, events: &Events) {
    let Way::Starter(starter) = &run.reach.launcher.way else { return };
    // A step for each job of a DVM would cost what the DVM saves.
    if run.reach.set.is_some() || run.policy.is_set {
        return;
    }
    let (starter, children, events) = (starter.clone(), worker.children.clone(), events.clone());
    let report = move |signal: Signal| {
        events.push(Work::Head(match signal.asks_to_end() {
            true => Event::Signal(signal),
            false => Event::Node(LOCAL, Up::Warned(signal)),
        }))
    };
    // If the scheduler refuses the step, the job goes on without it.
    tokio::task::spawn_local(async move { starter.listen_for_signals(&children, &report).await });
}
