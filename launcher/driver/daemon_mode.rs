//! prun as the daemon on another host.

use std::ffi::OsString;

use daemon::tree::{ListenOptions, Relay, Ticket, Uplink};
use pfexec::Places;
use prm::plm::shell::Channel;
use prm::plm::{container, greeting, starter};
use tokio::io::{AsyncWriteExt, BufReader};

use super::container_mode;
use super::worker::{self, DAEMON_GUARD};
use crate::status;
use crate::ui::message::Message;

/// Started by a remote shell.
pub fn serve_on_stdio(arguments: &[OsString]) -> ! {
    // Started through /proc, it would be listed as `exe`.
    _ = nix::sys::prctl::set_name(c"prun");
    worker::run_with(&Places::from_words(arguments), DAEMON_GUARD, async |worker, signals| {
        let (reader, mut writer) = pfexec::stdio::own_streams()?;
        pfexec::watch_link(&reader);
        writer.write_all(greeting().as_bytes()).await?;
        let channel = Channel {
            reader: Box::new(BufReader::new(reader)),
            writer: Box::new(writer),
            stderr_tail: None,
        };
        Relay::serve(worker, signals, Uplink::Given(channel)).await.map(|()| 0)
    })
}

/// Started by a remote shell that does not pass on standard input.
pub fn listen(options: &OsString) -> ! {
    let ListenOptions { policy, places } = ListenOptions::from_word(&options.to_string_lossy())
        .unwrap_or_else(|error| Message::error(error).exit(status::SYSTEM));
    worker::run_with(&places, DAEMON_GUARD, async |worker, signals| {
        Relay::serve(worker, signals, Uplink::Listen(policy)).await.map(|()| 0)
    })
}

/// Started by a scheduler.
pub fn call_back(arguments: &[OsString]) -> ! {
    if container::is_inside() {
        _ = nix::sys::prctl::set_name(c"prun");
        // The prun outside waits for this before it sends the ticket.
        print!("{}", greeting());
    }
    let collected =
        starter::collect(arguments).and_then(|(name, text)| Ok((name, Ticket::from_text(&text)?)));
    let (name, mut ticket) =
        collected.unwrap_or_else(|error| Message::error(error).exit(status::SYSTEM));
    if let Some(container) = ticket.container.take() {
        container_mode::call_back(&container, &name, &ticket)
    }
    worker::run_with(&ticket.places.clone(), DAEMON_GUARD, async |worker, signals| {
        Relay::serve(worker, signals, Uplink::Call(name, ticket.into())).await.map(|()| 0)
    })
}
