//! The link to a daemon whose remote shell passes on its output, but not its input.
//!
//! Such a daemon cannot be given a secret, since anybody on its host can read a command line. So it
//! makes the secret itself, listens on a TCP port, and prints both. Its parent then connects.

use std::io::{self, Write};
use std::time::Duration;

use pfexec::Places;
use pnet::LinkPolicy;
use pnet::pif::Interface;
use prm::plm::shell::Channel;
use prm::plm::{Kind, LISTENING, LinkError};
use protocol::DaemonId;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::callback::{Answer, CallbackAddress, Caller};
use super::word::{decode, encode};

/// While it waits, the daemon prints an empty line this often. That fails once the parent has gone.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// Some remote shells accept output even then, so the wait also has a limit.
const MAX_CHECKS: u32 = 120;

/// What a listening daemon must know before it has a link. Nothing in it is secret.
#[derive(Serialize, Deserialize)]
pub struct ListenOptions {
    pub policy: LinkPolicy,
    pub places: Places,
}

impl ListenOptions {
    /// One word for a command line, which needs no quotes.
    pub(super) fn word(settings: &mca::Settings) -> io::Result<String> {
        let policy = LinkPolicy::select(settings).map_err(io::Error::other)?;
        encode(&Self { policy, places: Places::select(settings).map_err(io::Error::other)? })
    }

    pub fn from_word(word: &str) -> io::Result<Self> {
        decode(word)
    }
}

/// The daemon's side.
pub(super) async fn accept(interfaces: &[Interface], policy: &LinkPolicy) -> io::Result<Channel> {
    let (sender, mut calls) = mpsc::unbounded_channel();
    let callback = CallbackAddress::open(interfaces, policy, move |call| _ = sender.send(call))?;
    // A start-up file may have left a line unfinished.
    writeln!(io::stdout(), "\n{LISTENING}{}", encode(&callback)?)?;
    for _ in 0..MAX_CHECKS {
        if let Ok(Some(call)) = timeout(CHECK_INTERVAL, calls.recv()).await {
            return call.answer(Answer::Stay).await.map_err(io::Error::other);
        }
        writeln!(io::stdout())?;
    }
    Err(io::Error::other(format!("the launcher did not connect to {callback}")))
}

/// The parent's side. `address` is what the daemon has printed through the remote shell.
pub(super) async fn connect(
    child: DaemonId,
    address: &str,
    shell: Channel,
) -> Result<Channel, LinkError> {
    let callback: CallbackAddress = decode(address).map_err(LinkError::other)?;
    let (_, channel) = callback.call(&Caller::Sent(child)).await.map_err(|error| {
        let text = format!("the remote shell cannot carry prun's traffic, and TCP fails: {error}");
        LinkError::new(Kind::AgentHasNoPipe, text)
    })?;
    // The remote shell's pipes stay open, since some end their command when one is closed.
    let Channel { mut reader, writer, stderr_tail } = shell;
    tokio::task::spawn_local(async move {
        _ = tokio::io::copy(&mut reader, &mut tokio::io::sink()).await;
        drop(writer);
    });
    Ok(Channel { stderr_tail, ..channel })
}
