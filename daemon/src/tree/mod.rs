//! The links of the tree of daemons: logins, TCP connections, heartbeats and queues.
//!
//! This is the I/O of the [`crate::router`], which decides what goes on each link.

pub mod callback;
mod child_links;
mod heartbeat;
mod listen;
pub mod noise;
mod orphan;
mod parent_link;
mod queue;
mod relay;
mod ticket;
mod uplink;
mod word;

pub use self::child_links::{ChildLinks, Delivery, Logins};
pub use self::heartbeat::Limit;
pub use self::listen::ListenOptions;
pub use self::relay::{Relay, Service};
pub use self::ticket::Ticket;
pub use self::uplink::Uplink;
