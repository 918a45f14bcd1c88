//! A TCP connection made private with Noise. Only those who hold the key get past the handshake.
//!
//! After the handshake, each Noise message follows its length in 16 bits.

use std::io;

use prm::plm::build;
use prm::plm::shell::Channel;
use ring::rand::{SecureRandom, SystemRandom};
use snow::{Builder, StatelessTransportState};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::spawn_local;

const PATTERN: &str = "Noise_NNpsk0_25519_ChaChaPoly_BLAKE2s";
/// An ephemeral key and a tag.
pub const HANDSHAKE_LENGTH: usize = 48;
const TAG_LENGTH: usize = 16;
const MAX_PLAIN: usize = u16::MAX as usize - TAG_LENGTH;

pub type Key = [u8; 32];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Caller,
    Listener,
}

pub fn random_key() -> io::Result<Key> {
    let mut key = Key::default();
    let filled = SystemRandom::new().fill(&mut key);
    filled.map(|()| key).map_err(|_| io::Error::other("the system gives no random bytes"))
}

pub async fn secure(mut stream: TcpStream, key: &Key, side: Side) -> io::Result<Channel> {
    let cipher = handshake(&mut stream, key, side).await?;
    encrypted(stream, cipher)
}

/// The error is `PermissionDenied` if the other side has another key.
pub async fn handshake(
    stream: &mut TcpStream,
    key: &Key,
    side: Side,
) -> io::Result<StatelessTransportState> {
    stream.set_nodelay(true)?;
    let start = || {
        // With the build in the prologue, another build cannot complete the handshake.
        let builder =
            Builder::new(PATTERN.parse()?).prologue(build::own().as_bytes())?.psk(0, key)?;
        if side == Side::Caller { builder.build_initiator() } else { builder.build_responder() }
    };
    let mut handshake = start().map_err(broken)?;
    let mut message = [0; HANDSHAKE_LENGTH];
    while !handshake.is_handshake_finished() {
        if handshake.is_my_turn() {
            handshake.write_message(&[], &mut message).map_err(broken)?;
            stream.write_all(&message).await?;
        } else {
            stream.read_exact(&mut message).await?;
            let denied =
                |it: snow::Error| io::Error::new(io::ErrorKind::PermissionDenied, it.to_string());
            handshake.read_message(&message, &mut []).map_err(denied)?;
        }
    }
    handshake.into_stateless_transport_mode().map_err(broken)
}

/// Carries a channel over a stream whose [`handshake`] has given `cipher`.
pub fn encrypted(mut stream: TcpStream, cipher: StatelessTransportState) -> io::Result<Channel> {
    let peer = stream.peer_addr()?;
    pfexec::watch_link(&stream);

    let ((reader, plain_in), (writer, plain_out)) =
        (tokio::io::duplex(MAX_PLAIN), tokio::io::duplex(MAX_PLAIN));
    spawn_local(async move {
        let (wire_in, wire_out) = stream.split();
        // Each direction ends by itself. Whatever the reason, its reader sees the end of the stream.
        let note = |verb, result: io::Result<()>| match result {
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
                log::debug!("cannot {verb} {peer} over TCP: {error}")
            }
            _ => {}
        };
        tokio::join!(
            async { note("read from", decrypt(&cipher, BufReader::new(wire_in), plain_in).await) },
            async { note("write to", encrypt(&cipher, plain_out, wire_out).await) }
        );
    });
    Ok(Channel {
        reader: Box::new(BufReader::new(reader)),
        writer: Box::new(writer),
        stderr_tail: None,
    })
}

async fn encrypt(
    cipher: &StatelessTransportState,
    mut plain: impl AsyncRead + Unpin,
    mut wire: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut piece = Vec::with_capacity(MAX_PLAIN);
    for nonce in 0.. {
        piece.clear();
        if (&mut plain).take(MAX_PLAIN as u64).read_buf(&mut piece).await? == 0 {
            break;
        }
        let mut frame = Vec::from(((piece.len() + TAG_LENGTH) as u16).to_be_bytes());
        frame.resize(2 + piece.len() + TAG_LENGTH, 0);
        cipher.write_message(nonce, &piece, &mut frame[2..]).map_err(broken)?;
        wire.write_all(&frame).await?;
    }
    wire.shutdown().await
}

async fn decrypt(
    cipher: &StatelessTransportState,
    mut wire: impl AsyncRead + Unpin,
    mut plain: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    for nonce in 0.. {
        let mut message = vec![0; wire.read_u16().await?.into()];
        wire.read_exact(&mut message).await?;
        let mut piece = vec![0; message.len()];
        let length = cipher.read_message(nonce, &message, &mut piece).map_err(broken)?;
        plain.write_all(&piece[..length]).await?;
    }
    Ok(())
}

fn broken(error: snow::Error) -> io::Error {
    io::Error::other(error.to_string())
}
