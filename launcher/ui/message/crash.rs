//! What a message says about ranks that a signal has ended: their process ids and their stacks.

use std::collections::{BTreeMap, BTreeSet};

use pfexec::Exit;
use protocol::{CrashStacks, Stack, crash_signal};
use rmaps::JobId;

use super::hang::abridged;
use super::{Message, folded, who};
use crate::head::Failure;

/// The most ranks whose process ids are listed.
const MAX_PIDS: usize = 4;

pub(super) fn explain(mut message: Message, failure: &Failure, exit: Exit) -> Message {
    let (mut pids, mut lines) = (BTreeMap::new(), Vec::new());
    for group in &failure.crashes {
        // The message of a restart is about the first rank alone.
        let ranks = Vec::from_iter(group.ranks.iter().filter(|it| failure.ranks.contains(it.0)));
        if !ranks.is_empty() {
            pids.extend(ranks.iter().filter_map(|(rank, it)| Some((**rank, it.pid?))));
            let hosts = folded(BTreeSet::from_iter(ranks.iter().map(|(_, it)| &it.host)));
            let ranks = ranks.iter().map(|(rank, _)| **rank).collect();
            let who = who(failure.job.unwrap_or(JobId::FIRST), &ranks, &hosts);
            lines.extend(stack_lines(&group.stacks, &who));
        }
    }
    if failure.ranks.len() == 1 {
        message =
            message.detail("process id", String::from_iter(pids.values().map(u32::to_string)));
    } else {
        let listed = pids.iter().take(MAX_PIDS).map(|(rank, pid)| format!("{pid} (rank {rank})"));
        let list = Vec::from_iter(listed.chain((pids.len() > MAX_PIDS).then(|| "...".into())));
        message = message.detail("process ids", list.join(", "));
    }
    let needs_hint = lines.is_empty() && !failure.crashes.is_empty();
    message.lines.extend(lines.into_iter().map(|line| format!("  {line}")));
    match (crash_signal(exit).filter(|_| needs_hint), exit) {
        (None, _) => message,
        (Some(_), Exit::Killed(_)) => message.hint("--stack-traces shows where a rank crashes"),
        (Some(signal), Exit::Code(_)) => message.hint(format!(
            "a script has this status when {signal} kills its program; --stack-traces shows where"
        )),
    }
}

/// Python's frames come below the native ones.
fn stack_lines(stacks: &CrashStacks, who: &str) -> Vec<String> {
    let both = [("stack", &stacks.native), ("Python stack", &stacks.python)];
    let mut lines = Vec::from_iter(both.iter().flat_map(|(_, stack)| frames(stack)));
    if !lines.is_empty() {
        lines.insert(0, format!("stack of {who}:"));
    }
    for (what, stack) in both {
        if let Some(Err(reason)) = stack {
            lines.push(format!("no {what} of {who}: {reason}"));
        }
    }
    lines
}

/// Equal frames in a row, as in a recursion, are shown once.
fn frames(stack: &Option<Stack>) -> Vec<String> {
    let Some(Ok(frames)) = stack else { return Vec::new() };
    let lines = Vec::from_iter(frames.chunk_by(|a, b| a == b).map(|equal| match equal.len() {
        1 => equal[0].clone(),
        _ => format!("{} (repeated)", equal[0]),
    }));
    let lines = abridged(lines.iter().map(String::as_str).collect());
    lines.into_iter().map(|line| format!("  {line}")).collect()
}
