//! From the head to the ranks that read standard input.

use std::io::IsTerminal;
use std::os::fd::AsFd;

use bytes::Bytes;
use protocol::RunUp;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Sender;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::node::StepEvents;

/// Ctrl-D twice, since the first may only end an unfinished line.
const END_OF_INPUT: &[u8] = b"\x04\x04";

/// Gives each piece to every reader that is left, at the pace of the slowest.
pub async fn feed(
    mut readers: Vec<Sender>,
    mut pieces: UnboundedReceiver<Bytes>,
    events: StepEvents,
) {
    while let Some(piece) = pieces.recv().await {
        for mut reader in std::mem::take(&mut readers) {
            if reader.write_all(&piece).await.is_ok() {
                readers.push(reader);
            }
        }
        events.report(RunUp::InputDelivered { job: events.1, wanted: !readers.is_empty() });
    }
    for mut terminal in readers.into_iter().filter(|it| it.as_fd().is_terminal()) {
        _ = terminal.write_all(END_OF_INPUT).await;
    }
}
