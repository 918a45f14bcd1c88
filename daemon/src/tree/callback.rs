//! The TCP port on which the head or a relay waits for daemons to call back. Callers need its key.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;
use std::{fmt, io};

use nix::sys::socket::{setsockopt, sockopt::Ipv6V6Only};
use pnet::LinkPolicy;
use pnet::pif::Interface;
use prm::plm::shell::Channel;
use protocol::{DaemonId, link};
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::{JoinHandle, JoinSet, spawn_local};
use tokio::time::{sleep, timeout};

use super::noise::{self, Key, Side};

const BACKLOG: u32 = 65_535;
/// How long a connection may take to show that it has the key, on either side.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);
/// The most connections that are still in their handshake. The oldest is dropped beyond that, so
/// that silent ones cannot use up our descriptors.
const MAX_HANDSHAKES: usize = 512;
/// A caller that was dropped for that reason tries again.
const ATTEMPTS: u32 = 8;
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// How to reach a listening process. Each has its own key, so a caller cannot join the wrong
/// process when two hosts share an IP address.
#[derive(Clone, Serialize, Deserialize)]
pub struct CallbackAddress {
    addresses: Vec<IpAddr>,
    port: u16,
    key: Key,
}

/// A caller's first message.
#[derive(Serialize, Deserialize)]
pub enum Caller {
    /// Its host's name, and its own address if it can relay.
    New(String, Option<CallbackAddress>),
    /// The head has told it who it is.
    Sent(DaemonId),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Stay,
    Go(DaemonId, CallbackAddress),
    /// The head has given the caller up.
    Leave,
}

/// A caller that has shown the key, and waits for its answer.
pub struct Call {
    pub caller: Caller,
    channel: Channel,
}

impl Call {
    /// The listener's side of a new connection.
    pub async fn receive(stream: TcpStream, key: &Key) -> io::Result<Self> {
        let mut channel = noise::secure(stream, key, Side::Listener).await?;
        let caller = link::receive_one(&mut channel.reader).await?;
        Ok(Self { caller: caller.ok_or(io::ErrorKind::UnexpectedEof)?, channel })
    }

    pub async fn answer(mut self, answer: Answer) -> Result<Channel, String> {
        link::send_one(&mut self.channel.writer, &answer)
            .await
            .inspect_err(|error| log::debug!("cannot answer a daemon's call: {error}"))
            .map_err(|error| error.to_string())?;
        Ok(self.channel)
    }
}

impl CallbackAddress {
    /// Listens on all addresses, for as long as the runtime lasts.
    pub fn open(
        interfaces: &[Interface],
        policy: &LinkPolicy,
        on_call: impl Fn(Call) + 'static,
    ) -> io::Result<Self> {
        let key = noise::random_key()?;
        let addresses = policy.addresses(interfaces).map_err(io::Error::other)?;
        let (listener, on_call) = (listen_as(policy)?, Rc::new(on_call));
        let port = listener.local_addr()?.port();
        spawn_local(accept(listener, move |stream, peer| {
            let on_call = on_call.clone();
            async move {
                let call = timeout(HANDSHAKE_TIMEOUT, Call::receive(stream, &key)).await;
                match call.unwrap_or_else(|late| Err(late.into())) {
                    Ok(call) => {
                        log::debug!("a daemon calls from {peer}");
                        on_call(call)
                    }
                    Err(error) => log::debug!("a call from {peer} has failed: {error}"),
                }
            }
        }));
        Ok(Self { addresses, port, key })
    }

    /// For a listener whose address the caller knows already.
    pub fn at(address: SocketAddr, key: Key) -> Self {
        Self { addresses: vec![address.ip()], port: address.port(), key }
    }

    pub async fn call(&self, caller: &Caller) -> io::Result<(Answer, Channel)> {
        let attempt = async || {
            let mut channel = self.reach().await?;
            link::send_one(&mut channel.writer, caller).await?;
            Ok((
                link::receive_one(&mut channel.reader)
                    .await?
                    .ok_or(io::ErrorKind::UnexpectedEof)?,
                channel,
            ))
        };
        let mut failures = 0;
        loop {
            let error: io::Error = match timeout(HANDSHAKE_TIMEOUT, attempt())
                .await
                .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
            {
                Ok(answered) => return Ok(answered),
                Err(error) => error,
            };
            failures += 1;
            if !was_dropped(&error) || failures == ATTEMPTS {
                return Err(io::Error::other(format!("cannot connect to {self}: {error}")));
            }
            sleep(RETRY_PAUSE * failures).await;
        }
    }

