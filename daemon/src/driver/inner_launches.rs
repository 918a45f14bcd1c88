//! The socket at which a prun inside a farm's task reaches the farm.
//!
//! The node passes whole frames between that prun and the head, and does not read them. The socket
//! is in the abstract namespace and has no mode, so the kernel is asked who connects.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use nix::unistd::geteuid;
use protocol::{RunUp, link};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::{JoinSet, spawn_local};

use super::context::RunContext;
use crate::node::RunEvents;

/// The wait after `accept` has run out of descriptors.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

/// The queue to each connection. The credit that nodes have for output bounds it.
type Connections = Rc<RefCell<HashMap<u32, UnboundedSender<Bytes>>>>;

pub(super) struct InnerLaunches {
    /// The session's name has a random part, so nobody can take the address first.
    pub address: String,
    connections: Connections,
    /// It stops listening when this is dropped.
    _listener: JoinSet<()>,
}

impl InnerLaunches {
    pub fn new(run: &RunContext) -> Self {
        let address = format!("prun-farm/{}", run.session().name());
        let (connections, mut tasks) = (Connections::default(), JoinSet::new());
        match listen(&address) {
            Ok(listener) => {
                tasks.spawn_local(accept(listener, connections.clone(), run.events.clone()));
            }
            // Only a task that calls prun needs the socket, and that prun reports its absence.
            Err(error) => log::debug!("cannot listen for inner launches: {error}"),
        }
        Self { address, connections, _listener: tasks }
    }

    pub fn send(&self, connection: u32, frame: Bytes) {
        if let Some(queue) = self.connections.borrow().get(&connection) {
            _ = queue.send(frame);
        }
    }
}

fn listen(address: &str) -> io::Result<UnixListener> {
    let listener = net::UnixListener::bind_addr(&SocketAddr::from_abstract_name(address)?)?;
    listener.set_nonblocking(true)?;
    UnixListener::from_std(listener)
}

async fn accept(listener: UnixListener, connections: Connections, events: RunEvents) {
    for number in (0..=u32::MAX).cycle() {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        if !stream.peer_cred().is_ok_and(|peer| peer.uid() == geteuid().as_raw()) {
            continue;
        }
        let (queue, frames) = mpsc::unbounded_channel();
        connections.borrow_mut().insert(number, queue);
        let (connections, events) = (connections.clone(), events.clone());
        spawn_local(async move {
            let deliver = |frame| events.report(RunUp::FromInnerLaunch(number, Some(frame)));
            if let Err(error) = relay(stream, frames, deliver).await {
                log::debug!("the connection to inner launch {number} has failed: {error}");
            }
            connections.borrow_mut().remove(&number);
            events.report(RunUp::FromInnerLaunch(number, None));
        });
    }
}

/// The first frame is our build's id, as on a connection to a DVM.
async fn relay(
    stream: UnixStream,
    mut frames: UnboundedReceiver<Bytes>,
    deliver: impl Fn(Bytes),
) -> io::Result<()> {
    let (reader, mut writer) = stream.into_split();
    let receive = async {
        let mut reader = BufReader::new(reader);
        while let Some(frame) = link::receive_frame(&mut reader).await? {
            deliver(frame.into());
        }
        Ok(())
    };
    let send = async {
        link::send_one(&mut writer, &prm::plm::build::own()).await?;
        while let Some(frame) = frames.recv().await {
            writer.write_all(&frame).await?;
        }
        Ok(())
    };
    tokio::select! {
        result = receive => result,
        result = send => result,
    }
}
