//! How a daemon whose parent is lost comes to the head.
//!
//! A daemon that a scheduler has started calls the head again. A daemon that a login has started
//! listens on a Unix socket. The head logs in to its host, and the new daemon that this starts only
//! connects to that socket. The socket has no mode, so both ends ask the kernel who the other is.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, SocketAddr};
use std::time::Duration;

use nix::unistd::geteuid;
use prm::plm::shell::Channel;
use protocol::DaemonId;
use tokio::io::BufReader;
use tokio::net::{UnixListener, UnixStream};
use tokio::time::sleep;

use super::callback::{Answer, CallbackAddress, Caller};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Waits until a process of our own user connects.
pub async fn accept(socket: &str) -> io::Result<Channel> {
    let listener = net::UnixListener::bind_addr(&SocketAddr::from_abstract_name(socket)?)?;
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    loop {
        match listener.accept().await.and_then(|(stream, _)| own_channel(stream)) {
            Ok(channel) => return Ok(channel),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
            Err(_) => sleep(RETRY_PAUSE).await,
        }
    }
}

pub async fn connect(socket: &str) -> io::Result<Channel> {
    own_channel(UnixStream::connect(format!("\0{socket}")).await?)
}

fn own_channel(stream: UnixStream) -> io::Result<Channel> {
    if stream.peer_cred()?.uid() != geteuid().as_raw() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let (reader, writer) = stream.into_split();
    let (reader, writer) = (Box::new(BufReader::new(reader)), Box::new(writer));
    Ok(Channel { reader, writer, stderr_tail: None })
}

/// Calls until the head has noticed the loss too. `None` if it has given this daemon up.
pub async fn call(head: &CallbackAddress, id: DaemonId) -> Option<Channel> {
    loop {
        match head.call(&Caller::Sent(id)).await {
            Ok((Answer::Stay, channel)) => return Some(channel),
            Ok(_) => return None,
            Err(error) => log::debug!("cannot call the launcher: {error}"),
        }
        sleep(RETRY_PAUSE).await;
    }
}
