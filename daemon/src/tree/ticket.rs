//! What a scheduler's daemon is started with, as one line of text.

use std::io;

use pfexec::Places;
use pnet::LinkPolicy;
use prm::plm::GREETING;
use serde::{Deserialize, Serialize};

use super::door::Door;

/// It holds a secret.
#[derive(Serialize, Deserialize)]
pub struct Ticket {
    /// The head's.
    pub door: Door,
    /// The head cannot take all daemons itself.
    pub relays: bool,
    pub policy: LinkPolicy,
    pub places: Places,
}

impl Ticket {
    /// One line, which starts with the version of the protocol.
    pub fn to_text(&self) -> io::Result<String> {
        let bytes = postcard::to_stdvec(self).map_err(io::Error::other)?;
        Ok(format!("{} {}", GREETING.trim(), hex::encode(bytes)))
    }

    pub fn from_text(text: &str) -> io::Result<Self> {
        let (_, body) = text
            .trim()
            .rsplit_once(' ')
            .filter(|(version, _)| *version == GREETING.trim())
            .ok_or_else(|| {
                io::Error::other("the daemon got no ticket, or one from another version of prun")
            })?;
        postcard::from_bytes(&hex::decode(body).map_err(io::Error::other)?)
            .map_err(io::Error::other)
    }
}
