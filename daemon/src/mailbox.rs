//! The queue through which a driver's tasks reach its state machine.
//!
//! It has no bound of its own, since a task must never wait to push. Each source is bounded before
//! it: output and input by credit, a client by being read one piece at a time, a link by what its
//! other end may send, and the rest by the number of ranks.

use std::time::Instant;

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

/// The way into a state machine's queue. What is pushed after the machine has ended is dropped.
#[derive(Debug)]
pub struct Mailbox<T>(UnboundedSender<T>);

impl<T> Mailbox<T> {
    pub fn new() -> (Self, Inbox<T>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), Inbox(receiver))
    }

    pub fn push(&self, event: T) {
        _ = self.0.send(event);
    }
}

impl<T> Clone for Mailbox<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

#[derive(Debug)]
pub struct Inbox<T>(UnboundedReceiver<T>);

impl<T> Inbox<T> {
    /// The next event, or `None` at the deadline.
    pub async fn next(&mut self, deadline: Option<Instant>) -> Option<T> {
        match deadline {
            Some(deadline) => tokio::time::timeout_at(deadline.into(), self.0.recv()).await.ok()?,
            None => self.0.recv().await,
        }
    }
}
