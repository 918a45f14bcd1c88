//! Process launch management: starting prun's daemon on other hosts.
//!
//! There are two ways. A remote [`shell`] runs one daemon, whose standard streams become its link
//! to the launcher. A scheduler's [`starter`] runs many daemons, which then connect to the launcher
//! over TCP.

pub(crate) mod bootstrap;
pub mod build;
mod channel;
pub mod container;
mod launcher;
mod link_error;
mod loader;
mod method;
pub(crate) mod rsh;
pub mod shell;
#[cfg(feature = "plm-ssh")]
pub(crate) mod ssh;
pub mod starter;
pub(crate) mod throttle;

use std::pin::Pin;

pub use self::bootstrap::{DAEMON_ARGUMENT, LISTEN_ARGUMENT, LISTENING, OWN_BINARY, greeting};
pub(crate) use self::launcher::OWN_DAEMON;
pub use self::launcher::{Launcher, Tree, Way};
pub use self::link_error::{Kind, LinkError};
pub(crate) use self::method::Method;

pub(crate) type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;
