//! prun as the daemon on another host.

use std::ffi::OsString;

use daemon::tree::{ListenOptions, Relay, Ticket, Uplink};
use pfexec::{GuardOptions, LinkStream, Places};
use prm::plm::shell::Channel;
use prm::plm::{GREETING, starter};
use tokio::io::{AsyncWriteExt, BufReader};

use crate::message::Message;
use crate::status;
use crate::worker;

/// The guard cannot see a TCP link, which only the worker holds. It then watches standard output,
/// which closes when the remote shell or the scheduler's step ends.
fn watching(link: LinkStream) -> GuardOptions {
    GuardOptions { link: Some(link), ..GuardOptions::default() }
}

/// Started by a remote shell.
pub fn serve_on_stdio(arguments: &[OsString]) -> ! {
    // Started through /proc, it would be listed as `exe`.
    _ = nix::sys::prctl::set_name(c"prun");
    worker::run_with(
        &Places::from_words(arguments),
        watching(LinkStream::Stdin),
        async |worker, signals| {
            let (reader, mut writer) = pfexec::stdio::own_streams()?;
            writer.write_all(GREETING.as_bytes()).await?;
            let channel = Channel {
                reader: Box::new(BufReader::new(reader)),
                writer: Box::new(writer),
                last_words: None,
            };
            Relay::serve(worker, signals, Uplink::Given(channel)).await.map(|()| 0)
        },
    )
}

/// Started by a remote shell that does not pass on standard input.
pub fn listen(options: &OsString) -> ! {
    let ListenOptions { policy, places } = ListenOptions::from_word(&options.to_string_lossy())
        .unwrap_or_else(|error| Message::error(error).exit(status::SYSTEM));
    worker::run_with(&places, watching(LinkStream::Stdout), async |worker, signals| {
        Relay::serve(worker, signals, Uplink::Listen(policy)).await.map(|()| 0)
    })
}

/// Started by a scheduler.
pub fn call_back(arguments: &[OsString]) -> ! {
    let collected =
        starter::collect(arguments).and_then(|(name, text)| Ok((name, Ticket::from_text(&text)?)));
    let (name, ticket) =
        collected.unwrap_or_else(|error| Message::error(error).exit(status::SYSTEM));
    worker::run_with(
        &ticket.places.clone(),
        watching(LinkStream::Stdout),
        async |worker, signals| {
            Relay::serve(worker, signals, Uplink::Call(name, ticket.into())).await.map(|()| 0)
        },
    )
}
