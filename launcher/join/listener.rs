//! Node 0's side: it takes the other nodes' connections, and invites them when the head wants daemons.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use daemon::tree::callback::{self, Call};
use daemon::tree::noise::{self, Key};
use prm::plm::shell::Channel;
use protocol::{App, DaemonId, link};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::OnceCell;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::timeout;

use super::chirp::ContactFile;
use super::error::Refusal;
use super::handshake::{self, Failure, Hello, Invitation, MAGIC, Reply};
use super::places::Places;
use super::{Identity, secret};

/// No more callers than this are named, so that a scan cannot flood the job's messages.
const MAX_NAMED: usize = 16;
/// How long node 0's exit waits for the other nodes to take the status.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// The open port of node 0.
pub struct Port {
    pub(super) socket: TcpListener,
    pub(super) secret: String,
    pub(super) job: Identity,
    pub(super) nodes: u32,
    pub(super) apps: Vec<App>,
    pub(super) link_timeout: Duration,
    pub(super) contact_file: Option<ContactFile>,
}

pub enum News {
    /// A node calls back with the name from [`Listener::invite`].
    Call(Call),
    /// The node that was invited under this name has gone.
    Gone(String),
    /// A caller was turned away. The text names it, and the reason.
    TurnedAway(String),
}

/// A node that has a place.
struct Member {
    /// It carries three messages at most. Dropping it closes the connection.
    replies: UnboundedSender<Reply>,
    invited_as: Option<String>,
}

pub struct Listener {
    job: Identity,
    link_timeout: Duration,
    contact_file: Option<ContactFile>,
    secret: String,
    salt: Key,
    key: OnceCell<Key>,
    /// Each invitation is a copy of this, with its own name.
    template: Invitation,
    invitations: Cell<u64>,
    places: RefCell<Places<Member>>,
    /// By index, the names of the invitations that wait for a node.
    unsent: RefCell<HashMap<usize, String>>,
    named: RefCell<HashSet<(IpAddr, String)>>,
    accepting: Cell<Option<JoinHandle<()>>>,
    tell: Box<dyn Fn(News)>,
}

impl Listener {
    /// With `relays`, the nodes must be ready to relay for others.
    pub fn start(port: Port, relays: bool, tell: impl Fn(News) + 'static) -> io::Result<Rc<Self>> {
        let Port { socket, secret, job, nodes, apps, link_timeout, contact_file } = port;
        let listener = Rc::new(Self {
            job,
            link_timeout,
            contact_file,
            secret,
            salt: noise::random_key()?,
            key: OnceCell::new(),
            template: Invitation { name: String::new(), key: noise::random_key()?, relays, apps },
            invitations: Cell::new(0),
            places: Places::new(nodes, daemon::host_name()).into(),
            unsent: RefCell::default(),
            named: RefCell::default(),
            accepting: Cell::new(None),
            tell: Box::new(tell),
        });
        let (for_key, for_calls) = (listener.clone(), listener.clone());
        spawn_local(async move { for_key.key().await });
        let accepting = callback::accept(socket, move |stream, peer| {
            let listener = for_calls.clone();
            async move {
                if let Err(reason) = listener.greet(stream, peer).await {
                    listener.name_once(peer, None, reason);
                }
            }
        });
        listener.accepting.set(Some(spawn_local(accepting)));
        Ok(listener)
    }

    /// Asks the node in this daemon's place to call back, now or when it comes. Returns the name under
    /// which it will call. A node that was invited before has been given up, and loses the place.
    pub fn invite(&self, daemon: DaemonId) -> String {
        let (index, name) = (index_of(daemon), self.invitations.get().to_string());
        self.invitations.update(|it| it + 1);
        self.places.borrow_mut().holder(index).take_if(|it| it.invited_as.is_some());
        self.unsent.borrow_mut().insert(index, name.clone());
        self.send_invitation(index);
        name
    }

    /// The head does not want that daemon any more.
    pub fn withdraw(&self, daemon: DaemonId) {
        self.unsent.borrow_mut().remove(&index_of(daemon));
    }

