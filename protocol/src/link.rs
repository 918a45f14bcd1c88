//! Messages on a byte stream: each is a length of 32 bits, then the message in postcard.

use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::UnboundedReceiver;

/// The largest messages are fences that collect data from every rank.
const MAX_MESSAGE_MIB: u32 = 1024;
/// Messages that are waiting go out in one write, up to about this size.
const BATCH: usize = 64 << 10;
/// The most that is allocated from a frame's stated length, before its bytes arrive.
const TRUSTED_LENGTH: usize = 2 << 20;
const PREFIX: usize = size_of::<u32>();

static MESSAGES: AtomicU64 = AtomicU64::new(0);
static BYTES: AtomicU64 = AtomicU64::new(0);

/// How many messages and bytes this process's links have carried, in both directions.
pub fn traffic() -> (u64, u64) {
    (MESSAGES.load(Relaxed), BYTES.load(Relaxed))
}

fn count(messages: u64, bytes: usize) {
    MESSAGES.fetch_add(messages, Relaxed);
    BYTES.fetch_add(bytes as u64, Relaxed);
}

pub fn frame(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = Vec::new();
    encode(message, &mut frame).map(|()| frame)
}

/// Appends one frame.
fn encode(message: &impl Serialize, out: &mut Vec<u8>) -> io::Result<()> {
    let start = out.len();
    out.extend_from_slice(&[0; PREFIX]);
    postcard::to_io(message, &mut *out).map_err(io::Error::other)?;
    let length = checked((out.len() - start - PREFIX) as u64)? as u32;
    out[start..start + PREFIX].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

/// The message in one whole frame.
pub fn decode<T: DeserializeOwned>(frame: &[u8]) -> io::Result<T> {
    postcard::from_bytes(frame.get(PREFIX..).unwrap_or_default()).map_err(io::Error::other)
}

fn checked(length: u64) -> io::Result<u64> {
    match length <= u64::from(MAX_MESSAGE_MIB) << 20 {
        true => Ok(length),
        false => {
            Err(io::Error::other(format!("a message is past the cap of {MAX_MESSAGE_MIB} MiB")))
        }
    }
}

/// Receives one message. Returns `None` if the stream ends between two messages.
pub async fn receive_one<T: DeserializeOwned>(
    reader: &mut (impl AsyncRead + Unpin),
) -> io::Result<Option<T>> {
    receive_frame(reader).await?.map(|frame| decode(&frame)).transpose()
}

/// Like [`receive_one`], but returns the whole frame as it is.
pub async fn receive_frame(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<Vec<u8>>> {
    let mut prefix = [0; PREFIX];
    match reader.read(&mut prefix).await? {
        0 => return Ok(None),
        read => _ = reader.read_exact(&mut prefix[read..]).await?,
    }
    let length = checked(u32::from_be_bytes(prefix).into())?;
    let mut frame = Vec::with_capacity(PREFIX + (length as usize).min(TRUSTED_LENGTH));
    frame.extend(prefix);
    if AsyncReadExt::take(reader, length).read_to_end(&mut frame).await? < length as usize {
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "a message was cut short"));
    }
    count(1, frame.len());
    Ok(Some(frame))
}

/// Delivers messages until the stream ends.
pub async fn receive<T: DeserializeOwned>(
    mut reader: impl AsyncRead + Unpin,
    mut deliver: impl FnMut(T),
) -> io::Result<()> {
    while let Some(message) = receive_one(&mut reader).await? {
        deliver(message);
        // Yields from time to time. Otherwise this task could deliver small messages faster than
        // the task that handles them takes them.
        tokio::task::coop::consume_budget().await;
    }
    Ok(())
}

pub async fn send_one(
    writer: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> io::Result<()> {
    writer.write_all(&frame(message)?).await
}

/// Sends messages until the channel is closed, then ends the stream. The caller bounds the queue.
pub async fn send<T: Serialize>(
    writer: impl AsyncWrite + Unpin,
    messages: UnboundedReceiver<T>,
) -> io::Result<()> {
    send_with(writer, messages, |message, batch| encode(&message, batch)).await
}

/// Like [`send`]. `append` adds the frame of each item to the next write.
pub async fn send_with<T>(
    mut writer: impl AsyncWrite + Unpin,
    mut items: UnboundedReceiver<T>,
    append: impl Fn(T, &mut Vec<u8>) -> io::Result<()>,
) -> io::Result<()> {
    while let Some(first) = items.recv().await {
        let (mut batch, mut batched) = (Vec::new(), 1);
        append(first, &mut batch)?;
        while batch.len() < BATCH
            && let Ok(next) = items.try_recv()
        {
            append(next, &mut batch)?;
            batched += 1;
        }
        count(batched, batch.len());
        writer.write_all(&batch).await?;
        writer.flush().await?;
    }
    writer.shutdown().await
}

/// For programs that have no async runtime.
pub fn send_blocking(writer: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    writer.write_all(&frame(message)?)
}

pub fn receive_blocking<T: DeserializeOwned>(reader: &mut impl Read) -> io::Result<T> {
    let mut prefix = [0; PREFIX];
    reader.read_exact(&mut prefix)?;
    let mut frame = Vec::from(prefix);
    reader.take(checked(u32::from_be_bytes(prefix).into())?).read_to_end(&mut frame)?;
    decode(&frame)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn received(stream: &[u8]) -> io::Result<Vec<String>> {
        let mut messages = Vec::new();
        receive(stream, |message| messages.push(message)).await.map(|()| messages)
    }

    #[tokio::test]
    async fn a_message_that_was_cut_short_is_an_error() {
        let mut stream = Vec::new();
        encode(&"one", &mut stream).unwrap();
        encode(&"two", &mut stream).unwrap();
        assert_eq!(received(&stream).await.unwrap(), ["one", "two"]);
        for missing in 1..8 {
            let error = received(&stream[..stream.len() - missing]).await.unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof);
        }
    }

    #[tokio::test]
    async fn a_length_past_the_cap_is_refused_at_once() {
        let error = received(b"Welcome to the cluster").await.unwrap_err();
        assert_eq!(error.to_string(), "a message is past the cap of 1024 MiB");
    }
}
