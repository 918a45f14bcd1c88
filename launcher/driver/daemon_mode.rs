//! prun as the daemon on another host.

use std::ffi::OsString;

use daemon::tree::{ListenOptions, Relay, Ticket, Uplink};
use pfexec::{GuardOptions, Places};
use prm::plm::shell::Channel;
use prm::plm::{greeting, starter};
use tokio::io::{AsyncWriteExt, BufReader};

use super::worker;
use crate::status;
use crate::ui::message::Message;

const GUARD: GuardOptions =
    GuardOptions { wants_input: false, deadline: None, watches_links: true, task: None };

/// Started by a remote shell.
pub fn serve_on_stdio(arguments: &[OsString]) -> ! {
    // Started through /proc, it would be listed as `exe`.
    _ = nix::sys::prctl::set_name(c"prun");
    worker::run_with(&Places::from_words(arguments), GUARD, async |worker, signals| {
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
    worker::run_with(&places, GUARD, async |worker, signals| {
        Relay::serve(worker, signals, Uplink::Listen(policy)).await.map(|()| 0)
    })
}

/// Started by a scheduler.
pub fn call_back(arguments: &[OsString]) -> ! {
    let collected =
        starter::collect(arguments).and_then(|(name, text)| Ok((name, Ticket::from_text(&text)?)));
    let (name, ticket) =
        collected.unwrap_or_else(|error| Message::error(error).exit(status::SYSTEM));
    worker::run_with(&ticket.places.clone(), GUARD, async |worker, signals| {
        Relay::serve(worker, signals, Uplink::Call(name, ticket.into())).await.map(|()| 0)
    })
}
