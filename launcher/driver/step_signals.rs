//! Signals that a scheduler sends to its job's steps, for a launch that has no daemon to get them.

use pfexec::{Children, Signal};
use prm::plm::Way;

use super::client::Sender;
use crate::head::ClientEvent;

pub fn listen(way: &Way, children: &Children, send: Sender) {
    let Way::Starter(starter) = way else { return };
    let (starter, children) = (starter.clone(), children.clone());
    let report = move |signal: Signal| match signal.asks_to_end() {
        true => send(ClientEvent::Signal(signal)),
        false => send(ClientEvent::Warned(signal)),
    };
    // If the scheduler refuses the step, the job goes on without it.
    tokio::task::spawn_local(async move { starter.listen_for_signals(&children, &report).await });
}
