//! Fork and exec: the only crate that starts, reaps or ends a process.
//!
//! On every host prun first [`split`]s into a guard and a worker. The worker starts ranks and
//! helpers as its [`Children`]. Both processes adopt orphans and watch each other, so whichever
//! outlives the other ends the process tree and removes the [`Session`].

#![allow(unsafe_code)]

mod children;
mod guard;
mod inheritance;
mod session;
mod spawn;
mod status;
pub mod stdio;
mod tree;

pub use children::{Child, Children, Helper};
pub use guard::{GuardLost, Signals, Worker, split};
pub use inheritance::{detach, open_file_room};
pub use session::{Leftover, Places, Session, SessionError};
pub use spawn::{Program, locate, variable};
pub use status::{Exit, Signal, Usage};

pub static FRAMEWORK: mca::Framework<()> =
    mca::Framework::new("pfexec", "Starting processes", &[&LINUX]).with(session::PARAMS);

static LINUX: mca::Component<()> = mca::Component::new("linux", "clone and execve", ()).with(&[
    #[cfg(feature = "pty")]
    &stdio::PTY.declaration,
]);