    /// Tries all addresses at once, since an unreachable one may take minutes to fail.
    async fn reach(&self) -> io::Result<Channel> {
        let mut attempts = JoinSet::new();
        for &address in &self.addresses {
            let (port, key) = (self.port, self.key);
            attempts.spawn_local(async move {
                noise::secure(TcpStream::connect((address, port)).await?, &key, Side::Caller).await
            });
        }
        let mut result = Err(io::ErrorKind::NotFound.into());
        while result.is_err()
            && let Some(attempt) = attempts.join_next().await
        {
            // A dropped connection shows that its address was right, so keep that error over the others.
            result = attempt?.map_err(|new| result.err().filter(was_dropped).unwrap_or(new));
        }
        result
    }
}

impl fmt::Display for CallbackAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let addresses: Vec<_> = self.addresses.iter().map(IpAddr::to_string).collect();
        write!(f, "port {} of {}", self.port, addresses.join(" or "))
    }
}

fn was_dropped(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset)
}

/// Listens on all addresses, on the first free port that `policy` allows.
pub fn listen_as(policy: &LinkPolicy) -> io::Result<TcpListener> {
    let mut listener = Err(io::ErrorKind::AddrInUse.into());
    for port in policy.ports() {
        listener = listener.or_else(|_| listen(port));
    }
    listener.map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => io::Error::other("no port that pif_base_ports allows is free"),
        _ => io::Error::other(format!("cannot listen for daemons: {error}")),
    })
}

/// Listens on all addresses.
pub fn listen(port: u16) -> io::Result<TcpListener> {
    listen_at((Ipv6Addr::UNSPECIFIED, port).into())
        .or_else(|_| listen_at((Ipv4Addr::UNSPECIFIED, port).into()))
}

fn listen_at(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() }?;
    if address.is_ipv6() {
        setsockopt(&socket, Ipv6V6Only, &false)?;
    }
    // A fixed port is still held by the connections of the run before.
    socket.set_reuseaddr(address.port() != 0)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Runs `handshake` for each connection. It must end within [`HANDSHAKE_TIMEOUT`].
pub async fn accept<F: Future<Output = ()> + 'static>(
    listener: TcpListener,
    handshake: impl Fn(TcpStream, SocketAddr) -> F,
) {
    let mut handshakes = VecDeque::<JoinHandle<_>>::new();
    loop {
        let accepted = listener.accept().await;
        handshakes.retain(|task| !task.is_finished());
        if accepted.is_err() || handshakes.len() == MAX_HANDSHAKES {
            handshakes.pop_front().inspect(|oldest| oldest.abort());
        }
        let Ok((stream, peer)) =
            accepted.inspect_err(|it| log::debug!("cannot accept a call: {it}"))
        else {
            sleep(RETRY_PAUSE).await;
            continue;
        };
        handshakes.push_back(spawn_local(handshake(stream, peer)));
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    /// A listener on loopback that sends back what each caller sends.
    fn echoing_listener() -> CallbackAddress {
        let echo = async |call: Call| {
            let Channel { mut reader, mut writer, .. } = call.answer(Answer::Stay).await.unwrap();
            tokio::io::copy(&mut reader, &mut writer).await.unwrap();
        };
        CallbackAddress::open(&[], &LinkPolicy::default(), move |call| _ = spawn_local(echo(call)))
            .unwrap()
    }

    async fn echo(callback: &CallbackAddress, bytes: &[u8]) -> io::Result<Vec<u8>> {
        let (_, Channel { mut reader, mut writer, .. }) =
            callback.call(&Caller::Sent(DaemonId(1))).await?;
        let mut echoed = Vec::new();
        let send = async { writer.write_all(bytes).await.and(writer.shutdown().await) };
        tokio::try_join!(send, reader.read_to_end(&mut echoed))?;
        Ok(echoed)
    }

    #[tokio::test]
    async fn a_caller_needs_the_key_and_is_not_held_up_by_silent_connections() {
        let test = async {
            let callback = echoing_listener();
            let mut strangers = Vec::new();
            for _ in 0..MAX_HANDSHAKES + 1 {
                strangers.push(TcpStream::connect(("127.0.0.1", callback.port)).await.unwrap());
            }
            strangers[9].write_all(&[0xff; 100]).await.unwrap();
            assert_eq!(strangers[0].read(&mut [0]).await.unwrap(), 0, "the oldest is dropped");

            let bytes: Vec<u8> = (0..200_000).map(|it| it as u8).collect();
            assert_eq!(echo(&callback, &bytes).await.unwrap(), bytes);
            assert!(echo(&CallbackAddress { key: [1; 32], ..callback }, b"").await.is_err());
        };
        tokio::task::LocalSet::new().run_until(test).await;
    }
}
