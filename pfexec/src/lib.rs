//! Fork and exec: starting, reaping and ending all processes of a run.
//!
//! On every host, prun first [`split`]s into two processes, a guard and a worker. The worker starts
//! ranks and helpers as its [`Children`]. Both processes adopt orphans and watch each other. When one
//! of them ends, the other ends the process tree and removes the [`Session`].
//!
//! A [`Step`] holds the ranks of one job on one node. The ranks are children of the worker, or of a
//! step process from the [`StepPool`].

#![allow(unsafe_code)]

mod abandoned;
mod affinity;
mod background;
mod children;
mod grace;
mod guard;
mod hold;
mod inheritance;
mod launch;
mod limits;
mod link_watch;
mod memory;
pub mod mpir;
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
mod name_service;
mod session;
mod shipped;
mod single_thread;
mod spawn;
mod stall;
mod status;
mod statx;
pub mod stdio;
mod step;
mod step_pool;
mod step_process;
mod step_socket;
mod terminal;
mod threads;
mod tree;
mod watchdog;
mod writers;

pub use background::fork_into_background;
pub use children::{Child, Children, Helper};
pub use guard::{
    GuardLost, GuardOptions, GuardTask, Signals, Worker, WorkerLost, exit_now,
    print_unless_blocked, split,
};
pub use inheritance::{detach, open_files_and_limit, take_variable};
pub use launch::{Launch, RankSpec, StartFailure};
pub use limits::Limits;
pub use link_watch::watch_link;
pub use memory::MemoryPolicy;
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
pub use name_service::use_built_in_name_services;
pub use session::{Leftover, PREFERRED as SESSION_PLACES, Places, Session, SessionError};
pub use shipped::ShippedCopy;
pub use spawn::{DEFAULT_PATH, Program, StartError, locate, variable};
pub use stall::FileTask;
pub use status::{Exit, Signal, Usage};
pub use step::{Step, StepCommand, StepReport};
pub use step_pool::StepPool;
pub use step_process::{STEP_ARGUMENT, serve_as_step_process};
pub use terminal::{Interactive, Keys, RawInput, Window};
pub use threads::{reserve_descriptors, run_blocking};
pub use tree::process_group;
pub use watchdog::EndReason;

pub static FRAMEWORK: mca::Framework<()> =
    mca::Framework::new("pfexec", "Starting processes", &[&LINUX]).with(&[
        &END_ON_FAILURE.declaration,
        &SIGNAL_RANKS_ONLY.declaration,
        &LINE_TIMEOUT.declaration,
        &limits::FORWARDED.declaration,
        &session::PREFERRED.declaration,
        &session::AVOIDED.declaration,
    ]);

pub static END_ON_FAILURE: mca::Param<bool> = mca::Param::new(
    "pfexec_base_end_on_failure",
    "true",
    "Whether a failed rank ends the job, as it does without --keep-going",
)
.also(&["orte_abort_on_non_zero_status", "prte_abort_on_non_zero_status"]);

pub static SIGNAL_RANKS_ONLY: mca::Param<bool> = mca::Param::new(
    "pfexec_base_signal_ranks_only",
    "false",
    "Whether signals go only to each rank's own process, and not to its process group",
);

pub static LINE_TIMEOUT: mca::Param<std::time::Duration> = mca::Param::new(
    "pfexec_base_line_timeout",
    "0.2",
    "The seconds of silence after which a rank's unfinished line is shown, so that prompts appear",
);

static LINUX: mca::Component<()> = mca::Component::new("linux", "clone and execve", ()).with(&[
    #[cfg(feature = "pty")]
    &stdio::PTY.declaration,
]);
