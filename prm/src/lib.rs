//! Resource managers: which hosts a job has, and how a daemon is started on each.
//!
//! These are two frameworks, `prm` and `plm`, because an allocation may be reached in several ways.

// A build without some components leaves some shared code unused.
#![cfg_attr(not(feature = "full"), allow(dead_code, unused_imports))]

mod baseline;
mod clock;
mod detect;
pub mod hosts;
mod managers;
pub mod plm;
mod scheduler;
mod select;
mod share;

pub use clock::Clock;
pub use detect::{Skipped, default_hostfile};
pub use hosts::{Allocation, Origin};
pub use managers::slurm::environment::{apply_step_changes, forget_task};
pub use scheduler::{Error, Scheduler};
pub use share::{describe_share, forget_count_for_all_hosts, forget_share};

pub fn frameworks() -> [mca::Listing; 2] {
    [detect::FRAMEWORK.listing(), select::FRAMEWORK.listing()]
}

/// Runs one of the hidden modes in which prun is its own helper process. Schedulers' libraries can
/// block or exit their caller, so they run in a separate process. Returns the exit status, or
/// `None` if `arguments` name no such mode.
pub fn serve_as_helper(arguments: &[std::ffi::OsString]) -> Option<u8> {
    use clock::time;
    use managers::{pbs::tm, slurm::signals};
    let (mode, rest) = arguments.split_first()?;
    let result = match mode.to_str()? {
        time::HELPER_ARGUMENT if cfg!(feature = "prm-slurm") => time::print_remaining(rest),
        signals::HELPER_ARGUMENT if cfg!(feature = "plm-slurm") => signals::print(rest),
        tm::HELPER_ARGUMENT if cfg!(feature = "plm-tm") => tm::spawn_daemons(rest),
        _ => return None,
    };
    Some(result.inspect_err(|error| eprintln!("{error}")).is_err().into())
}
