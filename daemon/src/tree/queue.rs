//! The messages that wait to be written to a link.
//!
//! Most are bounded by their sender: output and input by credit, requests and their answers by the
//! limit on each client, and the rest by the number of ranks. Those that nothing else bounds must
//! take room in the queue, and are refused when there is none.

use std::sync::Arc;

use serde::Serialize;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The room that a message takes beside its data.
const OVERHEAD: usize = 256;

pub struct Queue<T> {
    sender: UnboundedSender<Queued<T>>,
    room: Arc<Semaphore>,
}

/// On the link it is the bare message. Its room comes free when it is dropped.
#[derive(Serialize)]
#[serde(transparent)]
pub struct Queued<T> {
    message: T,
    #[serde(skip)]
    _room: Option<OwnedSemaphorePermit>,
}

impl<T> Queue<T> {
    /// `room` is in bytes. The receiver ends when all clones of the queue are dropped.
    pub fn new(room: usize) -> (Self, UnboundedReceiver<Queued<T>>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self { sender, room: Semaphore::new(room).into() }, receiver)
    }

    /// For a message that its sender bounds. It is dropped if the link has ended.
    pub fn push(&self, message: T) {
        _ = self.sender.send(Queued { message, _room: None });
    }

    /// Returns false if there is no room for a message with `size` bytes of data.
    pub fn offer(&self, message: T, size: usize) -> bool {
        let size = u32::try_from(size + OVERHEAD).unwrap_or(u32::MAX);
        let Ok(room) = self.room.clone().try_acquire_many_owned(size) else { return false };
        _ = self.sender.send(Queued { message, _room: Some(room) });
        true
    }

    /// A way back to the queue that does not keep its link open.
    pub fn downgrade(&self) -> impl Fn() -> Option<Self> + use<T> {
        let (sender, room) = (self.sender.downgrade(), self.room.clone());
        move || Some(Self { sender: sender.upgrade()?, room: room.clone() })
    }
}

impl<T> Clone for Queue<T> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), room: self.room.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_refuses_offers_until_a_message_has_left() {
        let (queue, mut receiver) = Queue::new(3000);
        assert!(queue.offer(1, 1000) && queue.offer(2, 1000) && !queue.offer(3, 1000));
        queue.push(4);
        assert_eq!(receiver.try_recv().unwrap().message, 1);
        assert!(queue.offer(5, 1000));
        let rest = std::iter::from_fn(|| Some(receiver.try_recv().ok()?.message));
        assert_eq!(Vec::from_iter(rest), [2, 4, 5]);
    }
}
