//! What a line at the merged prompt means. Most lines are for gdb.

use std::time::Duration;

use mca::Value;
use rmaps::RangeSet;

pub const HELP: &str = "\
ranks 0-2,5 | all   select the ranks that get the following commands
status              show in one line where each rank is, selected or not
where               show the stacks, without arguments and without the frames inside MPI
interrupt, Ctrl-C   stop the selected ranks
COMMAND &           let the ranks run, and do not wait for them to stop
wait [SECONDS]      wait until the selected ranks have stopped
timeout SECONDS     set how long the other ranks may take after the first has answered
quit, Ctrl-D        leave
All other commands go to gdb, such as break, run, next, bt, print and help COMMAND.
";

/// gdb's commands that let the process run, with their usual short forms.
#[rustfmt::skip]
const RESUMING: &[&str] = &[
    "next", "n", "step", "s", "nexti", "ni", "stepi", "si", "finish", "fin", "until", "u", "advance", "jump", "signal",
];
/// In their answers, an address may be the very value that the user has asked for.
const PRINTING: &[&str] = &["print", "p", "inspect", "output", "printf", "call", "x"];

#[derive(Debug, PartialEq)]
pub enum Command {
    Nothing,
    Help,
    /// `None` means all ranks.
    Select(Option<RangeSet>),
    ShowSelection,
    Status,
    Where,
    Interrupt,
    Wait(Option<Duration>),
    SetTimeout(Duration),
    Quit,
    /// A line that lets the ranks run.
    Resume {
        line: String,
        kind: Resumption,
        waits: bool,
    },
    /// Any other line for gdb.
    Gdb {
        line: String,
        is_exact: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resumption {
    /// For ranks that have not run yet. gdb's own `run` would start a process outside the job.
    Run,
    /// Like [`Self::Run`], up to `main`.
    Start,
    /// Ranks that run already need not be told.
    Continue,
    Step,
}

/// The error is a sentence for the user.
pub fn parse(line: &str) -> Result<Command, &'static str> {
    let line = line.trim_start_matches('\u{feff}').trim();
    let (line, waits) = line.strip_suffix('&').map_or((line, true), |it| (it.trim_end(), false));
    let is_in_name = |it: char| it.is_alphanumeric() || "-_".contains(it);
    let (name, rest) = line.split_at(line.find(|it| !is_in_name(it)).unwrap_or(line.len()));
    let rest = rest.trim();
    // As in gdb, a name may be shortened to this many letters.
    let is = |full: &str, least: usize| name.len() >= least && full.starts_with(name);
    let seconds = || Duration::parse(rest.as_ref()).ok_or("give a number of seconds, as in 2.5");
    let resume = |line: &str, kind| Command::Resume { line: line.to_owned(), kind, waits };
    let opens_block = [("commands", 4), ("define", 6), ("document", 3), ("if", 2), ("while", 5)];
    let reads_input = ["python", "py", "python-interactive", "pi", "guile", "shell"];
    Ok(match (name, rest) {
        _ if line.is_empty() || line.starts_with('#') => Command::Nothing,
        _ if line.contains(|it: char| it.is_control() && it != '\t') => {
            return Err("the line has a control character");
        }
        ("help" | "h", "") => Command::Help,
        ("ranks" | "rank", "") => Command::ShowSelection,
        ("ranks" | "rank", "all") => Command::Select(None),
        ("ranks" | "rank", _) => {
            Command::Select(Some(RangeSet::parse(rest).ok_or("give ranks, as in 0,4-7, or all")?))
        }
        ("status", "") => Command::Status,
        ("where", "") => Command::Where,
        ("interrupt", _) => Command::Interrupt,
        ("wait", "") => Command::Wait(None),
        ("wait", _) => Command::Wait(Some(seconds()?)),
        ("timeout", _) => Command::SetTimeout(seconds()?),
        _ if is("quit", 1) || name == "exit" => Command::Quit,
        ("run" | "ru" | "r", "") => resume("continue", Resumption::Run),
        ("start", "") => resume("continue", Resumption::Start),
        ("run" | "ru" | "r" | "start" | "starti", _) => {
            return Err("prun has started the ranks, with their arguments; use run or start alone");
        }
        _ if is("continue", 4) || ["c", "fg"].contains(&name) => resume(line, Resumption::Continue),
        _ if RESUMING.contains(&name) => resume(line, Resumption::Step),
        _ if opens_block.iter().any(|&(full, least)| is(full, least))
            || (rest.is_empty() && reads_input.contains(&name))
            || line == "!" =>
        {
            return Err(
                "a command cannot read more lines here; put them in a file, and use source FILE",
            );
        }
        ("tui" | "layout" | "edit", _) => {
            return Err("that needs gdb's own terminal, which prun-ctl attach RANK gives");
        }
        _ => Command::Gdb { line: line.to_owned(), is_exact: PRINTING.contains(&name) },
    })
}

/// Whether an empty line that is typed after this one repeats it.
pub fn repeats(line: &str) -> bool {
    let kinds = [Resumption::Continue, Resumption::Step];
    matches!(parse(line), Ok(Command::Resume { kind, .. }) if kinds.contains(&kind))
        || ["up", "down"].contains(&line.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_as_editors_save_them() {
        assert_eq!(parse("\u{feff}status\r\n"), Ok(Command::Status));
        assert_eq!(parse("  # why\r\n"), Ok(Command::Nothing));
    }

    #[test]
    fn gdb_gets_what_is_not_pruns() {
        assert_eq!(parse("p/x a"), Ok(Command::Gdb { line: "p/x a".into(), is_exact: true }));
        assert_eq!(parse("where 3"), Ok(Command::Gdb { line: "where 3".into(), is_exact: false }));
        let (line, kind) = ("cont 2".into(), Resumption::Continue);
        assert_eq!(parse("cont 2 &"), Ok(Command::Resume { line, kind, waits: false }));
    }

    #[test]
    fn what_would_block_gdb_or_start_another_process_is_refused() {
        for line in ["run 1 2", "comm 1", "python", "if(a)", "p 1\rrun", "ranks x", "wait -1"] {
            assert!(parse(line).is_err(), "{line}");
        }
    }
}
