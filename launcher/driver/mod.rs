//! The launcher's I/O. It turns what happens into events for the head, and the head's actions into system calls.
//!
//! A plain launch runs a `head_loop` and a `client` in one process. A DVM runs the `head_loop` and
//! a `dvm_server`. Each `prun --dvm` runs only a `client`, and reaches the head through `dvm_client`.

mod alarm;
mod allocation;
mod client;
pub mod container_mode;
mod control;
pub mod daemon_mode;
mod debug_log;
mod descriptor;
mod dvm_client;
mod dvm_server;
mod farm_files;
mod head_loop;
mod inner_launches;
mod links;
mod progress;
mod shape;
mod shipping;
mod slot_record;
mod start;
mod step_signals;
mod terminals;
mod worker;

pub use self::start::launch;