    /// Gives all nodes the job's status. The port is closed first, because their next command may use it.
    pub async fn finish(&self, status: u8) {
        if let Some(accepting) = self.accepting.take() {
            accepting.abort();
            _ = accepting.await;
        }
        if let Some(file) = &self.contact_file {
            _ = timeout(CLOSE_TIMEOUT, file.remove()).await;
        }
        let members = self.places.borrow_mut().take_all();
        members.iter().for_each(|member| _ = member.replies.send(Reply::Ended(status)));
        let all_closed = async {
            for member in &members {
                member.replies.closed().await;
            }
        };
        _ = timeout(CLOSE_TIMEOUT, all_closed).await;
    }

    async fn key(&self) -> Key {
        *self.key.get_or_init(|| secret::derive_key(self.secret.clone(), self.salt)).await
    }

    /// The error says why the caller is no node of this job.
    async fn greet(self: &Rc<Self>, stream: TcpStream, peer: SocketAddr) -> Result<(), String> {
        let greeting = async {
            let mut first = [0; MAGIC.len()];
            stream.peek(&mut first).await?;
            if first != MAGIC {
                (self.tell)(News::Call(Call::receive(stream, &self.template.key).await?));
                return Ok(());
            }
            handshake::limit_silence(&stream, self.link_timeout)?;
            let mut channel = handshake::answer(stream, &self.salt, self.key()).await?;
            if let Some(hello) = link::receive_one(&mut channel.reader).await? {
                spawn_local(self.clone().serve(hello, channel, peer));
            }
            Ok(())
        };
        match timeout(callback::HANDSHAKE_TIMEOUT, greeting).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(Failure::Other(_))) | Err(_) => {
                Err("it did not complete prun's handshake".into())
            }
            Ok(Err(failure)) => Err(failure.to_string()),
        }
    }

    /// Keeps a node's place until its connection closes.
    async fn serve(self: Rc<Self>, hello: Hello, channel: Channel, peer: SocketAddr) {
        let Channel { mut reader, mut writer, .. } = channel;
        let (replies, outgoing) = mpsc::unbounded_channel();
        _ = replies.send(Reply::Placed);
        let index = match self.admit(&hello, Member { replies, invited_as: None }) {
            Ok(index) => index,
            Err(refusal) => {
                self.name_once(peer, Some(&hello.host), refusal.to_string());
                _ = link::send_one(&mut writer, &Reply::Refused(refusal)).await;
                return;
            }
        };
        log::debug!("{} at {peer} is node {index}", hello.host);
        self.send_invitation(index);
        tokio::select! {
            _ = link::send(writer, outgoing) => {}
            _ = reader.read_u8() => {}
        }
        // Another node may have the place by now.
        let gone = self.places.borrow_mut().holder(index).take_if(|it| it.replies.is_closed());
        if let Some(name) = gone.and_then(|member| member.invited_as) {
            (self.tell)(News::Gone(name));
        }
    }

    fn admit(&self, hello: &Hello, member: Member) -> Result<usize, Refusal> {
        match &hello.job {
            job if job.id != self.job.id => Err(Refusal::OtherJob),
            job if job.counts != self.job.counts => Err(Refusal::OtherCounts),
            _ => self.places.borrow_mut().take(hello.index, &hello.host, member),
        }
    }

    fn send_invitation(&self, index: usize) {
        if let Some(member) = self.places.borrow_mut().holder(index)
            && let Some(name) = self.unsent.borrow_mut().remove(&index)
        {
            member.invited_as = Some(name.clone());
            _ = member.replies.send(Reply::Start(Invitation { name, ..self.template.clone() }));
        }
    }

    fn name_once(&self, peer: SocketAddr, host: Option<&str>, reason: String) {
        let (address, mut named) = (peer.ip().to_canonical(), self.named.borrow_mut());
        log::debug!("turning away {peer}: {reason}");
        if named.len() < MAX_NAMED && named.insert((address, reason.clone())) {
            let host = host.unwrap_or("a caller");
            (self.tell)(News::TurnedAway(format!("{host} at {address}: {reason}")));
        }
    }
}

/// The head numbers its listed hosts from 1, and node 0 is the first of them.
fn index_of(daemon: DaemonId) -> usize {
    daemon.index().saturating_sub(1)
}
