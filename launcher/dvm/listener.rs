//! The set's socket, and the bytes on its connections.

use std::io::{self, Write};

use bytes::{Bytes, BytesMut};
use nix::unistd::Pid;
use protocol::link;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::spawn_local;

use super::{Error, Opening, READY, Request};
use crate::control::socket::{self, Address};

const READ_SIZE: usize = 16 << 10;

/// Something on the connection with a number.
pub enum Call {
    /// Each piece that is sent goes to the connection as it is.
    Visit(UnboundedSender<Bytes>, Option<Pid>),
    Tunnel(usize, UnboundedSender<Bytes>),
    Request(Request),
    Bytes(Bytes),
    Closed,
}

/// Takes the name, starts to listen, and says so to `prun-ctl`.
pub fn listen(
    name: &str,
    address: &Address,
    tell: impl Fn(u64, Call) + Clone + 'static,
) -> io::Result<()> {
    let claim =
        socket::claim_name(name).map_err(|_| io::Error::other(Error::Taken(name.into())))?;
    let listener = address.listen()?;
    spawn_local(async move {
        let _claim = claim;
        for id in 0.. {
            let (stream, tell) = (socket::accept(&listener).await, tell.clone());
            spawn_local(async move {
                _ = carry(stream, |call| tell(id, call)).await;
                tell(id, Call::Closed);
            });
        }
    });
    writeln!(io::stdout(), "{READY}{name}")
}

async fn carry(stream: UnixStream, tell: impl Fn(Call)) -> io::Result<()> {
    let pid = stream.peer_cred()?.pid().filter(|&it| it > 0).map(Pid::from_raw);
    let (mut reader, mut writer) = stream.into_split();
    let (sender, mut pieces) = mpsc::unbounded_channel::<Bytes>();
    let receive = async {
        match link::receive_one(&mut reader).await? {
            Some(Opening::Tunnel(member)) => tell(Call::Tunnel(member, sender)),
            _ => {
                tell(Call::Visit(sender, pid));
                return link::receive(reader, |request| tell(Call::Request(request))).await;
            }
        }
        let mut buffer = BytesMut::with_capacity(READ_SIZE);
        while reader.read_buf(&mut buffer).await? > 0 {
            tell(Call::Bytes(Bytes::copy_from_slice(&buffer)));
            buffer.clear();
        }
        Ok(())
    };
    let send = async {
        while let Some(piece) = pieces.recv().await {
            writer.write_all(&piece).await?;
        }
        Ok(())
    };
    tokio::select! {
        received = receive => received,
        sent = send => sent,
    }
}
