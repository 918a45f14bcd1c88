//! The tree of links from the head to its daemons.
//!
//! Neither the head nor a node knows of it. Their messages travel in envelopes, which daemons with
//! [`Branches`] below them pass on. So no process has more links than the fan-out, and a broadcast
//! crosses each link once.

mod branches;
pub mod callback;
mod heartbeat;
mod listen;
pub mod noise;
mod queue;
mod relay;
mod ticket;
mod word;

pub use self::branches::Branches;
pub use self::listen::ListenOptions;
pub use self::relay::{Relay, Service, Uplink};
pub use self::ticket::Ticket;
