//! The frames that wait to be written to a link.
//!
//! Most are bounded by their sender: output and input by credit, requests and their answers by the
//! limit on each client, and the rest by the number of ranks. Those that nothing else bounds must
//! take room in the queue, and are refused when there is none.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use protocol::link;
use serde::Serialize;
use tokio::io::AsyncWrite;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The room that a frame takes beside its bytes.
const OVERHEAD: usize = 256;

/// An encoded message, or why it could not be encoded. That error then ends the link.
pub type Frame = Result<Bytes, String>;

pub fn frame(message: &impl Serialize) -> Frame {
    link::frame(message).map(Bytes::from).map_err(|error| error.to_string())
}

/// The room comes free when this is dropped.
type Queued = (Frame, Option<OwnedSemaphorePermit>);

#[derive(Clone)]
pub struct Queue {
    sender: UnboundedSender<Queued>,
    room: Arc<Semaphore>,
}

/// The other end of a [`Queue`].
pub struct Outgoing(UnboundedReceiver<Queued>);

impl Queue {
    /// `room` is in bytes.
    pub fn new(room: usize) -> (Self, Outgoing) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self { sender, room: Semaphore::new(room).into() }, Outgoing(receiver))
    }

    /// For a frame that its sender bounds. It is dropped if the link has ended.
    pub fn push(&self, frame: Frame) {
        _ = self.sender.send((frame, None));
    }

    /// Returns false if there is no room for the frame.
    pub fn offer(&self, frame: Frame) -> bool {
        let size = frame.as_ref().map_or(0, Bytes::len) + OVERHEAD;
        let room = self.room.clone().try_acquire_many_owned(size.try_into().unwrap_or(u32::MAX));
        room.map(|room| _ = self.sender.send((frame, Some(room)))).is_ok()
    }

    /// A way back to the queue that does not keep its link open.
    pub fn downgrade(&self) -> impl Fn() -> Option<Self> + Send + use<> {
        let (sender, room) = (self.sender.downgrade(), self.room.clone());
        move || Some(Self { sender: sender.upgrade()?, room: room.clone() })
    }
}

impl Outgoing {
    /// Writes the frames until all clones of the queue are dropped, and then ends the stream.
    pub async fn write_to(self, writer: impl AsyncWrite + Unpin) -> io::Result<()> {
        link::send_with(writer, self.0, |(frame, _room), batch| {
            frame.map(|frame| batch.extend_from_slice(&frame)).map_err(io::Error::other)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_refuses_offers_until_a_frame_has_left() {
        let (queue, Outgoing(mut receiver)) = Queue::new(3000);
        let offer = |number| queue.offer(Ok(vec![number; 1000].into()));
        let mut next = || Some(receiver.try_recv().ok()?.0.unwrap()[0]);
        assert!(offer(1) && offer(2) && !offer(3));
        queue.push(Ok(vec![4].into()));
        assert_eq!(next(), Some(1));
        assert!(offer(5));
        assert_eq!(Vec::from_iter(std::iter::from_fn(next)), [2, 4, 5]);
    }
}
