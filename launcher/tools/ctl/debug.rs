//! `prun-ctl debug` and `prun-ctl attach`: finding the job and its ranks.

use std::ffi::OsString;
use std::{io, process};

use mca::Value;
use rmaps::RangeSet;

use super::{Outcome, jobs};
use crate::debugger::connection::ask;
use crate::debugger::prompt::Target;
use crate::head::control::Request;
use crate::status;
use crate::ui::message::Message;

/// What both commands take.
#[derive(clap::Args)]
pub struct Choice {
    /// The process id of its prun, if several run
    pub job: Option<u32>,
    /// The gdb to run on the nodes, with its options
    #[arg(long, value_name = "COMMAND", default_value = "gdb")]
    pub debugger: OsString,
}

pub fn ranks(text: &str) -> Result<RangeSet, &'static str> {
    RangeSet::parse(text).ok_or("give ranks, as in 0,4-7")
}

/// Runs `tool` on these ranks or on all, and exits with its status.
pub fn run(choice: Choice, ranks: Option<RangeSet>, tool: fn(Target) -> io::Result<u8>) -> ! {
    let target = target(choice, ranks).unwrap_or_else(|(message, status)| message.exit(status));
    match tool(target) {
        Ok(status) => process::exit(status.into()),
        Err(error) => Message::error(format!("cannot debug the job: {error}")).exit(status::SYSTEM),
    }
}

fn target(choice: Choice, ranks: Option<RangeSet>) -> Outcome<Target> {
    let usage = |text: &str| (Message::error(text), status::USAGE);
    let debugger = Vec::parse(&choice.debugger).filter(|words| !words.is_empty());
    let debugger =
        debugger.ok_or_else(|| usage("--debugger must be a command, such as cuda-gdb"))?;
    let maybe_rank = choice.job.filter(|_| ranks.is_none());
    let hint =
        maybe_rank.map(|it| format!("for rank {it}, write --ranks {it}")).unwrap_or_default();
    let job = jobs::only(choice.job).map_err(|(message, status)| (message.hint(hint), status))?;
    // A job that is stopped would never answer the next request.
    let state = job.ask_or_explain(Request::Inspect { wants_stacks: false })?.state;
    if state == "stopped" {
        let (message, status) = usage("the job is stopped, as by Ctrl-Z");
        return Err((message.hint("let it go on with fg or bg first"), status));
    }
    if !["running", "held"].contains(&state.as_str()) {
        Message::note(format!("waiting for the job, which is {state}")).print();
    }
    let overview = ask(&job.0, Request::AwaitStart { restarts: 0 }, None)
        .map_err(|_| (Message::error("the job has ended"), status::SYSTEM))?;
    let size = overview.jobs.first().filter(|_| overview.farm.is_none()).map(|it| it.size);
    let size = size.ok_or_else(|| usage("the tasks of a farm cannot be debugged this way"))?;
    let ranks = ranks.unwrap_or_else(|| (0..size).into());
    if let Some(range) = ranks.ranges().find(|range| range.end > size) {
        let rank = range.start.max(size);
        return Err(usage(&format!("{rank} is not a rank of this job, which has {size}")));
    }
    Ok(Target { job: job.0, ranks, debugger, is_held: overview.is_held })
}
