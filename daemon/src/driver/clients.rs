//! The sockets through which ranks reach their run's server.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::rc::Rc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use pmix::{Client, psec};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::{AbortHandle, spawn_local};

use crate::node::{RunEvent, RunEvents};

/// All ranks connect at once. The kernel lowers this to its own limit.
const BACKLOG: u32 = 65_535;
/// The wait after `accept` has run out of descriptors or memory.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const READ_SIZE: usize = 1024;

#[derive(Clone)]
pub struct Clients {
    replies: Rc<RefCell<HashMap<Client, UnboundedSender<Bytes>>>>,
    address: Rc<Cell<Option<SocketAddrV4>>>,
    listener: Rc<Cell<Option<AbortHandle>>>,
    events: RunEvents,
}

impl Clients {
    pub fn new(events: RunEvents) -> Self {
        Self { replies: Rc::default(), address: Rc::default(), listener: Rc::default(), events }
    }

    /// The address for PMIx clients. The first call starts to listen.
    pub fn listen(&self) -> io::Result<SocketAddrV4> {
        if let Some(address) = self.address.get() {
            return Ok(address);
        }
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let address = SocketAddrV4::new(Ipv4Addr::LOCALHOST, socket.local_addr()?.port());
        let listener = socket.listen(BACKLOG)?;
        // A kernel that cannot even name this socket's owner would have us turn every rank away.
        psec::is_own_user(address, SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0))?;
        self.listener.set(Some(spawn_local(self.clone().accept(listener, address)).abort_handle()));
        self.address.set(Some(address));
        Ok(address)
    }

    /// Stops listening, and closes all connections.
    pub fn close(&self) {
        if let Some(listener) = self.listener.take() {
            listener.abort();
        }
        self.replies.borrow_mut().clear();
    }

    async fn accept(self, listener: TcpListener, address: SocketAddrV4) {
        for client in (0..).map(Client::Pmix) {
            let Ok((stream, SocketAddr::V4(peer))) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            if psec::is_own_user(peer, address).unwrap_or(false) && stream.set_nodelay(true).is_ok()
            {
                self.events.push(RunEvent::Connected(client));
                let this = self.clone();
                spawn_local(async move { this.serve(client, stream).await });
            }
        }
    }

    /// Moves bytes both ways, until either side closes.
    pub async fn serve(&self, client: Client, mut stream: impl AsyncRead + AsyncWrite + Unpin) {
        let (sender, mut replies) = mpsc::unbounded_channel::<Bytes>();
        self.replies.borrow_mut().insert(client, sender);
        let mut input = BytesMut::new();
        loop {
            input.reserve(READ_SIZE);
            tokio::select! {
                biased;
                reply = replies.recv() => match reply {
                    // What a client sent before it went is still to be read.
                    Some(reply) => _ = stream.write_all(&reply).await,
                    None => break,
                },
                read = stream.read_buf(&mut input) => match read {
                    Ok(1..) => self.events.push(RunEvent::Received(client, input.split().freeze())),
                    _ => break,
                },
            }
        }
        self.drop(client);
    }

    pub fn reply(&self, client: Client, bytes: Bytes) {
        if let Some(replies) = self.replies.borrow().get(&client) {
            _ = replies.send(bytes);
        }
    }

    pub fn drop(&self, client: Client) {
        self.replies.borrow_mut().remove(&client);
        self.events.push(RunEvent::Disconnected(client));
    }
}
