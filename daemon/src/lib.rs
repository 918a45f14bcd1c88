//! What runs on every node: it starts the node's ranks, serves them, and reports to the head.
//!
//! The [`node`] decides and the [`driver`] acts. On the launcher's own machine both run inside the
//! launcher. Elsewhere they are a daemon at the end of a link in the [`tree`].

mod check_in;
pub mod container;
pub mod debug_log;
pub mod driver;
mod environment;
mod iof;
pub mod mailbox;
pub mod node;
pub mod psensor;
pub mod pstat;
pub mod router;
mod shell;
pub mod tree;

pub use self::check_in::{check_in, host_name};
