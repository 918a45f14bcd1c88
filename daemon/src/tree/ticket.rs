//! What a scheduler's daemon is started with, as one line of text.

use std::io;

use pfexec::Places;
use pnet::LinkPolicy;
use prm::plm::container::Container;
use serde::{Deserialize, Serialize};

use super::callback::CallbackAddress;
use super::word;

/// It holds the head's key, so it must stay private.
#[derive(Serialize, Deserialize)]
pub struct Ticket {
    /// Where the head listens.
    pub callback: CallbackAddress,
    /// There are more daemons than the head takes itself, so each must be ready to relay.
    pub relays: bool,
    pub policy: LinkPolicy,
    pub places: Places,
    pub container: Option<Container>,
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
