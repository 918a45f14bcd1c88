//! The sockets of running jobs and persistent sets.
//!
//! They are in the abstract namespace, so they are found whatever `TMPDIR` was, and a dead process
//! leaves none behind. Such sockets have no mode: both ends ask the kernel who the other is.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, SocketAddr};
use std::time::Duration;
use std::{fs, io};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::geteuid;
use pfexec::Worker;
use tokio::net::{UnixListener, UnixStream};

/// The wait after `accept` has run out of descriptors.
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Job,
    Set,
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
        let name = format!("{}{}/{}", kind.prefix(), worker.pid(), worker.session.name());
        Self { pid: worker.pid(), name }
    }

    /// All that claim to be our user's.
    pub fn find(kind: Kind) -> BTreeSet<Self> {
        let (table, prefix) = (fs::read("/proc/net/unix").unwrap_or_default(), kind.prefix());
        let address = |line: &str| {
            let (_, name) = line.split_once(" @")?;
            Some(Self {
                pid: name.strip_prefix(&prefix)?.split_once('/')?.0.parse().ok()?,
                name: name.into(),
            })
        };
        String::from_utf8_lossy(&table).lines().filter_map(address).collect()
    }

    pub fn connect(&self) -> io::Result<net::UnixStream> {
        let stream = net::UnixStream::connect_addr(&SocketAddr::from_abstract_name(&self.name)?)?;
        if is_own(&stream) { Ok(stream) } else { Err(io::ErrorKind::PermissionDenied.into()) }
    }

    pub fn listen(&self) -> io::Result<UnixListener> {
        let listener = net::UnixListener::bind_addr(&SocketAddr::from_abstract_name(&self.name)?)?;
        listener.set_nonblocking(true)?;
        UnixListener::from_std(listener)
    }
}

/// Only one of a user's processes can have a name at a time.
pub fn claim_name(name: &str) -> io::Result<UnixListener> {
    let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(name);
    Address { pid: 0, name: format!("{}named-{digest:x}", Kind::Set.prefix()) }.listen()
}

/// The next connection from our own user.
pub async fn accept(listener: &UnixListener) -> UnixStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) if is_own(&stream) => return stream,
            Ok(_) => {}
            Err(_) => tokio::time::sleep(PAUSE).await,
        }
    }
}

fn is_own(stream: &impl std::os::fd::AsFd) -> bool {
    getsockopt(stream, PeerCredentials).is_ok_and(|peer| peer.uid() == geteuid().as_raw())
}
