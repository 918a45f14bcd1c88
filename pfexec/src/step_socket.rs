//! Messages with open files, on the Unix socket between the worker and a step process.
//!
//! A frame is the length of its body and the number of its files, then the body in postcard.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

/// The most files that the kernel takes in one write.
const MAX_FILES: usize = 253;
const READ_SIZE: usize = 16 << 10;
const HEADER: usize = 2 * size_of::<usize>();

pub(crate) trait Message: Serialize + DeserializeOwned {
    /// The message's list of files, if this kind of message has one.
    fn files(&mut self) -> Option<&mut Vec<OwnedFd>>;
}

/// Sends messages until the channel closes.
pub(crate) async fn send(
    socket: &UnixStream,
    messages: &mut UnboundedReceiver<impl Message>,
) -> io::Result<()> {
    while let Some(mut message) = messages.recv().await {
        let body = postcard::to_stdvec(&message).map_err(io::Error::other)?;
        let files = Vec::from_iter(message.files().into_iter().flatten().map(|it| it.as_raw_fd()));
        let frame = [&body.len().to_ne_bytes()[..], &files.len().to_ne_bytes(), &body].concat();
        let (mut bytes, mut files) = (&frame[..], &files[..]);
        while !bytes.is_empty() {
            // Each write of files needs at least one byte. While more files remain, send only one byte,
            // to keep bytes for the later writes.
            let (batch, later) = files.split_at(files.len().min(MAX_FILES));
            let part = if later.is_empty() { bytes } else { &bytes[..1] };
            let written =
                socket.async_io(Interest::WRITABLE, || write(socket, part, batch)).await?;
            (bytes, files) = (&bytes[written..], later);
        }
    }
    Ok(())
}

fn write(socket: &UnixStream, bytes: &[u8], files: &[RawFd]) -> io::Result<usize> {
    let rights = (!files.is_empty()).then_some(ControlMessage::ScmRights(files));
    let (socket, bytes) = (socket.as_raw_fd(), [IoSlice::new(bytes)]);
    Ok(sendmsg::<()>(socket, &bytes, rights.as_slice(), MsgFlags::MSG_NOSIGNAL, None)?)
}

/// Delivers messages until the other end has closed the socket.
pub(crate) async fn receive<M: Message>(
    socket: &UnixStream,
    messages: &UnboundedSender<M>,
) -> io::Result<()> {
    let (mut bytes, mut files) = (Vec::new(), VecDeque::new());
    while socket.async_io(Interest::READABLE, || read(socket, &mut bytes, &mut files)).await? > 0 {
        let mut rest = &bytes[..];
        while let Some((body, count)) = first_frame(rest) {
            let mut message: M = postcard::from_bytes(body).map_err(io::Error::other)?;
            if let Some(own) = message.files() {
                own.extend(files.drain(..count.min(files.len())));
            }
            _ = messages.send(message);
            rest = &rest[HEADER + body.len()..];
        }
        bytes.drain(..bytes.len() - rest.len());
    }
    Ok(())
}

/// The body and the number of files, if the frame is whole.
fn first_frame(bytes: &[u8]) -> Option<(&[u8], usize)> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (count, rest) = rest.split_first_chunk()?;
    Some((rest.get(..usize::from_ne_bytes(*length))?, usize::from_ne_bytes(*count)))
}

fn read(
    socket: &UnixStream,
    bytes: &mut Vec<u8>,
    files: &mut VecDeque<OwnedFd>,
) -> io::Result<usize> {
    let (mut buffer, mut space) = ([0; READ_SIZE], nix::cmsg_space!([RawFd; MAX_FILES]));
    let (mut slices, flags) = ([IoSliceMut::new(&mut buffer)], MsgFlags::MSG_CMSG_CLOEXEC);
    let received = recvmsg::<()>(socket.as_raw_fd(), &mut slices, Some(&mut space), flags)?;
    for message in received.cmsgs()? {
        if let ControlMessageOwned::ScmRights(new) = message {
            // SAFETY: the kernel has just made these descriptors, so nothing else owns them.
            files.extend(new.into_iter().map(|it| unsafe { OwnedFd::from_raw_fd(it) }));
        }
    }
    let length = received.bytes;
    bytes.extend_from_slice(&buffer[..length]);
    Ok(length)
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use serde::Deserialize;
    use tokio::sync::mpsc::unbounded_channel;

    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Sample(Vec<u8>, #[serde(skip)] Vec<OwnedFd>);

    impl Message for Sample {
        fn files(&mut self) -> Option<&mut Vec<OwnedFd>> {
            Some(&mut self.1)
        }
    }

    #[tokio::test]
    async fn each_message_arrives_with_its_own_files() {
        let sizes = [(0, 0), (1 << 20, MAX_FILES + 7), (3, 1), (0, 0), (5, 4)];
        let ((sender, mut outgoing), (delivery, mut incoming)) =
            (unbounded_channel(), unbounded_channel::<Sample>());
        for (length, count) in sizes {
            let files = (0..count).map(|_| File::open("/dev/null").unwrap().into());
            assert!(sender.send(Sample(vec![7; length], files.collect())).is_ok());
        }
        drop(sender);
        let (left, right) = UnixStream::pair().unwrap();
        let sending = async move { send(&left, &mut outgoing).await };
        tokio::try_join!(sending, receive(&right, &delivery)).unwrap();
        let received = std::iter::from_fn(|| incoming.try_recv().ok());
        assert_eq!(Vec::from_iter(received.map(|it| (it.0.len(), it.1.len()))), sizes);
    }
}
