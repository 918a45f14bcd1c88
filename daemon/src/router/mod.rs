//! Routing the messages between the head and its nodes through a tree of daemons.
//!
//! These are state machines with no I/O, and the simulator runs them too. [`Root`] is the head's end,
//! and each daemon has a [`Router`]. Both have `branches`: their children, and the way to each daemon
//! below those. The [`crate::tree`] carries out their actions.
//!
//! - Down the tree, a message for many daemons is encoded once, and crosses each link once.
//! - Up the tree, a relay collects the answers of all daemons below it into one message (`merge`).
//! - A relay answers requests for ranks' data itself where it can (`fetches`).
//! - If the job is to outlive a node, both ends keep what they have sent (`journal`). The children of
//!   a lost relay then link to the head, and what was lost on the way is sent again (`recovery`).

mod branches;
mod fetches;
mod journal;
mod merge;
mod recovery;
mod relay;
mod root;

pub use self::branches::{LinkAction, LinkEvent};
pub use self::relay::{Action, Router};
pub use self::root::{Heard, Root};

/// The id of the launcher's own node, which is served inside the head's process.
pub const HEAD: protocol::DaemonId = protocol::DaemonId(0);
