//! prun as the daemon on another host.

use std::ffi::OsString;

use daemon::tree::door::Ticket;
use daemon::tree::{Relay, Uplink};
use prm::plm::shell::Channel;
use prm::plm::{GREETING, starter};
use tokio::io::{AsyncWriteExt, BufReader};

use crate::head::status;
use crate::message::Message;
use crate::worker;

/// Started by a remote shell.
pub fn serve_on_stdio() -> ! {
    worker::run(false, async |worker, signals| {
        let (reader, mut writer) = pfexec::stdio::own_streams()?;
        writer.write_all(GREETING.as_bytes()).await?;
        let channel = Channel {
            reader: Box::new(BufReader::new(reader)),
            writer: Box::new(writer),
            last_words: None,
        };
        Relay::serve(worker, signals, Uplink::Given(channel)).await.map(|()| 0)
    })
}

/// Started by a scheduler.
pub fn call_back(arguments: &[OsString]) -> ! {
    let uplink = starter::collect(arguments)
        .and_then(|(name, text)| Ok(Uplink::Call(name, Ticket::from_text(&text)?)));
    let uplink = uplink.unwrap_or_else(|error| Message::error(error).exit(status::SYSTEM));
    worker::run(false, async |worker, signals| {
        Relay::serve(worker, signals, uplink).await.map(|()| 0)
    })
}
