//! The messages about restarts.

use super::{Advice, Message, folded};
use crate::head::{HostChange, NoRestart, Restart, SHORT_TRY};

impl Message {
    /// The message about the first cause, with a new title and without its hint.
    pub fn restart(restart: &Restart, advice: Advice) -> Self {
        let Restart { failure, number, max, changes, awaited, delay, waits_for_lost_node } =
            restart;
        let mut message = Self::failure(failure, advice);
        message = Self {
            lines: message.lines,
            ..Self::note(format!("restart {number} of {max}: {}", message.title))
        };
        message.lines.retain(|line| !line.starts_with("  hint: "));
        for HostChange { host, is_lost, spare } in changes {
            let why =
                if *is_lost { "which was lost" } else { "where the job failed twice in a row" };
            message = message.detail(
                "hosts",
                match spare {
                    Some(spare) => format!("{spare} replaces {host}, {why}"),
                    None => format!("the job goes on without {host}, {why}"),
                },
            );
        }
        if !awaited.is_empty() {
            message =
                message.detail("hosts", format!("waiting for {} to join again", folded(awaited)));
        }
        let why = match waits_for_lost_node {
            true => "until the lost host has ended its ranks".into(),
            false => format!("because the last tries each failed within {} s", SHORT_TRY.as_secs()),
        };
        let wait = (!delay.is_zero()).then(|| format!("{:.1} s, {why}", delay.as_secs_f64()));
        message.detail("waiting", wait.unwrap_or_default())
    }

    pub fn no_restart(reason: &NoRestart) -> Self {
        let note = |reason: String| Self::note(format!("no restart: {reason}"));
        match reason {
            NoRestart::Cancelled => note("the job was ended".into()),
            NoRestart::Signalled(signal) => note(format!("{signal} comes from a user or from the scheduler")),
            NoRestart::Listed(status) => note(format!("--no-restart-on lists the status {status}")),
            NoRestart::NoneLeft(count) => note(format!("--max-restarts {count} has been reached")),
            NoRestart::NoSpare(host) => note(format!("no host can replace {host}"))
                .hint("--spare-nodes N keeps hosts for that, and --nnodes MIN:MAX lets the job go on with fewer"),
        }
    }
}
