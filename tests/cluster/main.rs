//! The real `prun` on a cluster with real sshd and real MPI libraries. `tests/run` sets it up.
//!
//! Each test has a cluster of its own, and ends by checking that nothing was left on it.

mod agents;
mod applications;
mod arguments;
mod buffering;
mod builds;
mod callers;
mod cleanup;
mod command_lines;
mod control;
mod debug_log;
mod dialects;
mod dvm;
mod environment;
mod faults;
mod floods;
mod gridengine;
mod hosts;
mod info;
mod input;
mod instant_on;
mod manual;
mod messages;
mod mpi;
mod openssh_10;
mod output;
mod package;
mod parameters;
mod peer_options;
mod placement;
mod pmix;
mod released;
mod schedulers;
mod sensors;
mod signals;
mod slurm;
mod slurm_sites;
mod spellings;
mod ssh;
mod status;
mod styles;
mod support;
mod terminal;
mod tree;
mod tuning;
