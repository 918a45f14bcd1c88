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
pub use inheritance::open_file_room;
pub use session::{Leftover, Session, SessionError};
pub use spawn::{Program, locate, variable};
pub use status::{Exit, Signal};

pub static FRAMEWORK: mca::Framework<()> = mca::Framework {
    name: "pfexec",
    params: &[],
    components: &[&mca::Component::sole("linux", &[&PTY.declaration])],
};

pub static PTY: mca::Param<bool> =
    mca::Param::new("pfexec_linux_pty", "true", "Whether ranks write to a terminal when prun does");
