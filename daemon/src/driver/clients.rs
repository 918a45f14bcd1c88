//! The sockets through which ranks and tools reach their run's server.
//!
//! A client is read one small piece at a time, and only when the server asks for the next. So the
//! replies that can wait for a client are bounded by the server's limit on its open requests.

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
use tokio::sync::watch;
use tokio::task::{AbortHandle, spawn_local};

use crate::node::{RunEvent, RunEvents};

/// All ranks connect at once. The kernel lowers this to its own limit.
const BACKLOG: u32 = 65_535;
/// The wait after `accept` has run out of descriptors or memory.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const READ_SIZE: usize = 1024;
/// A client misses events and pulled output while this many bytes wait for it. Waiting would hold up their sender.
const MAX_UNWRITTEN: usize = 16 << 20;

enum Step {
    Write(Bytes),
    Read,
}

struct Connection {
    steps: UnboundedSender<Step>,
    unwritten: Rc<Cell<usize>>,
    has_overflowed: Cell<bool>,
}

#[derive(Clone)]
pub struct Clients {
    connections: Rc<RefCell<HashMap<Client, Connection>>>,
    address: Rc<Cell<Option<SocketAddrV4>>>,
    listener: Rc<Cell<Option<AbortHandle>>>,
    /// Each connection holds a receiver until its last byte is written.
    writers: watch::Sender<()>,
    events: RunEvents,
}

impl Clients {
    pub fn new(events: RunEvents) -> Self {
        Self {
            connections: Rc::default(),
            address: Rc::default(),
            listener: Rc::default(),
            writers: watch::Sender::new(()),
            events,
        }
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
        self.connections.borrow_mut().clear();
    }

    /// After [`Self::close`], waits until all that was to be sent is written.
    pub async fn flushed(&self) {
        self.writers.closed().await;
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
        let ((sender, mut steps), unwritten) = (mpsc::unbounded_channel(), Rc::new(Cell::new(0)));
        let connection = Connection {
            steps: sender,
            unwritten: unwritten.clone(),
            has_overflowed: Cell::new(false),
        };
        let _writer = self.writers.subscribe();
        self.connections.borrow_mut().insert(client, connection);
        let (mut input, mut may_read) = (BytesMut::new(), true);
        loop {
            input.reserve(READ_SIZE);
            tokio::select! {
                biased;
                step = steps.recv() => match step {
                    Some(Step::Write(bytes)) => {
                        // If the client has gone, what it sent before is still to be read.
                        _ = stream.write_all(&bytes).await;
                        unwritten.update(|it| it - bytes.len());
                    }
                    Some(Step::Read) => may_read = true,
                    None => break,
                },
                read = stream.read_buf(&mut input), if may_read => match read {
                    Ok(1..) => {
                        may_read = false;
                        self.events.push(RunEvent::Received(client, input.split().freeze()));
                    }
                    _ => break,
                },
            }
        }
        self.drop(client);
    }

    pub fn reply(&self, client: Client, bytes: Bytes) {
        if let Some(connection) = self.connections.borrow().get(&client) {
            connection.unwritten.update(|it| it + bytes.len());
            _ = connection.steps.send(Step::Write(bytes));
        }
    }

    pub fn notify(&self, client: Client, event: Bytes) {
        match self.connections.borrow().get(&client) {
            Some(connection) if connection.unwritten.get() >= MAX_UNWRITTEN => {
                if !connection.has_overflowed.replace(true) {
                    log::debug!("{client:?} does not read, and misses events");
                    self.events.push(RunEvent::Overflowed(client));
                }
            }
            _ => self.reply(client, event),
        }
    }

    /// Reads the next piece, once the replies so far are written.
    pub fn read(&self, client: Client) {
        if let Some(connection) = self.connections.borrow().get(&client) {
            _ = connection.steps.send(Step::Read);
        }
    }

    pub fn drop(&self, client: Client) {
        self.connections.borrow_mut().remove(&client);
        self.events.push(RunEvent::Disconnected(client));
    }
}
