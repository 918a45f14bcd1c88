//! The sockets of running jobs and DVMs.
//!
//! They are in the abstract namespace, so they are found whatever `TMPDIR` was, and a dead process
//! leaves none behind. Such sockets have no mode: both ends ask the kernel who the other is.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};
use std::os::fd::{AsFd, AsRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, SocketAddr};
use std::time::Duration;
use std::{fs, io};

use nix::errno::Errno;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, UnixAddr, getsockopt};
use nix::unistd::geteuid;
use pfexec::{Session, Worker};
use tokio::net::{UnixListener, UnixStream};

/// The wait after `accept` has run out of descriptors.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Job,
    Dvm,
}

impl Kind {
    /// Another release speaks another protocol.
    fn prefix(self) -> String {
        format!("prun-{}/{}/{self:?}/", env!("CARGO_PKG_VERSION"), geteuid())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub pid: u32,
    name: String,
}

impl Address {
    /// The session's name has a random part, so nobody can take the address first.
    pub fn of(kind: Kind, worker: &Worker) -> Self {
        Self::of_guard(kind, worker.pid(), &worker.session)
    }

    pub fn of_guard(kind: Kind, pid: u32, session: &Session) -> Self {
        Self { pid, name: format!("{}{pid}/{}", kind.prefix(), session.name()) }
    }

    /// An address that is not that of a job or a DVM.
    pub fn named(name: &str) -> Self {
        Self { pid: 0, name: name.to_owned() }
    }

    /// All that claim to be our user's. Only [`Self::connect`] tells whether one is.
    pub fn find(kind: Kind) -> BTreeSet<Self> {
        let prefix = kind.prefix();
        let address = |name: String| {
            Some(Self { pid: name[prefix.len()..].split_once('/')?.0.parse().ok()?, name })
        };
        names_starting_with(&prefix).into_iter().filter_map(address).collect()
    }

    /// Never waits, and fails for another user's socket. The stream that it returns is blocking.
    pub fn connect(&self) -> io::Result<net::UnixStream> {
        let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
        let socket = socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
        match socket::connect(socket.as_raw_fd(), &UnixAddr::new_abstract(self.name.as_bytes())?) {
            // Its backlog is full, so its owner accepts no connections.
            Err(Errno::EAGAIN) => return Err(io::ErrorKind::ConnectionRefused.into()),
            result => result?,
        }
        let stream = net::UnixStream::from(socket);
        stream.set_nonblocking(false)?;
        if is_own(&stream) { Ok(stream) } else { Err(io::ErrorKind::PermissionDenied.into()) }
    }

    pub fn listen(&self) -> io::Result<UnixListener> {
        let listener = net::UnixListener::bind_addr(&SocketAddr::from_abstract_name(&self.name)?)?;
        listener.set_nonblocking(true)?;
        UnixListener::from_std(listener)
    }
}

fn names_starting_with(prefix: &str) -> Vec<String> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let names = table.lines().filter_map(|line| Some(line.split_once(" @")?.1));
    names.filter(|name| name.starts_with(prefix)).map(str::to_owned).collect()
}

/// Takes a DVM's name for as long as the listener lives. Fails if the same user has it already.
pub fn claim_name(name: &str) -> io::Result<UnixListener> {
    let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(name);
    let usual = format!("{}named-{digest:016x}", Kind::Dvm.prefix());
    let is_ours = |name: &str| Address::named(name).connect().is_ok();
    let (claimed, listener) = match Address::named(&usual).listen() {
        Ok(listener) => (usual.clone(), listener),
        Err(error) if is_ours(&usual) => return Err(error),
        // Another user has the usual address, but cannot guess this one.
        Err(_) => {
            let random = format!("{usual}-{:x}", RandomState::new().hash_one(name));
            let listener = Address::named(&random).listen()?;
            (random, listener)
        }
    };
    match names_starting_with(&usual).iter().any(|it| *it != claimed && is_ours(it)) {
        true => Err(io::ErrorKind::AddrInUse.into()),
        false => Ok(listener),
    }
}

/// The next connection from our own user.
pub async fn accept(listener: &UnixListener) -> UnixStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) if is_own(&stream) => return stream,
            Ok(_) => {}
            Err(_) => tokio::time::sleep(ACCEPT_RETRY_DELAY).await,
        }
    }
}

fn is_own(stream: &impl AsFd) -> bool {
    getsockopt(stream, PeerCredentials).is_ok_and(|peer| peer.uid() == geteuid().as_raw())
}
