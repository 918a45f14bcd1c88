//! What the options for debugging ask of the nodes, the client and the guard.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use mca::Environment;
use pfexec::stdio::TerminalSize;
use protocol::{DebugPlan, Hold};
use rmaps::RangeSet;

use super::mistakes::Error;
use crate::cli::Options;
use crate::request::Readers;

/// Where the terminals of ranks are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TerminalUse {
    /// In prun's own terminal.
    Own,
    /// In a window each. They may `stay` after the job.
    Windows { stay: bool },
}

/// What is done with the table of ranks, besides keeping it for a debugger that attaches later.
#[derive(Debug, Default)]
pub struct TableUse {
    /// Where the ranks wait while the table is made.
    pub hold: Option<Hold>,
    /// The user asked for that hold, so the user or a tool ends it.
    pub waits_for_release: bool,
    pub file: Option<PathBuf>,
}

pub struct Debugging {
    pub plan: DebugPlan,
    pub terminals: Option<TerminalUse>,
    pub table: TableUse,
    /// The command that `--gdb` runs for each rank.
    pub debugger: Option<Vec<OsString>>,
}

/// It makes the rank of `--pty` the reader of standard input.
pub fn resolve(
    options: &mut Options,
    environment: &Environment,
    is_in_farm: bool,
) -> Result<Debugging, Error> {
    let wanted = std::mem::take(&mut options.debugging);
    let needs_table = wanted.table_file.is_some() || pfexec::mpir::is_being_debugged();
    let debugger = wanted.gdb.map(|it| it.words());
    let hold = wanted.hold.clone().or((needs_table || debugger.is_some()).then_some(Hold::Exec));
    if debugger.is_some() {
        options.stdin = Some(Readers::None);
    }
    // A prun inside a task has no socket of its own, so nothing could release its ranks.
    if is_in_farm && hold.is_some() {
        return Err(Error::HoldInFarm);
    }
    let terminals = match (wanted.pty, wanted.xterm) {
        (Some(rank), _) => {
            let ranks = RangeSet::from(rank.0..rank.0.saturating_add(1));
            options.stdin = Some(Readers::Some(ranks.clone()));
            Some((
                (ranks, TerminalSize::of_user().unwrap_or(TerminalSize::USUAL)),
                TerminalUse::Own,
            ))
        }
        (_, Some(_)) if environment.get(OsStr::new("DISPLAY")).is_none_or(|it| it.is_empty()) => {
            return Err(Error::NoDisplay);
        }
        (_, Some(xterm)) => {
            let ranks = xterm.ranks.unwrap_or_else(|| (0..u32::MAX).into());
            if ranks.contains(0) {
                options.stdin.get_or_insert(Readers::None);
            }
            Some(((ranks, TerminalSize::USUAL), TerminalUse::Windows { stay: xterm.stay }))
        }
        _ => None,
    };
    let (in_plan, terminals) = terminals.unzip();
    Ok(Debugging {
        plan: DebugPlan { hold: hold.clone(), terminals: in_plan },
        terminals,
        table: TableUse {
            // The prompt ends its own hold.
            hold: hold.filter(|_| debugger.is_none()),
            waits_for_release: wanted.hold.is_some(),
            file: wanted.table_file,
        },
        debugger,
    })
}
