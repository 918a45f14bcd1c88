//! The node's events as one short line each, for the debug log. A line holds no text or bytes from
//! the event, since those may be secret.

use protocol::variant_name;

use super::interface::{Event, RunEvent};

impl Event {
    pub fn summary(&self) -> String {
        match self {
            Self::Head(message) => message.summary(),
            Self::Run(run, event) => format!("run {run}: {}", event.summary()),
            _ => variant_name(self),
        }
    }
}

impl RunEvent {
    fn summary(&self) -> String {
        match self {
            Self::Step(job, event) => format!("{} in job {job}", variant_name(event)),
            Self::Received(client, bytes) => format!("{} bytes from {client:?}", bytes.len()),
            Self::Connected(client) | Self::Disconnected(client) => {
                format!("{} {client:?}", variant_name(self))
            }
            _ => variant_name(self),
        }
    }
}
