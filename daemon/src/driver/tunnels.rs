//! A persistent daemon's only work: it starts a daemon for each job, and carries that one's link.
//!
//! So each job has a guard, a subreaper and a server of its own, and nothing that it does reaches
//! the set. The link inside moves on credit, so the tunnel needs no limit of its own.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use pfexec::{Children, Helper, Worker};
use prm::plm::{DAEMON_ARGUMENT, OWN_BINARY};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::spawn_local;

use super::Events;
use crate::link;
use crate::node::Event;
use crate::protocol::Up;
use crate::tree::Descending;

const READ_SIZE: usize = 64 << 10;

/// A daemon's input and output.
type Ends = (UnboundedSender<Bytes>, Receiver);

pub struct Tunnels {
    open: HashMap<u64, UnboundedSender<Bytes>>,
    /// One that has started already, for the next job.
    spare: Option<Ends>,
    /// The jobs' sessions go inside our own, and so with it.
    command: [OsString; 3],
    children: Children,
    events: Events,
}

impl Tunnels {
    pub fn new(worker: &Worker, events: Events) -> Self {
        let command = [OWN_BINARY.into(), DAEMON_ARGUMENT.into(), worker.session.path().into()];
        Self {
            open: HashMap::new(),
            spare: None,
            command,
            children: worker.children.clone(),
            events,
        }
    }

    pub fn pass(&mut self, id: u64, bytes: Option<Bytes>) {
        match (bytes, self.open.get(&id)) {
            (Some(bytes), Some(input)) => _ = input.send(bytes),
            (Some(bytes), None) => match self
                .spare
                .take()
                .filter(|(input, _)| !input.is_closed())
                .map_or_else(|| self.start(), Ok)
            {
                Ok((input, output)) => {
                    _ = input.send(bytes);
                    self.open.insert(id, input);
                    spawn_local(carry(id, output, self.events.clone()));
                }
                Err(_) => self.events.push(Event::Report(Up::Tunnel(id, None))),
            },
            (None, _) => {
                self.open.remove(&id);
                self.spare = self.spare.take().or_else(|| self.start().ok());
            }
        }
    }

    fn start(&self) -> io::Result<Ends> {
        let Helper { mut child, mut stdin, stdout, .. } =
            self.children.start_helper(&self.command, |name| name != pfexec::Session::VARIABLE)?;
        let (input, mut pieces) = mpsc::unbounded_channel::<Bytes>();
        spawn_local(async move {
            let feed = async {
                // It may wait for its job for any time.
                link::send_one(
                    &mut stdin,
                    &Descending::Heartbeat { limit: Duration::ZERO, wants_log: false },
                )
                .await?;
                while let Some(piece) = pieces.recv().await {
                    stdin.write_all(&piece).await?;
                }
                io::Result::Ok(())
            };
            tokio::select! {
                _ = feed => {}
                _ = child.exit() => {}
            }
        });
        Ok((input, stdout))
    }
}

async fn carry(id: u64, mut output: Receiver, events: Events) {
    let mut buffer = BytesMut::with_capacity(READ_SIZE);
    while let Ok(1..) = output.read_buf(&mut buffer).await {
        events.push(Event::Report(Up::Tunnel(id, Some(Bytes::copy_from_slice(&buffer)))));
        buffer.clear();
    }
    events.push(Event::Report(Up::Tunnel(id, None)));
}
