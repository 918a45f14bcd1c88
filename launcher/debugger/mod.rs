//! The parts of prun that debug a running job. They reach it through its socket, as `prun-ctl` does.
//!
//! For the merged prompt, each rank has a gdb on its node. `session` is the state machine that talks
//! to all of them, and [`prompt`] does its I/O.

mod answers;
pub mod attach;
mod command;
pub mod connection;
mod events;
mod input;
pub mod launch;
mod mi;
pub mod process_table;
pub mod prompt;
mod rank;
mod screen;
mod session;
mod stack;
