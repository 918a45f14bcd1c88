//! The parts of prun that debug a running job. They reach it through its socket, as `prun-ctl` does.

pub mod connection;
pub mod process_table;
