//! Turning the options for restarts into their policy.

use std::io;
use std::time::Duration;

use mca::{Component, Framework, Param, Settings};
use nix::sys::stat::{SFlag, fstat};

use crate::cli::{NodeCount, Options};
use crate::request::RestartPolicy;

pub static FRAMEWORK: Framework<()> =
    Framework::new("restart", "Restarting a failed job", &[&WHOLE_JOB]).with(&[&DELAY.declaration]);

static WHOLE_JOB: Component<()> = Component::new("job", "All ranks start again", ());
static DELAY: Param<Duration> = Param::new(
    "restart_base_delay",
    "0.5",
    "The seconds before the second restart of a job that keeps failing at once. They double each time; 0 turns the waits off",
);

/// Whether the job is meant to outlive the loss of a node.
pub(super) fn may_lose_nodes(options: &Options) -> bool {
    options.max_restarts > 0 && (options.spare_nodes > 0 || min_nodes(options).is_some())
}

fn min_nodes(options: &Options) -> Option<u32> {
    if let Some(NodeCount::Between { min, .. }) = options.nodes { Some(min) } else { None }
}

pub(super) fn policy(options: &Options, settings: &Settings) -> Result<RestartPolicy, mca::Error> {
    if options.max_restarts == 0 {
        return Ok(RestartPolicy::default());
    }
    FRAMEWORK.best(settings)?;
    let kind = fstat(io::stdin()).map(|it| SFlag::from_bits_truncate(it.st_mode) & SFlag::S_IFMT);
    Ok(RestartPolicy {
        max: options.max_restarts,
        final_statuses: options.final_statuses.clone(),
        first_delay: settings.get(&DELAY)?.value,
        min_nodes: min_nodes(options),
        rereads_input: kind == Ok(SFlag::S_IFREG),
    })
}
