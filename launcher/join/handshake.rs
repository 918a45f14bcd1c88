//! The first connection between a node and node 0, and the messages on it.
//!
//! ```text
//! node -> node 0   MAGIC, build
//! node 0 -> node   MAGIC, build, salt
//! both             Noise, with a key derived from the secret and the salt
//! node -> node 0   Hello, which names the job
//! node 0 -> node   Reply, ...
//! ```
//!
//! The salt is new for each job, so node 0 derives one key however many connect. A caller without the
//! key gets nothing that depends on the secret.

use std::io;
use std::time::Duration;

use daemon::tree::noise::{self, Key, Side};
use nix::sys::socket::{setsockopt, sockopt};
use prm::plm::build;
use prm::plm::shell::Channel;
use protocol::{App, link};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::error::Refusal;
use super::{Identity, Index};

/// All builds must keep these first bytes and the length of the build's id, to recognise each other.
pub const MAGIC: &[u8] = b"prunjoin";
const BUILD_LENGTH: usize = 16;
/// A silent connection is closed after the kernel has sent this many probes.
const PROBES: u32 = 4;
/// The kernel takes no longer interval between two probes, in seconds.
const MAX_PROBE_INTERVAL: u64 = 32_767;

#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub job: Identity,
    pub index: Index,
    pub host: String,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Refused(Refusal),
    /// The node has a place. It now waits for as long as node 0 lives.
    Placed,
    Start(Invitation),
    Ended(u8),
}

/// All that a node needs to call back as a daemon, on the same port.
#[derive(Clone, Serialize, Deserialize)]
pub struct Invitation {
    /// The name under which the head expects the call.
    pub name: String,
    pub key: Key,
    pub relays: bool,
    /// The programs, as node 0's command has them.
    pub apps: Vec<App>,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("it has a different secret")]
    WrongSecret,
    #[error("its prun is a different build")]
    OtherBuild,
    #[error(transparent)]
    Other(#[from] io::Error),
}

/// The side of a node that joins. `key` derives the key from the salt.
pub async fn call(
    mut stream: TcpStream,
    key: impl AsyncFnOnce(Key) -> Key,
) -> Result<Channel, Failure> {
    stream.write_all(&greeting()).await?;
    read_greeting(&mut stream).await?;
    let mut salt = Key::default();
    stream.read_exact(&mut salt).await?;
    let cipher = noise::handshake(&mut stream, &key(salt).await, Side::Caller).await;
    Ok(noise::encrypted(stream, cipher.map_err(classify)?)?)
}

/// The side of node 0.
pub async fn answer(
    mut stream: TcpStream,
    salt: &Key,
    key: impl Future<Output = Key>,
) -> Result<Channel, Failure> {
    let greeted = read_greeting(&mut stream).await;
    stream.write_all(&[&greeting()[..], salt].concat()).await?;
    greeted?;
    match noise::handshake(&mut stream, &key.await, Side::Listener).await {
        Ok(cipher) => Ok(noise::encrypted(stream, cipher)?),
        Err(error) => {
            // This answer fails the caller's handshake. A closed connection would only make it try again.
            _ = stream.write_all(&[u8::MAX; noise::HANDSHAKE_LENGTH]).await;
            Err(classify(error))
        }
    }
}

pub async fn receive(channel: &mut Channel) -> io::Result<Reply> {
    let reply = link::receive_one(&mut channel.reader).await?;
    reply.ok_or_else(|| io::Error::other("node 0 has closed the connection"))
}

/// Has the kernel close the connection once the other machine has been silent for about `limit`. A
/// process that is only stopped or slow keeps it. Zero means no limit.
pub fn limit_silence(stream: &TcpStream, limit: Duration) -> io::Result<()> {
    let interval = (limit.as_secs() / u64::from(PROBES + 1)).clamp(1, MAX_PROBE_INTERVAL) as u32;
    setsockopt(stream, sockopt::TcpKeepIdle, &interval)?;
    setsockopt(stream, sockopt::TcpKeepInterval, &interval)?;
    setsockopt(stream, sockopt::TcpKeepCount, &PROBES)?;
    Ok(setsockopt(stream, sockopt::KeepAlive, &!limit.is_zero())?)
}

fn greeting() -> Vec<u8> {
    [MAGIC, format!("{:BUILD_LENGTH$.BUILD_LENGTH$}", build::own()).as_bytes()].concat()
}

async fn read_greeting(stream: &mut TcpStream) -> Result<(), Failure> {
    let mut theirs = [0; MAGIC.len() + BUILD_LENGTH];
    stream.read_exact(&mut theirs).await?;
    match theirs.starts_with(MAGIC) {
        true if theirs[..] == greeting() => Ok(()),
        true => Err(Failure::OtherBuild),
        false => Err(io::Error::other("the program on that port is not prun").into()),
    }
}

fn classify(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::PermissionDenied => Failure::WrongSecret,
        _ => error.into(),
    }
}
