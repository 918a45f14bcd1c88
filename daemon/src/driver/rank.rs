//! The daemon's side of a running rank's output pipes, input pipe and PMI socket.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use bytes::Bytes;
use pmix::Client;
use rmaps::Proc;
use tokio::net::UnixStream;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::oneshot;

use super::clients::Clients;
use crate::node::{RunEvent, StepEvent, StepEvents};

pub(super) struct Channels {
    pub streams: [Receiver; 2],
    pub socket: UnixStream,
    pub input: Option<Sender>,
}

impl Channels {
    /// The files are those of [`pfexec::StepReport::Started`].
    pub fn new(files: Vec<OwnedFd>) -> io::Result<Self> {
        let mut files = files.into_iter();
        let mut next = || files.next().ok_or(io::ErrorKind::NotFound);
        let (output, errors, socket) = (next()?, next()?, next()?);
        Ok(Self {
            streams: [
                Receiver::from_owned_fd_unchecked(output)?,
                Receiver::from_owned_fd_unchecked(errors)?,
            ],
            socket: UnixStream::from_std(socket.into())?,
            input: files.next().map(Sender::from_owned_fd_unchecked).transpose()?,
        })
    }
}

/// Serves the PMI socket until the rank exits. `end` delivers the events of that exit, which are
/// passed on after the rank's last messages.
pub(super) async fn serve(
    proc: Proc,
    mut socket: UnixStream,
    mut end: oneshot::Receiver<Vec<StepEvent>>,
    clients: Clients,
    events: StepEvents,
) {
    let client = Client::Pmi(proc);
    let ended = tokio::select! {
        ended = &mut end => Some(ended),
        () = clients.serve(client, &mut socket) => None,
    };
    if ended.is_some() {
        // MPICH sends an abort message and exits at once. That message explains the failure better
        // than the exit status, so it is read first.
        events.0.push(RunEvent::Received(client, unread(socket.as_fd())));
        clients.drop(client);
    }
    drop(socket);
    let ended = if let Some(ended) = ended { ended } else { end.await };
    ended.into_iter().flatten().for_each(|event| events.push(event));
}

fn unread(socket: BorrowedFd<'_>) -> Bytes {
    let mut buffer = [0; 4096];
    let length = nix::unistd::read(socket, &mut buffer).unwrap_or(0);
    Bytes::copy_from_slice(&buffer[..length])
}
