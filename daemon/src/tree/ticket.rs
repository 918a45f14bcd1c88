//! What a scheduler's daemon is started with, as one line of text.

use std::io;

use pfexec::Places;
use pnet::LinkPolicy;
use serde::{Deserialize, Serialize};

use super::callback::CallbackAddress;
use super::word;

/// It holds a secret.
#[derive(Serialize, Deserialize)]
pub struct Ticket {
    /// The head's.
    pub door: CallbackAddress,
    /// The head cannot take all daemons itself.
    pub relays: bool,
    pub policy: LinkPolicy,
    pub places: Places,
}

impl Ticket {
    pub fn to_text(&self) -> io::Result<String> {
        word::encode(self)
    }

    pub fn from_text(text: &str) -> io::Result<Self> {
        match text.trim() {
            "" => Err(io::Error::other("the daemon got no ticket")),
            text => word::decode(text),
        }
    }
}
